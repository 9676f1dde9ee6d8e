//! Where results go: checked before the work, and written whole or not at all.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use eigenfit::files::{destination, write_atomically};
use same_file::Handle;
use serde::Serialize;

use crate::Outcome;
use crate::options::usage;

const STANDARD: &str = "standard output";

/// Whether this path stands for standard input or output.
pub fn is_standard(path: &Path) -> bool {
    path == Path::new("-")
}

/// The identity of a regular file. Others are not opened, since opening a pipe can block.
fn identity(path: &Path, standard: fn() -> io::Result<Handle>) -> Option<Handle> {
    let handle =
        if is_standard(path) { standard() } else { Handle::from_path(Some(path).filter(|p| p.is_file())?) };
    handle.ok().filter(|handle| handle.as_file().metadata().is_ok_and(|file| file.is_file()))
}

/// Checks that each output, named by its flag, can be written, and that none is an input or another output.
pub fn check(inputs: &[&Path], outputs: &[(&str, Option<&Path>)]) -> Outcome {
    let mut taken: Vec<(String, Option<Handle>, Option<PathBuf>)> = Vec::new();
    for input in inputs {
        let name = format!("the input {}", input.display());
        taken.push((name, identity(input, Handle::stdin), input.canonicalize().ok()));
    }
    let named = outputs.iter().filter_map(|&(flag, path)| Some((flag, path?)));
    for (flag, path) in [("", Path::new("-"))].into_iter().chain(named) {
        let (name, real) = match is_standard(path) {
            true if flag.is_empty() => (STANDARD.into(), None),
            true => return usage(format!("{flag} needs the name of a file")),
            false => (format!("{flag} {}", path.display()), destination(path)?),
        };
        let handle = identity(path, Handle::stdout);
        // Naming a descriptor, as in `--out /dev/stdout`, only writes to it.
        for (other, other_handle, other_real) in
            taken.iter().filter(|other| real.is_some() || other.0 != STANDARD)
        {
            let paths = real.as_ref().zip(other_real.as_ref());
            if handle.is_some() && handle == *other_handle || paths.is_some_and(|(a, b)| a == b) {
                return usage(format!("{name} would overwrite {other}"));
            } else if paths.is_some_and(|(file, folder)| file.starts_with(folder)) {
                return usage(format!("{name} lies inside {other}; write it elsewhere"));
            }
        }
        taken.push((name, handle, real));
    }
    Ok(())
}

/// Writes to a file, or without one to standard output.
pub fn write(path: Option<&Path>, fill: impl FnOnce(&mut (dyn Write + Send)) -> Outcome) -> Outcome {
    let Some(path) = path else {
        fill(&mut io::stdout())?;
        return Ok(io::stdout().flush()?);
    };
    // A fault of the input is not blamed on the output, and a closed pipe stays recognisable.
    let mut own = None;
    let written = write_atomically(path, |file| {
        fill(file).map_err(|error| match error.downcast::<io::Error>() {
            Ok(error) if error.kind() != io::ErrorKind::BrokenPipe => *error,
            other => {
                own = Some(other.map_or_else(|error| error, |error| error as _));
                io::ErrorKind::Other.into()
            }
        })
    });
    own.map_or_else(|| Ok(written?), Err)
}

pub fn write_text(path: Option<&Path>, text: &str) -> Outcome {
    write(path, |out| Ok(out.write_all(text.as_bytes())?))
}

/// JSON for standard output. The control characters that JSON allows unescaped are escaped too.
pub fn json(results: &impl Serialize) -> Outcome<String> {
    let mut text = String::new();
    for c in serde_json::to_string_pretty(results)?.chars() {
        match c {
            '\u{7f}'..='\u{9f}' => text += &format!("\\u{:04x}", u32::from(c)),
            _ => text.push(c),
        }
    }
    Ok(text + "\n")
}
