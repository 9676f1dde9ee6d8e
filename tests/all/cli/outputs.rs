//! Exit codes, pipes, files that must survive, and text that must stay text.

use std::fs::{self, File};
use std::process::Stdio;

use super::{Folder, assert_has};

#[test]
fn a_wrong_command_exits_with_2_before_reading_anything() {
    let folder = Folder::new();
    for (flags, cause) in [
        ("--C 0", "positive"),
        ("--components 1.5", "share of the variance"),
        ("--classifier svc --metric log_loss", "probabilities"),
        ("--penalty none --C 1", "--penalty is none"),
        ("--metric best", "roc_auc"),
        ("--encoding klingon", "windows-1252"),
    ] {
        folder.refuses(2, &format!("fit iris.csv -t species {flags}"), cause);
    }
    folder.refuses(1, "fit absent.csv -t y", "absent.csv");
    folder.refuses(1, "fit absent.csv -t y -o nowhere/model.json", "nowhere");
    assert_has(&folder.run("fit --help"), "--target");
    assert!(folder.run("devices").starts_with("cpu"));
    assert_has(
        &folder
            .run("bench --device cpu --rows 200 --columns 16 --wide-rows 100 --wide-columns 200 --repeats 1"),
        "GB/s",
    );
}

#[test]
fn no_output_replaces_an_input_or_another_output() {
    let folder = Folder::new();
    let before = folder.read("iris.csv");
    fs::hard_link(folder.path("iris.csv"), folder.path("hard.csv")).unwrap();
    for flags in ["-o ./iris.csv", "--report hard.csv", "-o new --model ./new"] {
        folder.refuses(2, &format!("pca iris.csv {flags}"), "would overwrite");
    }
    #[cfg(unix)]
    for (link, to) in [("soft.csv", "iris.csv"), ("dangling", "new")] {
        std::os::unix::fs::symlink(to, folder.path(link)).unwrap();
        folder.refuses(2, &format!("pca iris.csv -o new --model {link}"), "would overwrite");
    }
    #[cfg(unix)]
    {
        let mut command = folder.command("pca iris.csv -o /dev/stdout");
        assert!(command.stdout(File::create(folder.path("shell.csv")).unwrap()).status().unwrap().success());
    }
    folder.refuses(2, "pca . -o scores.parquet", "inside");
    let piped =
        folder.command("pca - -o iris.csv").stdin(File::open(folder.path("iris.csv")).unwrap()).output();
    assert_eq!(piped.unwrap().status.code(), Some(2));
    folder.refuses(1, "fit digits.csv -t absent -o iris.csv", "absent");
    assert_eq!(folder.read("iris.csv"), before);
}

#[test]
fn pipes_work_and_a_closed_one_is_quiet() {
    let folder = Folder::new();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = folder.command("pca - -o - --model pca.json");
    command.stdin(File::open(folder.path("digits.csv")).unwrap()).stdout(writer).stderr(Stdio::piped());
    let output = command.output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
    assert_eq!(folder.run("predict pca.json digits.csv").lines().count(), 1798);
}

#[test]
fn names_and_labels_stay_text() {
    let folder = Folder::new();
    let line = |row: usize| {
        format!(
            "{},{},{}",
            ["@a", "-5", "+b"][row % 3],
            row % 3 * 9 + row % 4,
            ["=1+1", "-1", "<b>\u{1b}[2J&"][row % 3]
        )
    };
    folder.table("odd.csv", "=name,<script>x</script>,y", 60, line);
    let terminal = folder.run("fit odd.csv -t y --C 1 -o model.json --report report.html");
    assert!(terminal.contains("\\u{1b}[2J") && !terminal.contains('\u{1b}'));
    let html = folder.read("report.html");
    assert!(html.contains("&lt;script&gt;x") && !html.contains("<script") && !html.contains("<b>"));
    let csv = folder.run("predict model.json odd.csv --id =name");
    for (line, start) in
        csv.lines().zip(["'=name,prediction,probability_-1,", "'@a,'=1+1,", "-5,-1,", "'+b,<b>"])
    {
        assert!(line.starts_with(start), "{line}");
    }
}
