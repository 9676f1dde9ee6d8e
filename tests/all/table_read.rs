//! Reading tables, as programs and people save them.

use std::fmt::Write as _;
use std::io::Write as _;

use eigenfit::Result;
use eigenfit::table::{Kind, ReadOptions, Table};
use ndarray::{ShapeBuilder, array};
use ndarray_npy::WriteNpyExt;

const PLAIN: &str = "length,width,kind\n5.1,3.5,a\n4.9,3,é\n1200.5,-0.25,a\n";

fn read_with(bytes: impl AsRef<[u8]>, options: &ReadOptions) -> Result<Table> {
    Table::from_reader(bytes.as_ref(), "data.csv", options)
}

pub fn read(bytes: impl AsRef<[u8]>) -> Table {
    read_with(bytes, &ReadOptions::default()).unwrap()
}

fn names(table: &Table) -> Vec<&str> {
    table.columns().map(|(name, _)| name).collect()
}

/// A column's cells, joined by `|`.
fn cells(table: &Table, name: &str) -> String {
    table.text(name).unwrap().into_iter().map(Option::unwrap_or_default).collect::<Vec<_>>().join("|")
}

#[track_caller]
fn assert_plain(table: &Table, form: &str) {
    assert_eq!(names(table)[..3], ["length", "width", "kind"], "{form}");
    assert_eq!(table.numbers("length").unwrap(), [5.1, 4.9, 1200.5], "{form}");
    assert_eq!(table.numbers("width").unwrap(), [3.5, 3.0, -0.25], "{form}");
    assert_eq!(cells(table, "kind"), "a|é|a", "{form}");
}

#[test]
fn every_ordinary_way_of_saving_gives_the_same_table() {
    let european = PLAIN.replace(',', ";").replace('.', ",");
    let quoted =
        |text: &str, mark| format!("\"{}\"", text.trim().replace(mark, "\",\"").replace('\n', "\"\n\""));
    let forms = [
        PLAIN.into(),
        PLAIN.trim().into(),
        PLAIN.replace('\n', "\r\n"),
        PLAIN.replace('\n', "\r"),
        PLAIN.replace('\n', "\n\n  \n,,\n"),
        PLAIN.replace(',', "\t"),
        PLAIN.replace(',', " | "),
        PLAIN.replace(',', ", ").replace("é", "\"e\u{301}\""),
        PLAIN.replace("kind", "kind,"),
        PLAIN.replace('\n', ",\n"),
        PLAIN.replace("a\n", "a,\n"),
        PLAIN.replace("1200.5", "\"$1,200.50\"").replace("-0.25", "−25%").replace("5.1", "51E-1"),
        format!("\u{feff}{PLAIN}"),
        format!("Flowers, 2024\n\n{PLAIN}"),
        format!("Flowers,,\nRows,3,\n,,\n{PLAIN}"),
        format!("# source: a\n# {PLAIN}"),
        format!("sep=;\n{european}"),
        european.replace("1200", "1.200"),
        european.replace(';', "\t"),
        quoted(PLAIN, ','),
        quoted(&european, ';'),
        european,
    ];
    for form in forms {
        assert_plain(&read(&form), &form);
    }
}

