//! The benchmark: checks every pass and fit, then times it, on the CPU and on the GPU.

mod cases;

use std::io::Write;
use std::time::Instant;

use cases::{Case, Problem};
use eigenfit::backend::{Reference, SimdLevel};
use eigenfit::{Device, Tiles};
use serde_json::json;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The largest difference between devices, as a share of the largest figure of a result.
const AGREEMENT: f64 = 1e-3;
const MOST_ELEMENTS: u64 = 1 << 36;

#[derive(clap::Args, Clone, Debug)]
pub struct Options {
    /// Rows of the tall matrix [default: 1000000, or 20000 on a software adapter]
    #[arg(long, value_parser = clap::value_parser!(u64).range(100..))]
    rows: Option<u64>,
    /// Columns of the tall matrix
    #[arg(long, default_value_t = 128, value_parser = clap::value_parser!(u64).range(1..=4096))]
    columns: u64,
    /// Rows of the wide matrix [default: 10000, or 500 on a software adapter]
    #[arg(long, value_parser = clap::value_parser!(u64).range(100..))]
    wide_rows: Option<u64>,
    /// Columns of the wide matrix
    #[arg(long, default_value_t = 4096, value_parser = clap::value_parser!(u64).range(1..))]
    wide_columns: u64,
    /// Timed runs of each line; the fastest is shown
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..))]
    repeats: u64,
    /// Time one device only [default: both]
    #[arg(long, value_parser = ["cpu", "gpu"])]
    device: Option<String>,
    /// Also time the passes under each setting of the GPU's tile sizes
    #[arg(long)]
    sweep: bool,
    /// Time only the lines whose name contains this
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    only: String,
    /// Print one JSON object per measurement instead of the table
    #[arg(long)]
    json: bool,
}

/// Takes both forms of the output, and writes the one that was asked for.
struct Output<'a> {
    out: &'a mut dyn Write,
    json: bool,
}

impl Output<'_> {
    fn write_fmt(&mut self, text: std::fmt::Arguments<'_>) -> std::io::Result<()> {
        if self.json { Ok(()) } else { self.out.write_fmt(text) }
    }

    fn record(&mut self, device: &Device, mut line: serde_json::Value) -> std::io::Result<()> {
        line["device"] = device.name().into();
        if self.json { writeln!(self.out, "{line}") } else { Ok(()) }
    }
}

/// Writes the table to `out`.
pub fn run(options: &Options, out: &mut dyn Write) -> Outcome {
    let out = &mut Output { out, json: options.json };
    if options.device.as_deref() != Some("gpu") {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        writeln!(out, "CPU: {threads} cores, {}", SimdLevel::best().name())?;
        options.section(&Device::cpu(), out)?;
    }
    match (options.device.as_deref(), Device::gpu()) {
        (Some("cpu"), _) => Ok(()),
        (None, Err(why)) => Ok(writeln!(out, "{why}")?),
        (_, gpu) => {
            let gpu = gpu?;
            let adapter = gpu.adapter().ok_or("the GPU has no adapter")?;
            writeln!(out, "GPU: {adapter}")?;
            if adapter.is_software() {
                writeln!(out, "This adapter runs on the CPU. Its times say nothing about a GPU.")?;
            }
            let copy = gpu.copy_bandwidth(if adapter.is_software() { 64 << 20 } else { 256 << 20 })? / 1e9;
            writeln!(out, "copy bandwidth: {copy:.1} GB/s")?;
            out.record(&gpu, json!({"name": "copy", "gb_per_second": copy}))?;
            options.section(&gpu, out)
        }
    }
}

/// The error of `found`, which is NaN if either holds NaN.
fn disagreement(found: &[f64], expected: &[f64]) -> f64 {
    let largest = |values: &mut dyn Iterator<Item = f64>| {
        values.map(f64::abs).max_by(f64::total_cmp).unwrap_or(f64::NAN)
    };
    largest(&mut found.iter().zip(expected).map(|(a, b)| a - b)) / largest(&mut expected.iter().copied())
}

fn agree(case: &Case, found: &[f64], expected: &[f64], with: &str) -> Outcome<f64> {
    let error = disagreement(found, expected);
    if error <= AGREEMENT {
        Ok(error)
    } else {
        Err(format!("{} differs from {with} by {error:e}", case.name).into())
    }
}

impl Options {
    fn fastest<R>(&self, mut work: impl FnMut() -> eigenfit::Result<R>) -> Outcome<f64> {
        let mut best = f64::INFINITY;
        for _ in 0..self.repeats {
            let start = Instant::now();
            work()?;
            best = best.min(start.elapsed().as_secs_f64());
        }
        Ok(best)
    }

