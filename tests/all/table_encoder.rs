//! From a table to a matrix.

use eigenfit::table::{Cells, Encoder, FittedEncoder, ReadOptions, Reason, Table};
use ndarray::{Array2, Axis, array, aview1};

use crate::table_read::read;

const SMALL: &str = "age,shop,y\n20,01,a\n?,1.50,b\n40,B,a\n30,,b\n1e12,C,a\n";

fn small() -> FittedEncoder {
    let options = ReadOptions { text: vec!["shop".into()], ..Default::default() };
    let table = Table::from_reader(SMALL.as_bytes(), "small", &options).unwrap();
    Encoder::new().ignore(["y"]).fit(&table, Some(&[3, 0, 1, 2])).unwrap()
}

#[test]
fn the_common_breast_cancer_export_gives_the_thirty_measurements() {
    let plain = include_str!("../../data/breast_cancer.csv");
    let line = |(row, line): (usize, &str)| match row {
        0 => format!("\"id\",{line},\n"),
        _ => format!("{},{line}\n", 842_302 + row * row % 9973),
    };
    let table = read(plain.lines().enumerate().map(line).collect::<String>());
    let encoder = Encoder::new().ignore(["diagnosis"]).fit(&table, None).unwrap();
    let left_out: Vec<_> = encoder.left_out().iter().map(|out| (&out.column[..], out.reason)).collect();
    assert_eq!(left_out, [("id", Reason::Identifier), ("Unnamed: 32", Reason::Empty)]);
    let numbers = plain.lines().skip(1).flat_map(|line| line.split(',').take(30).map(|v| v.parse().unwrap()));
    let expected = Array2::<f64>::from_shape_vec((569, 30), numbers.collect()).unwrap();
    assert_eq!(encoder.transform_into(table, None).unwrap(), expected);
}

#[test]
fn columns_are_left_out_for_the_right_reason_and_measurements_never() {
    type Case = (&'static str, fn(usize) -> String, Option<Reason>);
    let cases: [Case; 17] = [
        ("", |i| i.to_string(), Some(Reason::Identifier)),
        ("PassengerId", |i| (i + 1).to_string(), Some(Reason::Identifier)),
        ("Sample code number", |i| (i * 5 / 6).to_string(), Some(Reason::Identifier)),
        ("InvoiceNo", |i| if i == 7 { "C7".into() } else { i.to_string() }, Some(Reason::Identifier)),
        ("ticket", |i| format!("T-{i}"), Some(Reason::Identifier)),
        ("blank", |_| "NA".into(), Some(Reason::Empty)),
        ("unit", |_| "cm".into(), Some(Reason::Constant)),
        ("one", |_| "1".into(), Some(Reason::Constant)),
        ("seen", |i| format!("2024-01-0{}T10:00", i % 3 + 1), Some(Reason::Date)),
        ("born", |i| format!("{} Mar 1990", i % 5 + 1), Some(Reason::Date)),
        ("remark", |i| format!("seen on visit {i}"), Some(Reason::FreeText)),
        ("income", |i| (30_000 + 17 * i).to_string(), None),
        ("uric_acid", |i| (200 + i).to_string(), None),
        ("heat index", |i| i.to_string(), None),
        ("pipe ID", |i| format!("{i}.25"), None),
        ("time", |i| (1_700_000_000_000_000_000 + 1_000_000 * i as u64).to_string(), None),
        ("age band", |i| ["10-19", "20-29", "May"][i % 3].into(), None),
    ];
    let header = cases.map(|case| case.0).join(",");
    let rows = (0..60).map(|i| cases.map(|case| case.1(i)).join(","));
    let table = read([header].into_iter().chain(rows).collect::<Vec<_>>().join("\n"));
    let encoder = Encoder::new().fit(&table, None).unwrap();
    for ((name, _), (.., expected)) in table.columns().zip(cases) {
        let found = encoder.left_out().iter().find(|out| out.column == name).map(|out| out.reason);
        assert_eq!(found, expected, "{name}");
    }
    let kept = Encoder::new().keep(["ticket", "PassengerId"]).max_categories(5).fit(&table, None).unwrap();
    assert_eq!(kept.n_features(), encoder.n_features() + 6);
}

#[test]
fn only_training_rows_teach_and_columns_match_by_name() {
    let encoder = small();
    assert_eq!(encoder.feature_names(), ["age", "shop=01", "shop=1.50", "shop=B", "shop=(missing)"]);
    let options = encoder.read_options(ReadOptions::default());
    let new =
        Table::from_reader(&b"Shop,extra,AGE\n1.50,x,\n01,y,7\n1,z,8\n,w,9\n"[..], "new", &options).unwrap();
    let expected =
        array![[30., 0., 1., 0., 0.], [7., 1., 0., 0., 0.], [8., 0., 0., 0., 0.], [9., 0., 0., 0., 1.]];
    assert_eq!(encoder.transform::<f32>(&new, None).unwrap(), expected);
    assert_eq!(encoder.unseen(&new).unwrap(), [("Shop".into(), 1)]);
    let error = |text: &str| encoder.transform::<f64>(&read(text), None).unwrap_err().to_string();
    assert!(error("age,y\n1,a\n").starts_with("column \"shop\" is not in the table"));
    assert!(error("age,shop\nold,B\n").contains("line 2 has \"old\""));
}

#[test]
fn a_table_in_memory_encodes_like_a_file() {
    fn table<'a>(ages: &'a [f64], shops: Cells<'a>) -> eigenfit::Result<Table> {
        Table::from_columns([("shop", shops), ("age", Cells::Numbers(aview1(ages)))])
    }
    let ages = [f64::NAN, 5.0];
    let features = |shops| small().transform::<f64>(&table(&ages, shops).unwrap(), None).unwrap();
    let expected = array![[30., 1., 0., 0., 0.], [5., 0., 0., 0., 1.]];
    assert_eq!(features(Cells::Text(vec![Some("01"), None])), expected);
    assert_eq!(features(Cells::Numbers(aview1(&[1.0, f64::NAN]))), expected);
    assert!(table(&ages, Cells::Integers(aview1(&[1]))).unwrap_err().to_string().contains("\"age\""));
    let infinite = table(&[1.0, f64::INFINITY], Cells::Integers(aview1(&[1, 2]))).unwrap();
    assert!(Encoder::new().fit(&infinite, None).unwrap_err().to_string().contains("row 1 has \"inf\""));
}

#[test]
fn transforming_in_place_equals_copying_for_any_rows() {
    let table = read(include_str!("../../data/digits.csv"));
    let encoder = Encoder::new().fit(&table, None).unwrap();
    let all = encoder.transform::<f64>(&table, None).unwrap();
    let split = eigenfit::TrainTest::new().split(table.rows()).unwrap();
    for rows in [[&split.train[..], &split.test].concat(), split.test, vec![5, 2, 5], vec![]] {
        assert_eq!(encoder.transform_into(table.clone(), Some(&rows)).unwrap(), all.select(Axis(0), &rows));
    }
    assert!(encoder.transform_into(table, Some(&[1797])).is_err());
}

#[test]
fn a_saved_encoder_is_checked() {
    let saved = serde_json::to_string(&small()).unwrap();
    let load = |text: &str| serde_json::from_str::<FittedEncoder>(text).unwrap();
    assert_eq!((load(&saved), load(&saved).check()), (small(), Ok(())));
    for damaged in [saved.replace("\"B\"", "\"01\""), saved.replace("shop", "age")] {
        assert!(load(&damaged).check().unwrap_err().to_string().contains("twice"));
    }
}
