//! The bytes of a file, on disk or in memory, read by position.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use crate::error::{Error, Result};
use crate::files::file_error;

/// A file on disk is opened for each use, so a folder of thousands holds no descriptors.
#[derive(Debug)]
pub(crate) struct Source {
    path: PathBuf,
    stamp: (u64, Option<SystemTime>),
    held: Option<Arc<Vec<u8>>>,
}

fn stamp(metadata: Metadata) -> (u64, Option<SystemTime>) {
    (metadata.len(), metadata.modified().ok())
}

impl Source {
    pub fn on_disk(path: &Path) -> Result<Self> {
        // The working directory may change while the table is open.
        let open =
            || Ok(Self { path: std::path::absolute(path)?, stamp: stamp(path.metadata()?), held: None });
        open().map_err(|error: io::Error| file_error(path, error))
    }

    pub fn in_memory(name: &Path, bytes: Vec<u8>) -> Self {
        Self { path: name.into(), stamp: (bytes.len() as u64, None), held: Some(Arc::new(bytes)) }
    }

    pub fn error(&self, problem: impl ToString) -> Error {
        file_error(&self.path, problem)
    }

    /// Runs `work` on the bytes. A change of the file outranks its result.
    pub(super) fn with<R>(&self, work: impl FnOnce(Reader) -> Result<R>) -> Result<R> {
        let reader = |bytes| Reader { bytes, at: 0, len: self.stamp.0 };
        if let Some(held) = &self.held {
            return work(reader(Bytes::Memory(held.clone())));
        }
        let check = || match self.path.metadata().map(stamp) {
            Ok(now) if now == self.stamp => Ok(()),
            Ok(_) => Err(self.error("the file was truncated or changed while it was being read")),
            Err(error) => Err(self.error(error)),
        };
        check()?;
        let file = File::open(&self.path).map_err(|error| self.error(error))?;
        let result = work(reader(Bytes::Disk(Arc::new(file))));
        check().and(result)
    }
}

#[derive(Clone)]
enum Bytes {
    Disk(Arc<File>),
    Memory(Arc<Vec<u8>>),
}

/// It has a position of its own, so any number can share a file.
#[derive(Clone)]
pub(super) struct Reader {
    bytes: Bytes,
    pub at: u64,
    /// Of the whole file.
    pub len: u64,
}

impl Reader {
    pub fn starting_at(&self, at: u64) -> Self {
        Self { at, ..self.clone() }
    }
}

impl Read for Reader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let count = match &self.bytes {
            #[cfg(unix)]
            Bytes::Disk(file) => std::os::unix::fs::FileExt::read_at(&**file, out, self.at),
            #[cfg(windows)]
            Bytes::Disk(file) => std::os::windows::fs::FileExt::seek_read(&**file, out, self.at),
            Bytes::Memory(bytes) => bytes.get(self.at as usize..).unwrap_or_default().read(out),
        }?;
        self.at += count as u64;
        Ok(count)
    }
}