    fn section(&self, device: &Device, out: &mut Output<'_>) -> Outcome {
        let software = device.adapter().is_some_and(|adapter| adapter.is_software());
        let tall = (self.rows.unwrap_or(if software { 20_000 } else { 1_000_000 }), self.columns);
        let wide = (self.wide_rows.unwrap_or(if software { 500 } else { 10_000 }), self.wide_columns);
        for ((rows, columns), mut cases) in
            [(tall, cases::tall(self.columns as usize)), (wide, cases::wide())]
        {
            cases.retain(|case| case.name.contains(&self.only));
            if cases.is_empty() {
                continue;
            }
            if rows.saturating_mul(columns) > MOST_ELEMENTS {
                return Err(
                    format!("{rows} x {columns} is more than the limit of {MOST_ELEMENTS} elements").into()
                );
            }
            Vec::<f32>::new()
                .try_reserve_exact((rows * columns) as usize)
                .map_err(|_| format!("{rows} x {columns} does not fit in memory"))?;
            let problem = Problem::new(rows as usize, columns as usize);
            let title = format!("{rows} x {columns} f32");
            writeln!(
                out,
                "\n{title:<26}{:>10}{:>8}{:>9}{:>9}{:>11}{:>8}",
                "seconds", "passes", "GB/s", "GFLOP/s", "from host", "error"
            )?;
            self.table(device, &problem, &cases, out)?;
            if self.sweep && device.adapter().is_some() && !cases[0].is_fit {
                self.sweep(device, &problem, &cases, out)?;
            }
        }
        Ok(writeln!(out)?)
    }

    fn table(&self, device: &Device, problem: &Problem, cases: &[Case], out: &mut Output<'_>) -> Outcome {
        let (elements, on_gpu) = (problem.x.len() as f64, device.adapter().is_some());
        if on_gpu {
            let seconds = self.fastest(|| device.upload(&problem.x))?;
            writeln!(out, "{:<26}{seconds:>10.4}{:>8}{:>9.1}", "upload", 1, 4.0 * elements / seconds / 1e9)?;
            out.record(device, json!({"name": "upload", "seconds": seconds}))?;
        }
        // The reference is too slow for all rows, so it checks a small matrix, and the CPU checks the GPU on all.
        let small = Problem::new((250_000 / problem.x.ncols()).clamp(200, 2000), problem.x.ncols());
        let resident = device.upload(&problem.x)?;
        let passes = device.prepare(&resident, problem.rows())?;
        for case in cases {
            let expected = (case.run)(&Device::cpu().attach(Reference::new(small.x.view(), small.rows())))?;
            let mut error = agree(
                case,
                &(case.run)(&device.prepare(&small.x, small.rows())?)?,
                &expected,
                "the reference",
            )?;
            let before = passes.report().passes;
            let found = (case.run)(&passes)?;
            let count = passes.report().passes - before;
            if on_gpu {
                error = error.max(agree(
                    case,
                    &found,
                    &(case.run)(&Device::cpu().prepare(&problem.x, problem.rows())?)?,
                    "the CPU",
                )?);
            }
            let seconds = self.fastest(|| (case.run)(&passes))?;
            let from_host = match on_gpu {
                true => self.fastest(|| (case.run)(&device.prepare(&problem.x, problem.rows())?))?,
                false => seconds,
            };
            let rate = count as f64 * elements / seconds / 1e9;
            let (bytes, operations) = (4.0 * rate, case.operations * rate);
            writeln!(
                out,
                "{:<26}{seconds:>10.4}{count:>8}{bytes:>9.1}{operations:>9.1}{from_host:>11.4}{error:>8.0e}",
                case.name
            )?;
            let line = json!({
                "name": case.name, "seconds": seconds, "from_host": from_host, "passes": count,
                "gb_per_second": bytes, "gflop_per_second": operations, "error": error, "figures": found,
            });
            out.record(device, line)?;
        }
        Ok(())
    }

    fn sweep(&self, device: &Device, problem: &Problem, cases: &[Case], out: &mut Output<'_>) -> Outcome {
        let cases: Vec<&Case> = cases.iter().filter(|case| !case.is_fit).collect();
        let titles: String = cases.iter().map(|case| format!("  {}", case.name)).collect();
        writeln!(out, "\nmilliseconds by tile size\nthreads edge subgroups{titles}")?;
        let on_cpu = Device::cpu().prepare(&problem.x, problem.rows())?;
        let expected = cases.iter().map(|case| (case.run)(&on_cpu)).collect::<Result<Vec<_>, _>>()?;
        for tiles in Tiles::sweep() {
            let passes = device.clone().with_tiles(tiles).prepare(&problem.x, problem.rows())?;
            write!(out, "{:>7}{:>5}{:>10}", tiles.threads, tiles.edge, tiles.subgroups)?;
            for (case, expected) in cases.iter().zip(&expected) {
                agree(case, &(case.run)(&passes)?, expected, "the CPU")?;
                write!(out, "{:>1$.2}", 1e3 * self.fastest(|| (case.run)(&passes))?, case.name.len() + 2)?;
            }
            writeln!(out)?;
        }
        Ok(())
    }
}
