//! Messages and progress, on standard error.

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::time::Duration;

use eigenfit::Device;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// `text` with the characters that would drive a terminal, or reorder a line, spelled out.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// Writes one line. A closed standard error is no reason to stop.
pub fn tell(kind: &str, message: &str) {
    _ = writeln!(io::stderr(), "{kind}: {}", printable(message));
}

/// `1 row`, `2 rows`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The first few of `names`, quoted.
pub fn listed(names: impl IntoIterator<Item = impl ToString>) -> String {
    const SHOWN: usize = 10;
    let mut names = names.into_iter();
    let shown: Vec<String> =
        names.by_ref().take(SHOWN).map(|name| format!("\"{}\"", name.to_string())).collect();
    match names.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// A line that shows the work in hand, only on a terminal.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn start() -> Self {
        let bar = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        let progress = Self(bar);
        progress.stage("Reading");
        progress
    }

    fn show(&self, name: &'static str, template: &str) {
        self.0.set_style(ProgressStyle::with_template(template).expect("the templates are valid"));
        self.0.set_prefix(name);
        self.0.set_message("");
    }

    /// Work of unknown length.
    pub fn stage(&self, name: &'static str) {
        self.show(name, "{spinner} {prefix} {elapsed} {msg}");
    }

    /// Work on this many rows, which [`Progress::reach`] counts.
    pub fn rows(&self, name: &'static str, rows: usize) {
        self.0.set_length(rows as u64);
        self.show(name, "{prefix} {wide_bar} {human_pos}/{human_len} rows, {eta} left");
    }

    pub fn reach(&self, row: usize) {
        self.0.set_position(row as u64);
    }

    /// `device`, showing its passes here.
    pub fn watch(&self, device: Device) -> Device {
        if self.0.is_hidden() {
            return device;
        }
        let bar = self.0.clone();
        device.with_progress(move |progress| {
            bar.set_message(format!("pass {}: {}", progress.passes + 1, progress.pass));
            ControlFlow::Continue(())
        })
    }

    /// Frees the terminal for results.
    pub fn finish(&self) {
        self.0.finish_and_clear();
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.finish();
    }
}
