//! A table is the same as text in memory, as Parquet in memory, and streamed from a folder in parts.

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;

use eigenfit::Device;
use eigenfit::source::{RowFile, Streamed};
use eigenfit::table::{Encoder, Encoding, ReadOptions, Table};
use parquet::data_type::{BoolType, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::common::assert_close;

/// `amount`, `key`, `city` and `flag`. Each row also gets an `id`.
type Row = (Option<f64>, i64, Option<&'static str>, Option<bool>);

fn write_column<D: DataType>(
    mut column: SerializedColumnWriter<'_>,
    cells: impl Iterator<Item = Option<D::T>>,
) {
    let cells = Vec::from_iter(cells);
    let present = Vec::from_iter(cells.iter().map(|cell| i16::from(cell.is_some())));
    column
        .typed::<D>()
        .write_batch(&Vec::from_iter(cells.into_iter().flatten()), Some(&present), None)
        .unwrap();
    column.close().unwrap();
}

fn write_parquet(path: &Path, rows: &[(i64, Row)], group_rows: usize) {
    let columns = ["int64 id", "double amount", "int64 key", "binary city (UTF8)", "boolean flag"];
    let schema = format!("message m {{ {} }}", columns.map(|column| format!("optional {column};")).concat());
    let schema = Arc::new(parquet::schema::parser::parse_message_type(&schema).unwrap());
    let mut file =
        SerializedFileWriter::new(File::create(path).unwrap(), schema, Default::default()).unwrap();
    for rows in rows.chunks(group_rows) {
        let mut group = file.next_row_group().unwrap();
        macro_rules! column {
            ($kind:ty, $cell:expr) => {
                write_column::<$kind>(group.next_column().unwrap().unwrap(), rows.iter().map($cell))
            };
        }
        column!(Int64Type, |row| Some(row.0));
        column!(DoubleType, |row| row.1.0);
        column!(Int64Type, |row| Some(row.1.1));
        column!(ByteArrayType, |row| row.1.2.map(Into::into));
        column!(BoolType, |row| row.1.3);
        group.close().unwrap();
    }
    file.close().unwrap();
}

fn csv(rows: &[(i64, Row)]) -> String {
    let line = |&(id, (amount, key, city, flag)): &(i64, Row)| {
        let (amount, flag) =
            (amount.map(|v| format!("{v:?}")), flag.map(|v| if v { "True" } else { "False" }));
        format!("{id},{},{key},{},{}\n", amount.unwrap_or_default(), city.unwrap_or(""), flag.unwrap_or(""))
    };
    format!("id,amount,key,city,flag\n{}", String::from_iter(rows.iter().map(line)))
}

fn row() -> impl Strategy<Value = Row> {
    let city = proptest::sample::select(&["Oslo", "NA", "Null", "São Paulo", "1.10"][..]);
    (weighted(0.9, -1e3..1e3), 0..12_i64, weighted(0.8, city), weighted(0.9, any::<bool>()))
}

proptest! {
    #![proptest_config(Config { cases: 48, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Config::default() })]

    #[test]
    fn loaded_equals_streamed(rows in vec(row(), 20..200), group_rows in 1..90_usize, cut in 0..20_usize) {
        let (rows, folder) = (Vec::from_iter((1 << 60..).zip(rows)), tempfile::tempdir().unwrap());
        let (whole, parts) = (folder.path().join("whole"), folder.path().join("parts"));
        fs::create_dir(&parts).unwrap();
        write_parquet(&whole, &rows, 1000);
        write_parquet(&parts.join("9"), &rows[..cut], group_rows);
        write_parquet(&parts.join("10"), &rows[cut..], group_rows);
        let options = ReadOptions { text: vec!["city".into()], ..ReadOptions::default() };
        let text = Table::from_reader(csv(&rows).as_bytes(), "text", &options).unwrap();
        let training = Vec::from_iter((0..rows.len()).rev().filter(|row| row % 3 != 1));
        let expected = Encoder::new().fit(&text, Some(&training)).unwrap();
        assert_eq!(Vec::from_iter(expected.identifiers()), ["id"]);
        let x = expected.transform::<f64>(&text, None).unwrap();

        for table in [Table::read(&whole, &options).unwrap(), Table::open(&parts, &options).unwrap()] {
            let found = Encoder::new().fit(&table, Some(&training)).unwrap();
            assert_eq!((found.feature_names(), found.left_out()), (expected.feature_names(), expected.left_out()));
            for (found, expected) in found.sources().iter().zip(expected.sources()) {
                assert_eq!(found.missing_rows, expected.missing_rows);
                if let (Encoding::Number { fill }, Encoding::Number { fill: other }) = (&found.encoding, &expected.encoding) {
                    assert_close(&[*fill], &[*other], 1e-11);
                }
            }
            assert_eq!(expected.notes(&table), expected.notes(&text));
            assert_eq!(table.text("id"), text.text("id"));
            assert_eq!((table.labels("city"), table.labels("key")), (text.labels("city"), text.labels("key")));
            assert_eq!(expected.transform::<f64>(&table, Some(&training)), expected.transform(&text, Some(&training)));
            let mut seen = 0;
            let streamed = Streamed::new(RowFile::from(table).encoded(expected.clone()).unwrap());
            streamed.visit(&Device::cpu(), |first, block| {
                seen += block.nrows();
                assert_eq!(block, x.slice(ndarray::s![first..seen, ..]));
                Ok(())
            }).unwrap();
            assert_eq!(seen, rows.len());
        }
    }
}
