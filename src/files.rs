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
    // Opened here, since tempfile's own files are private to their owner whatever the umask.
    let temporary = tempfile::Builder::new()
        .prefix(".eigenfit-")
        .make_in(folder(&target), |name| File::create_new(name))?;
    if let Ok(old) = fs::metadata(&target) {
        temporary.as_file().set_permissions(old.permissions())?;
    }
    fill(temporary.as_file())?;
    temporary.as_file().sync_all()?;
    temporary.persist(target)?;
    Ok(())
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
