//! The command line, run as its users run it.

mod fit;
mod outputs;
mod rows;
mod sparse;
mod tables;

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

use ndarray::Array2;
use serde_json::Value;

/// A working folder that holds the example files.
struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        for name in ["breast_cancer.csv", "digits.csv", "iris.csv"] {
            folder.write(name, fs::read(format!("{}/data/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap());
        }
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Writes a header and then `line(row)` for each row.
    fn table(&self, name: &str, header: &str, rows: usize, line: impl Fn(usize) -> String) {
        self.write(name, format!("{header}\n{}\n", (0..rows).map(line).collect::<Vec<_>>().join("\n")));
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_eigenfit"));
        command.current_dir(&self.0).args(arguments.split(' ')).env_remove("EIGENFIT_DEVICE");
        command
    }

    /// Standard output and standard error of a run that must end with `code`.
    #[track_caller]
    fn expect(&self, code: i32, arguments: &str) -> (String, String) {
        let Output { status, stdout, stderr } = self.command(arguments).output().unwrap();
        let (stdout, stderr) = (String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap());
        assert_eq!(status.code(), Some(code), "{arguments}: {stderr}");
        (stdout, stderr)
    }

    #[track_caller]
    fn run(&self, arguments: &str) -> String {
        self.expect(0, arguments).0
    }

    #[track_caller]
    fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{arguments} --json"))).unwrap()
    }

    #[track_caller]
    fn refuses(&self, code: i32, arguments: &str, cause: &str) {
        let (stdout, stderr) = self.expect(code, arguments);
        assert!(stdout.is_empty() && stderr.contains(cause), "{arguments}: {stderr}");
    }
}

fn numbers(list: &Value) -> Vec<f64> {
    list.as_array().unwrap().iter().map(|value| value.as_f64().unwrap()).collect()
}

/// The numbers of CSV output, after its header and its first `skipped` columns.
fn matrix(csv: &str, skipped: usize) -> Array2<f64> {
    let cells = csv.lines().skip(1).flat_map(|line| line.split(',').skip(skipped));
    let (values, rows): (Vec<f64>, _) =
        (cells.map(|cell| cell.parse().unwrap()).collect(), csv.lines().count() - 1);
    Array2::from_shape_vec((rows, values.len() / rows), values).unwrap()
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in {text}");
}