#[test]
fn gzip_and_other_encodings_are_read() {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(PLAIN.as_bytes()).unwrap();
    let gzip = gzip.finish().unwrap();
    assert_plain(&read(&gzip), "gzip");
    assert!(read_with(&gzip[..gzip.len() - 12], &ReadOptions::default()).is_err());
    let utf16: Vec<u8> = format!("\u{feff}{PLAIN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_plain(&read(utf16), "UTF-16");
    let latin: Vec<u8> = PLAIN.chars().map(|c| c as u8).collect();
    let error = read_with(&latin, &ReadOptions::default()).unwrap_err().to_string();
    assert!(error.starts_with("data.csv: line 3") && error.contains("--encoding"), "{error}");
    let options = ReadOptions { encoding: Some("latin1".into()), ..Default::default() };
    assert_plain(&read_with(&latin, &options).unwrap(), "Latin-1");
}

#[test]
fn headers_are_told_from_data() {
    let rows = "5.5,3,1,a\n4,2,1,b\n".repeat(12);
    assert_eq!((names(&read(&rows))[3], read(&rows).rows()), ("column_4", 24));
    assert_eq!(names(&read(format!("400,410,450,class\n{rows}"))), ["400", "410", "450", "class"]);
    assert_eq!(names(&read("0,1,2\n5.5,1,7\n")), ["0", "1", "2"]);
    assert_eq!(names(&read(",x,x\n0,1,2\n")), ["Unnamed: 0", "x", "x.1"]);
    assert_eq!(names(&read("colour,size\nred,big\nred,small\n")), ["colour", "size"]);
    assert_eq!(names(&read("x\n1\n2\n")), ["x"]);
    let options = ReadOptions { skip_lines: Some(1), ..Default::default() };
    assert_eq!(names(&read_with("a,b\n7,3\n1,2\n", &options).unwrap()), ["7", "3"]);
}

#[test]
fn missing_values_and_long_digits_survive() {
    let table = read("id,t,x,y\n007,1700000000.123456,NA,10\n9007199254740993,2,?,9.0\n3,3,-,\n4,4,1,9\n");
    assert_eq!(cells(&table, "id"), "007|9007199254740993|3|4");
    assert_eq!(table.numbers("t").unwrap()[0], 1700000000.123456);
    assert_eq!(table.numbers("x").unwrap().iter().filter(|x| x.is_nan()).count(), 3);
    assert!(read("x,y\n1,\n").labels("y").unwrap_err().to_string().contains("\"y\" is empty"));
    let labels = table.labels("Y").unwrap();
    assert_eq!(labels.classes, ["9", "10"]);
    assert_eq!((labels.rows, labels.codes, labels.missing), (vec![0, 1, 3], vec![1, 0, 0], 1));
    assert_eq!(read("y,x\nyes,1\nYes.,2\nno,3\n").labels("y").unwrap().lookalikes(), [("Yes.", "yes")]);
}

#[test]
fn faults_name_their_line() {
    let cases: [(&str, &str); 10] = [
        ("Title\nx,y\n1,2\n\n3,4\nabout 5,6\n7,8\n", "line 6 has \"about 5\""),
        ("x,y\n1,\"a\nb\"\n2,c\ninf,d\n", "line 5 has \"inf\""),
        ("x\ty\n1,234\ta\n7\tb\n", "line 2 has \"1,234\", which has two readings"),
        ("x;y\n1.234;a\n7;b\n", "two readings"),
        ("x,y\n1,2\n3,4\n5\n", "line 4 has 1 field,"),
        ("x,y\n1,2\n3,4\n5,6,7\n", "line 4 has 3 fields"),
        ("x,y\n1,a\n2,\"b\n3,c\n", "line 3 opens a quote"),
        ("x,y\n1,a\n2,\"b\n3,\"c\"\n", "line 3 opens a quote"),
        ("x,y\n", "no rows"),
        ("", "no table"),
    ];
    for (text, expected) in cases {
        let error =
            read_with(text, &ReadOptions::default()).and_then(|table| table.numbers("x")).unwrap_err();
        assert!(error.to_string().contains(expected), "{text:?}: {error}");
    }
    let options = ReadOptions { decimal: Some('.'), ..Default::default() };
    assert_eq!(read_with("x\ty\n1,234\ta\n", &options).unwrap().numbers("x").unwrap(), [1234.0]);
}

#[test]
fn a_file_of_many_pieces_keeps_its_rows_words_and_line_numbers() {
    const ROWS: usize = 200_000;
    let note = |row: usize| format!("a \"word\",\r\nand {:030}", row % 1009);
    let mut text = String::from("x,note,inches,late,broken\r\n");
    for row in 0..ROWS {
        let (late, broken) =
            (if row > ROWS / 2 { "yes" } else { "" }, if row == ROWS - 1 { "oops" } else { "1" });
        write!(text, "{row},\"{}\",5\" nail,{late},{broken}\r\n", note(row).replace('"', "\"\"")).unwrap();
    }
    let table = read(&text);
    assert!(table.numbers("x").unwrap().into_iter().eq((0..ROWS).map(|row| row as f64)));
    assert!(table.text("note").unwrap().into_iter().eq((0..ROWS).map(|row| Some(note(row)))));
    assert_eq!(table.columns().nth(3), Some(("late", Kind::Text)));
    assert!(table.numbers("broken").unwrap_err().to_string().contains(&format!("line {} ", 2 * ROWS)));
}

#[test]
fn damaged_text_is_an_error_or_a_table_and_never_a_panic() {
    let (mut random, alphabet) = (rand_mt::Mt::new(0), b"0011,,;;\n\n\r\"\" .-ea#\t\xc3");
    let tables = (0..5000).filter_map(|len| {
        let text: Vec<u8> =
            (0..len % 40).map(|_| alphabet[random.next_u32() as usize % alphabet.len()]).collect();
        read_with(text, &ReadOptions::default()).ok()
    });
    assert!(tables.inspect(|table| assert!(table.rows() > 0)).count() > 100);
}

#[test]
fn npy_is_read_in_either_order() {
    let (mut c, mut fortran) = (Vec::new(), Vec::new());
    array![[1.0f32, 2.0], [3.0, 4.0], [5.0, 6.0]].write_npy(&mut c).unwrap();
    let columns = ndarray::Array2::from_shape_vec((3, 2).f(), vec![1i64, 3, 5, 2, 4, 6]).unwrap();
    columns.write_npy(&mut fortran).unwrap();
    for bytes in [c, fortran] {
        assert_eq!(read(&bytes).numbers("column_2").unwrap(), [2.0, 4.0, 6.0]);
        let error = read_with(&bytes[..bytes.len() - 1], &ReadOptions::default()).unwrap_err();
        assert!(error.to_string().contains("cut short"), "{error}");
    }
}

/// The file was written by pyarrow, in two row groups and with four codecs.
#[cfg(feature = "parquet")]
#[test]
fn parquet_types_are_read() {
    let bytes = include_bytes!("../fixtures/types.parquet");
    let table = read(bytes);
    let expected = [
        ("f64", "1.5||-2.25"),
        ("f32", "0.5|1|2"),
        ("f16", "0.5|1|2"),
        ("u32", "4000000000|1|2"),
        ("id", "4611686018427387905|4611686018427387906|"),
        ("price", "-1.25|3.5|"),
        ("kind", "01||é"),
        ("flag", "True|False|True"),
    ];
    for (name, expected) in expected {
        assert_eq!(cells(&table, name), expected);
    }
    let rest: Vec<_> = table.columns().skip(8).collect();
    assert_eq!(rest, [("day", Kind::Date), ("when", Kind::Date), ("list", Kind::Unsupported)]);
    assert!(read_with(&bytes[..bytes.len() - 9], &ReadOptions::default()).is_err());
}
