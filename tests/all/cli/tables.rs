//! Files that could lose a row, leak a label or change a value.

use super::*;

/// A number without pattern, from −1 to 1.
fn noise(row: usize, column: usize) -> f64 {
    ((row * 7919 + column * 104_729) as f64).powf(1.1).sin()
}

/// With a model `m` of the columns `a` and `b`.
fn fitted() -> Folder {
    let folder = Folder::new();
    folder.table("train", "a,b,y", 80, |row| {
        format!("{},{},{}", noise(row, 0), noise(row, 1), noise(row, 0) > 0.0)
    });
    folder.run("fit train -t y -C 1 -o m");
    folder
}

#[test]
fn a_stored_index_is_no_feature_however_often_it_repeats() {
    let folder = Folder::new();
    let index = |row: usize| if row < 20 { row } else { row - 20 };
    for (header, before, names) in [
        (",a,b,y", "", &["Unnamed: 0"][..]),
        ("Unnamed: 0,a,b,y", "", &["Unnamed: 0"]),
        ("__null_dask_index__,a,b,y", "", &["__null_dask_index__"]),
        ("index,a,b,y", "", &["index"]),
        (",,a,b,y", "k,", &["Unnamed: 0", "Unnamed: 1"]),
    ] {
        folder.table("t", header, 200, |row| {
            format!("{before}{},{},{},{}", index(row), noise(row, 0), noise(row, 1), row < 20)
        });
        let found = folder.json("fit t -t y -C 1");
        assert_eq!(found["features"], serde_json::json!(["a", "b"]));
        assert_eq!(
            Vec::from_iter(found["left_out"].as_array().unwrap().iter().map(|out| &out["column"])),
            names
        );
    }
    folder.table("t", "__index_level_0__,a,y", 200, |row| {
        format!("{},{},{}", index(row), noise(row, 0), row < 20)
    });
    assert_eq!(folder.json("fit t -t y -C 1 --keep __index_level_0__")["features"][0], "__index_level_0__");
}

#[test]
fn predict_writes_a_row_for_each_row() {
    let folder = fitted();
    let totals = format!("name,a,b\n{}Total,6,12\n", "x,1,2\n".repeat(6));
    for (text, rows) in [("a,b\n-2,0\n,\n2,0\n", 3), ("a,b\n,\n\"\",\"\"\n2,0\n,\n\n", 4), (&totals, 7)] {
        folder.write("new", text);
        assert_eq!(folder.run("predict m new").lines().count(), 1 + rows, "{text}");
    }
    folder.run("fit train -t y -C 1 --ignore b -o m");
    folder.write("new", "a\n-2\n\"\"\n2\n");
    let (out, notes) = folder.expect(0, "predict m new");
    assert_eq!(out.lines().count(), 4);
    assert_has(&notes, "filled 1 missing value");
}

#[test]
fn arithmetic_alone_drops_no_row() {
    let folder = Folder::new();
    folder.write("t", "a,b\n1,1\n-1,1\n1,-1\n-1,-1\n1,-1\n1,-1\n");
    assert_eq!(folder.json("pca t")["rows"], 6);
}

#[test]
fn identifiers_are_copied_as_typed() {
    let folder = fitted();
    folder.write("new", "id,a,b\n1.10,1,2\n12E3,3,4\n7,5,6\n");
    let out = folder.run("predict m new");
    assert_eq!(
        Vec::from_iter(out.lines().flat_map(|line| line.split(',').next())),
        ["id", "1.10", "12E3", "7"]
    );
}

#[test]
fn marks_of_missing_values_are_text_where_it_is_asked_for() {
    let folder = Folder::new();
    folder.table("t", "a,region", 90, |row| format!("{},{}", noise(row, 0), ["EU", "NA", "Null"][row % 3]));
    assert_eq!(
        folder.json("fit t -t region --text region -C 1")["classes"],
        serde_json::json!(["EU", "NA", "Null"])
    );
    folder.table("t", "city,y", 90, |row| format!("{},{}", ["Oslo", "NA", "Rome"][row % 3], row % 3 == 1));
    folder.run("fit t -t y -C 100 -o m");
    let (out, notes) = folder.expect(0, "predict m t");
    assert!(out.lines().nth(2).unwrap().starts_with("true") && notes.is_empty(), "{out}{notes}");
}

#[test]
fn what_has_two_readings_is_refused_by_its_cause() {
    let folder = Folder::new();
    for (text, cause) in [
        (&b"a;b\n950;1\n1,200;2\n800;4\n"[..], "two readings"),
        (b"1,2,3\n2,0,1\n3,3,0\n1,1,2\n", "--header or --no-header"),
        (b"a,b\n-,-\n1.5,2\n3,4.5\n2,1\n", "looks like units"),
        (b"a,b\nkg,cm\n1.5,2\n3,4.5\n2,1\n", "looks like units"),
        (b"  0.5   1.5\n -0.2  11.5\n  0.1   2.5\n", "runs of spaces"),
        (b"a,b\n1,2,0.5\n3,4,0.7\n", "line 2 has 3 fields"),
        (b"\x89HDF\r\n\x1a\n", "HDF5, which eigenfit does not read"),
        (b"\x80\x05\x95\xff\x02", "pickle"),
        (b"ORC\x11\x00\x00\n\x06\xff", "binary data"),
    ] {
        folder.write("t", text);
        folder.refuses(1, "pca t", cause);
    }
    folder.write("t", "0,1,2\n0.5,1.5,2\n1,0.25,3\n2,1,0.5\n");
    assert_eq!(folder.json("pca t")["features"], serde_json::json!(["0", "1", "2"]));
}

