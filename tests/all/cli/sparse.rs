//! svmlight files, and tables of many categories.

use super::*;

/// Two words say the class of each row, and a third is rare.
fn lines(first: usize) -> String {
    let line = |row: usize| {
        let (label, word) =
            (if row.is_multiple_of(2) { "+1" } else { "-1" }, first + row % 2 + 2 * (row % 3));
        format!("{label} {word}:0.5 {}:1e-1 {}:2\n", first + 6 + row % 5, first + 20 + row * 7)
    };
    (0..200).map(line).collect()
}

#[test]
fn an_svmlight_file_is_fitted_and_predicted_from_either_first_index() {
    let folder = Folder::new();
    for first in [0, 1] {
        folder.write("train.svm", lines(first));
        let results = folder.json("fit train.svm --C 10 --out model.json --report report.html");
        assert_eq!(results["features"][0], format!("index_{first}"));
        // These rows use neither index 0 nor the last, and one has an index beyond it.
        folder.write("new.svm", format!("0 {}:0.5 90000:3\n{}:0.5\n", first + 3, first + 2));
        let (out, notes) = folder.expect(0, "predict model.json new.svm");
        assert_eq!(
            Vec::from_iter(out.lines().map(|line| line.split(',').next().unwrap())),
            ["prediction", "-1", "1"]
        );
        assert_has(&notes, "index unknown to the model: 1 value");
    }
    assert_eq!(folder.json("pca train.svm --report report.html")["components"], 50);
    folder.run("fit iris.csv -t species --C 1 --out table.json");
    folder.refuses(1, "predict table.json new.svm", "this file is a sparse matrix");
}

#[test]
fn comments_line_ends_and_queries_change_nothing() {
    let (folder, clean) = (Folder::new(), lines(1));
    let fit = |text: String| {
        folder.write("train.svm", text);
        folder.json("fit train.svm --C 1")["coefficients"].clone()
    };
    let expected = fit(clean.clone());
    assert!(expected.is_array());
    assert_eq!(
        fit(format!("\u{feff}# made by a tool\r\n\r\n{}", clean.replace('\n', "  # note\r\n"))),
        expected
    );
    assert_eq!(fit(clean.replace("1 ", "1\tqid:4 ").replace("e-1\tqid:4", "e-1")), expected);
}

#[test]
fn a_faulty_svmlight_line_is_named() {
    let folder = Folder::new();
    for (line, cause) in [
        ("1 3:abc", "line 201 has \"3:abc\""),
        ("1 -3:1", "line 201 has \"-3:1\""),
        ("1 3:nan", "line 201 has \"3:nan\""),
        ("1,2 3:1", "line 201 has several labels"),
        ("1 99999999999:1", "line 201 has the index 99999999999"),
    ] {
        folder.write("bad.svm", lines(1) + line);
        folder.refuses(1, "fit bad.svm", cause);
    }
}

#[test]
fn a_table_of_many_categories_gives_the_model_of_its_one_hot_columns() {
    let (folder, level) = (Folder::new(), |row: usize| row * 7 % 150);
    let class = |row: usize| usize::from((level(row) % 3 == 0) != (row.is_multiple_of(11)));
    folder.table("words.csv", "town,size,y", 900, |row| {
        format!("t{:03},{},{}", level(row), row % 13, class(row))
    });
    let header = String::from_iter((0..150).map(|j| format!("c{j},"))) + "size,y";
    folder.table("ones.csv", &header, 900, |row| {
        String::from_iter((0..150).map(|j| if j == level(row) { "1," } else { "0," }))
            + &format!("{},{}", row % 13, class(row))
    });
    let [sparse, dense] = ["words", "ones"].map(|name| {
        folder.run(&format!("fit {name}.csv -t y --C 0.1 --max-categories 200 --out {name}.json"));
        matrix(&folder.run(&format!("predict {name}.json {name}.csv")), 1)
    });
    crate::common::assert_close(&sparse, &dense, 1e-3);
}
