//! The features of a sparse file, which have numbers instead of names.

use std::ops::Range;

use eigenfit::ModelFile;
use eigenfit::table::SparseFile;

use crate::Outcome;
use crate::console::counted;

/// The columns to learn from. An svmlight file that never uses index 0 does not get a feature for it.
pub fn columns(file: &SparseFile) -> Range<usize> {
    let columns = file.x.dim().1;
    usize::from(file.is_svmlight && !file.uses(0)).min(columns)..columns
}

/// A name holds the file's own index, so a model remembers which one its first column has.
pub fn names(columns: Range<usize>) -> Vec<String> {
    columns.map(|index| format!("index_{index}")).collect()
}

/// The columns of `file` that a model reads.
pub fn columns_for(model: &ModelFile, file: &SparseFile, first_index: Option<u8>) -> Outcome<Range<usize>> {
    let (wanted, found) = (model.model.columns(), file.x.dim().1);
    if model.encoder.is_some() {
        return Err(
            "the model was fitted to a table with named columns, and this file is a sparse matrix".into()
        );
    }
    if !file.is_svmlight {
        let problem =
            || format!("the model needs {}, and the matrix has {found}", counted(wanted, "column")).into();
        return (found == wanted).then_some(0..wanted).ok_or_else(problem);
    }
    let named = model.columns.as_ref().and_then(|names| names[0].strip_prefix("index_")?.parse().ok());
    match first_index.or(named).or_else(|| file.uses(0).then_some(0)).map(usize::from) {
        Some(first) => Ok(first..first + wanted),
        None => Err("neither the model nor the file shows which index the first column has; give --first-index 0 or 1".into()),
    }
}
