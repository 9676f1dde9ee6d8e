//! The second file of `--labels`, whose rows must be those of the data.

use std::path::Path;

use eigenfit::table::{ReadOptions, suggests_identifier};

use crate::Outcome;
use crate::input::Input;

/// Reads it again if the number of rows shows that its first line was mistaken.
pub fn align(
    mut labels: Input,
    data: &Input,
    (path, options): (&Path, &ReadOptions),
    target: Option<&String>,
) -> Outcome<Input> {
    let (names, rows) = (labels.names(), data.table.rows());
    if let [name] = &names[..]
        && labels.table.rows().abs_diff(rows) == 1
    {
        let cells = labels.table.text(name)?;
        // pandas heads a nameless series with 0.
        let has_header = match cells.len() {
            count if count + 1 == rows && cells.contains(&Some(name.clone())) => Some(false),
            count if count == rows + 1 && name == "column_1" && cells[0].as_deref() == Some("0") => {
                Some(true)
            }
            _ => None,
        };
        if has_header.is_some() && path.is_file() {
            labels = Input::load(path, false, &ReadOptions { header: has_header, ..options.clone() })?;
        }
    }
    if labels.table.rows() != rows {
        return Err(format!("the data has {rows} rows, and --labels has {}", labels.table.rows()).into());
    }
    let target = target.and_then(|name| labels.find(name).ok());
    let is_key =
        |name: &&String| names.len() > 1 && suggests_identifier(name) && Some(*name) != target.as_ref();
    for name in names.iter().filter(is_key).filter(|name| data.find(name).is_ok()) {
        if let Some(row) =
            data.table.text(name)?.iter().zip(labels.table.text(name)?).position(|(a, b)| *a != b)
        {
            let place = labels.table.place(row);
            return Err(format!(
                "column {name:?} differs between the data and --labels at {place}; sort both alike"
            )
            .into());
        }
    }
    Ok(labels)
}
