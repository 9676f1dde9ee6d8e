//! Writing a file so that a failure or an interruption never damages the one it replaces.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};

/// Linux gives up after as many.
const MOST_LINKS: usize = 40;

/// Gives `write` a buffered temporary file beside `path`, and renames it to `path` once it is complete and on disk.
///
/// A replaced file keeps its permissions, and a symbolic link its place: the file it points to is replaced. A
/// device, a pipe or an open descriptor, such as `/dev/stdout`, cannot be replaced and is written to directly.
pub fn write_atomically(
    path: impl AsRef<Path>,
    write: impl FnOnce(&mut (dyn Write + Send)) -> io::Result<()>,
) -> Result<()> {
    let path = path.as_ref();
    replace(path, write).map_err(|error| file_error(path, error))
}

/// Checks, before long work, that [`write_atomically`] could write `path`. Returns the real path of the file that it
/// would make or replace, or `None` for a device or a pipe.
pub fn destination(path: impl AsRef<Path>) -> Result<Option<PathBuf>> {
    let path = path.as_ref();
    let probe = |target: PathBuf| {
        tempfile::tempfile_in(folder(&target))?;
        Ok(folder(&target).canonicalize()?.join(target.file_name().ok_or(io::ErrorKind::IsADirectory)?))
    };
    replaceable(path)
        .and_then(|target| target.map(probe).transpose())
        .map_err(|error| file_error(path, error))
}

pub(crate) fn file_error(path: &Path, problem: impl ToString) -> Error {
    Error::File { path: path.display().to_string(), problem: problem.to_string() }
}

fn replace(path: &Path, write: impl FnOnce(&mut (dyn Write + Send)) -> io::Result<()>) -> io::Result<()> {
    let fill = |file: &File| {
        let mut writer = BufWriter::with_capacity(1 << 16, file);
        write(&mut writer).and_then(|()| writer.flush())
    };
    let Some(target) = replaceable(path)? else { return fill(&File::options().append(true).open(path)?) };
    let complete = |file: &File| {
        fs::metadata(&target).map_or(Ok(()), |old| file.set_permissions(old.permissions()))?;
        fill(file).and_then(|()| file.sync_all())
    };
    let mut builder = tempfile::Builder::new();
    builder.prefix(".eigenfit-");
    #[cfg(target_os = "linux")]
    if let Some(file) = nameless::create(folder(&target)) {
        complete(&file)?;
        return Ok(builder.make_in(folder(&target), |name| nameless::link(&file, name))?.persist(target)?);
    }
    // Opened here, since tempfile's own files are private to their owner whatever the umask.
    let temporary = builder.make_in(folder(&target), |name| File::create_new(name))?;
    complete(temporary.as_file())?;
    temporary.persist(target)?;
    Ok(())
}

/// A file that has no name until it is complete, so that a process that is stopped leaves nothing.
#[cfg(target_os = "linux")]
mod nameless {
    use std::ffi::CString;
    use std::os::fd::AsRawFd;
    use std::os::unix::ffi::OsStrExt;
    use std::os::unix::fs::OpenOptionsExt;

    use super::{File, Path, io};

    const DESCRIPTORS: &str = "/proc/self/fd";

    /// `None` where the file system has no such files.
    pub fn create(folder: &Path) -> Option<File> {
        let file = File::options().write(true).custom_flags(libc::O_TMPFILE).open(folder).ok();
        file.filter(|_| Path::new(DESCRIPTORS).is_dir())
    }

    pub fn link(file: &File, name: &Path) -> io::Result<()> {
        let from = CString::new(format!("{DESCRIPTORS}/{}", file.as_raw_fd()))?;
        let to = CString::new(name.as_os_str().as_bytes())?;
        // SAFETY: both are C strings that outlive the call.
        let status = unsafe {
            libc::linkat(libc::AT_FDCWD, from.as_ptr(), libc::AT_FDCWD, to.as_ptr(), libc::AT_SYMLINK_FOLLOW)
        };
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}

fn replaceable(path: &Path) -> io::Result<Option<PathBuf>> {
    match (resolve(path)?, fs::metadata(path)) {
        (_, Ok(old)) if old.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
        (_, Ok(old)) if !old.is_file() => Ok(None),
        (Some(_), Ok(old)) if old.permissions().readonly() => {
            Err(io::Error::new(io::ErrorKind::PermissionDenied, "the file is read-only"))
        }
        (target, _) => Ok(target),
    }
}

fn folder(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The end of a chain of links, which need not exist; `None` if the chain leads to an open descriptor.
fn resolve(path: &Path) -> io::Result<Option<PathBuf>> {
    let mut path = path.to_owned();
    for _ in 0..MOST_LINKS {
        let folder = folder(&path).canonicalize()?;
        if folder.starts_with("/proc") || folder.starts_with("/dev/fd") {
            return Ok(None);
        }
        if !path.is_symlink() {
            return Ok(Some(path));
        }
        path = folder.join(path.read_link()?);
    }
    Err(io::Error::other("too many levels of symbolic links"))
}