#[test]
fn tables_from_r_are_read() {
    let folder = Folder::new();
    folder.write("t", "a,b\n1.5,2\n3,4.5\n2,1\n");
    let expected = folder.json("pca t");
    for text in [
        "\"a\" \"b\"\n\"1\" 1.5 2\n\"2\" 3 4.5\n\"3\" 2 1\n",
        "\"a\" \"b\"\n\"Mazda RX4\" 1.5 2\n\"Fiat, 128\" 3 4.5\n\"Volvo\" 2 1\n",
        "a\tb\n1\t1.5\t2\n2\t3\t4.5\n3\t2\t1\n",
        "# a b\n1.5 2\n3 4.5\n2 1\n",
        "\"id\" \"a\" \"b\"\n\"1.1\" 7 1.5 2\n\"2\" 8 3 4.5\n\"3\" 9 2 1\n",
        "a b\n1.5 2\n3 4.5\n2 1\n",
    ] {
        folder.write("t", text);
        let found = folder.json("pca t");
        assert_eq!(
            (&found["features"], &found["loadings"]),
            (&expected["features"], &expected["loadings"]),
            "{text}"
        );
    }
}

#[test]
fn labels_may_come_from_a_second_file() {
    let folder = fitted();
    let x = Array2::from_shape_fn((80, 2), |(row, column)| noise(row, column) as f32);
    ndarray_npy::write_npy(folder.path("x.npy"), &x).unwrap();
    ndarray_npy::write_npy(folder.path("y.npy"), &x.column(0).mapv(|v| i64::from(v > 0.0))).unwrap();
    let coefficients = |arguments| numbers(&folder.json(arguments)["coefficients"][0]["per_unit"]);
    let expected = coefficients("fit train -t y -C 1");
    for arguments in [
        "fit x.npy --labels y.npy -C 1",
        "fit x.npy --labels train -t y -C 1 --stream",
        "fit train --labels train -t y -C 1",
    ] {
        crate::common::assert_close(&coefficients(arguments), &expected, 1e-4);
    }
    folder.refuses(1, "fit x.npy --labels iris.csv -t species", "80 rows, and --labels has 150");
    let label = |row| format!("class {}", u8::from(noise(row, 0) > 0.0));
    folder.table("bare", &label(0), 79, |row| label(row + 1));
    crate::common::assert_close(&coefficients("fit train --ignore y --labels bare -C 1"), &expected, 1e-9);
    folder.table("keyed", "id,a", 80, |row| format!("{row},{}", noise(row, 0)));
    folder.table("shuffled", "id,y", 80, |row| format!("{},{}", row * 7 % 80, label(row)));
    folder.refuses(1, "fit keyed --labels shuffled -t y", "\"id\" differs");
    folder.refuses(2, "fit x.npy --labels y.npy -o y.npy", "would overwrite");
}

#[test]
fn a_threshold_is_chosen_saved_and_used() {
    let folder = Folder::new();
    folder.table("t", "a,y", 4000, |row| {
        format!("{},{}", noise(row, 0), u8::from(noise(row, 0) > 0.5 && row % 6 == 0))
    });
    let plain = folder.json("fit t -t y -C 1");
    assert_eq!((&plain["scores"]["recall"], &plain["folds"]), (&0.0.into(), &0.into()));
    assert_has(&plain["notes"].to_string(), "--threshold");
    for (flags, is_positive) in
        [("f1", "1"), ("0.1", "1"), ("f1 --classifier svc", "1"), ("0.9 --positive 0", "0")]
    {
        let found = folder.json(&format!("fit t -t y -C 1 -o m --report r --threshold {flags}"));
        let (threshold, out) = (found["threshold"].as_f64().unwrap(), folder.run("predict m t"));
        assert!(found["scores"]["balanced_accuracy"].as_f64().unwrap() > 0.7, "{flags}: {found}");
        for line in out.lines().skip(1) {
            let value: f64 = line.rsplit(',').next().unwrap().parse().unwrap();
            assert_eq!(line.starts_with(is_positive), value > threshold, "{flags}: {line}");
        }
    }
    ["Calibration", "average precision"].iter().for_each(|title| assert_has(&folder.read("r"), title));
    folder.refuses(1, "fit iris.csv -t species --threshold f1", "two classes");
    folder.refuses(2, "fit t -t y --threshold 2", "probability");
}

#[test]
fn without_a_penalty_a_category_has_the_standard_error_of_its_odds_ratio() {
    let folder = Folder::new();
    folder.table("t", "arm,y", 200, |row| {
        format!("{},{}", ["a", "b"][row / 100], row % 100 < [20, 50][row / 100])
    });
    let found = folder.json("fit t -t y --penalty none --test-size 0");
    let term = &found["inference"][1];
    assert_eq!(term["term"], "arm=b");
    let error = (1.0 / 20.0 + 1.0 / 80.0 + 2.0 / 50.0_f64).sqrt();
    let figures = ["estimate", "standard_error"].map(|key| term[key].as_f64().unwrap());
    crate::common::assert_close(&figures, &[4.0_f64.ln(), error], 1e-7);
    assert_has(&folder.run("fit t -t y --penalty none"), "p-value");
}

#[test]
fn a_first_row_with_gaps_is_data() {
    let folder = Folder::new();
    for (top, more) in [("0.1,,1,", ""), ("a,b,c\nNone,.,x", ",x"), ("a,b,c\n-,-,x", ",x")] {
        let rest =
            |row| if more.is_empty() { format!(",{},{}", noise(row, 2), noise(row, 3)) } else { more.into() };
        folder.table("t", top, 20, |row| format!("{},{}{}", noise(row, 0), noise(row, 1), rest(row)));
        assert_eq!(folder.json("pca t")["rows"], 21, "{top}");
    }
}
