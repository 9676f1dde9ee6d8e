//! A memory-mapped file that knows when it has changed.

use std::fs::{File, Metadata};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use memmap2::Mmap;

use crate::Result;
use crate::files::file_error;

pub(super) struct Mapping {
    /// Declared first, so that it is dropped before the range is unmapped.
    #[cfg(unix)]
    guard: super::guard::Guard,
    map: Mmap,
    stamp: (u64, Option<SystemTime>),
    pub path: PathBuf,
}

fn stamp(metadata: Metadata) -> (u64, Option<SystemTime>) {
    (metadata.len(), metadata.modified().ok())
}

impl Mapping {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let file = File::open(path)?;
            let stamp = stamp(file.metadata()?);
            // SAFETY: another process may change the file. Every bit pattern is a valid number, the guard turns a
            // truncation into zeros, and `read` discards whatever was computed from a file that changed.
            let map = unsafe { Mmap::map(&file) }?;
            std::io::Result::Ok(Self {
                #[cfg(unix)]
                guard: super::guard::Guard::new(&map)?,
                map,
                stamp,
                // The working directory may change while the file is open.
                path: std::path::absolute(path)?,
            })
        };
        open().map_err(|error| file_error(path, error))
    }

    fn check(&self) -> Result<()> {
        let now = std::fs::metadata(&self.path).map_err(|error| file_error(&self.path, error))?;
        if stamp(now) != self.stamp {
            return Err(file_error(&self.path, "the file was truncated or changed while it was being read"));
        }
        #[cfg(unix)]
        if self.guard.has_faulted() {
            return Err(file_error(&self.path, "part of the file could not be read"));
        }
        Ok(())
    }

    /// Runs `work`, which reads the mapping. A change of the file outranks its result, and a decoder's panic too.
    pub fn read<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<R> {
        self.check()?;
        let result = catch_unwind(AssertUnwindSafe(work));
        self.check()?;
        result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        &self.map
    }
}
