//! The files of a Parquet dataset, found as pyarrow finds them.

use std::path::Path;

use percent_encoding::percent_decode_str;

use super::Source;
use crate::error::Result;
use crate::files::file_error;

/// The columns that folders such as `region=north` give a file's rows, with their values.
pub(super) type Partition = Vec<(String, Option<String>)>;

/// Every file below `folder`, in order. Names that start with `_` or `.` are the writers' own records.
pub(super) fn list(folder: &Path) -> Result<Vec<(Source, Partition)>> {
    let mut found = Vec::new();
    walk(folder, &Vec::new(), &mut found)?;
    if found.is_empty() { Err(file_error(folder, "the folder holds no Parquet files")) } else { Ok(found) }
}

fn walk(folder: &Path, partition: &Partition, found: &mut Vec<(Source, Partition)>) -> Result<()> {
    let names = folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
    let mut names: Vec<std::ffi::OsString> = names.map_err(|error| file_error(folder, error))?;
    names.retain(|name| !name.to_string_lossy().starts_with(['_', '.']));
    names.sort_by_cached_key(|name| natural_key(name.as_encoded_bytes()));
    for name in names {
        let path = folder.join(&name);
        let kind = path.metadata().map_err(|error| file_error(&path, error))?;
        if kind.is_file() {
            found.push((Source::on_disk(&path)?, partition.clone()));
            continue;
        }
        let (mut inner, decode) =
            (partition.clone(), |text| percent_decode_str(text).decode_utf8_lossy().into());
        let name = name.to_string_lossy();
        if let Some((key, value)) = name.split_once('=') {
            inner.push((decode(key), (value != "__HIVE_DEFAULT_PARTITION__").then(|| decode(value))));
        }
        walk(&path, &inner, found)?;
    }
    Ok(())
}

/// Orders `part.2` before `part.10`.
fn natural_key(name: &[u8]) -> Vec<(usize, Vec<u8>)> {
    let runs = name.chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { 0 }, run.to_vec())).collect()
}
