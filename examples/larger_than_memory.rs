//! Fits PCA and logistic regression to rows that are never held in memory, and compares each pass with its limits.

#[path = "../src/bin/eigenfit/bench/cases.rs"]
#[allow(dead_code, reason = "only the passes are timed here")]
mod cases;

use std::hint::black_box;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use clap::Parser;
use eigenfit::backend::RowData;
use eigenfit::prelude::*;
use eigenfit::source::{Generated, RowFile, RowSource, Streamed};
use eigenfit::synthetic::Synthetic;
use eigenfit::{Result, View};
use rayon::prelude::*;

/// Fits PCA and logistic regression to a generated source, or to a file
#[derive(Parser)]
struct Arguments {
    /// A .npy file, a Parquet file or a folder of them, in place of generated rows
    #[arg(requires = "target")]
    file: Option<PathBuf>,
    /// The file's column of two classes
    #[arg(long)]
    target: Option<String>,
    /// Generated rows; with 128 columns the default is just over 2^32 elements
    #[arg(long, default_value_t = 33_600_000)]
    rows: usize,
}

static PEAK_KIB: AtomicU64 = AtomicU64::new(0);

/// Linux only. The pages of a mapped file are not counted, since the system drops them at will.
fn watch_anonymous_memory() {
    while let Ok(status) = std::fs::read_to_string("/proc/self/status") {
        let line = status.lines().find(|line| line.starts_with("RssAnon"));
        PEAK_KIB.fetch_max(
            line.and_then(|line| line.split_whitespace().nth(1)?.parse().ok()).unwrap_or(0),
            Ordering::Relaxed,
        );
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn timed<R>(work: impl FnOnce() -> Result<R>) -> Result<(R, f64)> {
    let start = Instant::now();
    Ok((work()?, start.elapsed().as_secs_f64()))
}

/// Reads every part and touches each cache line of it.
fn only_read(source: &impl RowSource) -> Result<()> {
    let touch = |x: View<'_>| match x {
        View::F32(x) if x.strides()[1] == 1 => x.slice(ndarray::s![.., ..;16]).sum().into(),
        View::F64(x) if x.strides()[1] == 1 => x.slice(ndarray::s![.., ..;8]).sum(),
        _ => 0.0,
    };
    (0..source.parts().len())
        .into_par_iter()
        .try_for_each(|part| source.read(part, &mut |block| Ok(_ = black_box(touch(block.x)))))
}

fn measure(source: impl RowSource, labels: RowData<'_>) -> Result<()> {
    let (device, x) = (Device::cpu(), Streamed::new(source).single());
    let (rows, columns) = x.size();
    let width = if x.source().precision() == eigenfit::Precision::Single { 4.0 } else { 8.0 };
    let gigabytes = width * rows as f64 * columns as f64 / 1e9;
    println!(
        "{rows} x {columns}: {:.3} x 2^32 elements, {gigabytes:.1} GB",
        (rows * columns) as f64 / 2f64.powi(32)
    );

    let (pca, seconds) = timed(|| Pca::new(columns.min(10)).fit(&device, &x))?;
    println!("PCA: {seconds:.2} s, {}; largest variance {:.5}", pca.report(), pca.explained_variance()[0]);
    let passes = device.prepare(&x, labels)?;
    let (model, seconds) =
        timed(|| Classifier::from(LogisticRegression::new()).fit_passes(&passes, vec![0, 1]))?;
    println!("logistic regression: {seconds:.2} s, {}; {}", model.report(), model.convergence().stop);
    println!("peak anonymous memory: {} MiB", PEAK_KIB.load(Ordering::Relaxed) >> 10);

    let read_rate = gigabytes / timed(|| only_read(x.source()))?.1;
    println!(
        "\n{:<20}{:>10}{:>10}{:>10}{:>21}",
        "GB/s", "streamed", "reading", "in memory", "share of the slower"
    );
    let held = cases::Problem::new((128_000_000 / columns).max(100), columns, 2);
    let in_memory = device.prepare(&held.x, held.rows())?;
    for case in cases::tall(columns, 2)
        .iter()
        .filter(|case| ["moments", "scatter", "gradient, 1 model"].contains(&case.name))
    {
        let rate = gigabytes / timed(|| (case.run)(&passes, 2))?.1;
        let own_rate = 4e-9 * held.x.len() as f64 / timed(|| (case.run)(&in_memory, 2))?.1;
        println!(
            "{:<20}{rate:>10.1}{read_rate:>10.1}{own_rate:>10.1}{:>20.0}%",
            case.name,
            100.0 * rate / read_rate.min(own_rate)
        );
    }
    Ok(())
}

fn run(Arguments { file, target, rows }: Arguments) -> Result<()> {
    let Some((path, target)) = file.zip(target) else {
        return measure(Generated::new(Synthetic::new(rows, 128)), RowData::default());
    };
    let file = RowFile::open(path)?.without(&[&target])?;
    let (classes, codes) = file.labels(&target)?;
    measure(file, RowData::labelled(&codes, classes.len()))
}

fn main() {
    std::thread::spawn(watch_anonymous_memory);
    if let Err(error) = run(Arguments::parse()) {
        eprintln!("error: {error}");
        std::process::exit(1);
    }
}
