//! The benchmark: checks every pass and fit, then times it, on the CPU and on the GPU.

mod cases;

use std::io::Write;
use std::ops::ControlFlow;
use std::time::Instant;

use cases::{Case, Problem};
use eigenfit::backend::{Reference, SimdLevel};
use eigenfit::{Device, MatrixUnits, Tiles};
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
    /// Classes of the tall matrix
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u32).range(2..=10_000))]
    classes: u32,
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
    /// Also time the passes under each setting of the GPU's tiles and matrix units
    #[arg(long)]
    sweep: bool,
    /// Time only the lines whose name contains this; may be repeated
    #[arg(long, value_name = "TEXT")]
    only: Vec<String>,
    /// Do not check the GPU's results on all rows against the CPU's, which can take far longer
    #[arg(long)]
    skip_cpu: bool,
    /// Also list each fit's passes with the times at which they start
    #[arg(long)]
    steps: bool,
    /// Write the last matrix and then its labels to this file, as raw f32 and u32
    #[arg(long, value_name = "FILE")]
    save: Option<std::path::PathBuf>,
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
    let started = Instant::now();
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
            // A tiny matrix shows what every pass costs, and its first pass what a process pays once.
            let (tiny, case) = (Problem::new(100, 16, 2), cases::tall(16, 2).remove(0));
            let passes = gpu.prepare(&tiny.x, tiny.rows())?;
            (case.run)(&passes, 2)?;
            let start_up = started.elapsed().as_secs_f64();
            let trip = options.fastest(|| (0..20).try_for_each(|_| (case.run)(&passes, 2).map(drop)))? / 20.0;
            let copy = gpu.copy_bandwidth(if adapter.is_software() { 64 << 20 } else { 1 << 30 })? / 1e9;
            writeln!(
                out,
                "start-up: {start_up:.2} s, round trip: {:.0} µs, copy bandwidth: {copy:.1} GB/s",
                1e6 * trip
            )?;
            out.record(
                &gpu,
                json!({"name": "rates", "start_up": start_up, "round_trip": trip, "gb_per_second": copy}),
            )?;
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
            [(tall, cases::tall(self.columns as usize, self.classes)), (wide, cases::wide())]
        {
            cases
                .retain(|case| self.only.is_empty() || self.only.iter().any(|text| case.name.contains(text)));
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
            let problem = Problem::new(rows as usize, columns as usize, self.classes);
            if let Some(path) = &self.save {
                let mut file = std::fs::File::create(path)?;
                file.write_all(bytemuck::cast_slice(problem.x.as_slice().unwrap_or_default()))?;
                file.write_all(bytemuck::cast_slice(&problem.labels))?;
            }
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
        let (columns, classes) = (problem.x.ncols(), problem.classes);
        let small = Problem::new((250_000 / columns).clamp(200, 2000), columns, classes.min(3));
        let resident = device.upload(&problem.x)?;
        let passes = device.prepare(&resident, problem.rows())?;
        for case in cases {
            let on = |device: &Device, problem: &Problem| {
                (case.run)(&device.prepare(&problem.x, problem.rows())?, problem.classes)
            };
            let reference = Device::cpu().attach(Reference::new(small.x.view(), small.rows()));
            let mut error =
                agree(case, &on(device, &small)?, &(case.run)(&reference, small.classes)?, "the reference")?;
            let before = passes.report().passes;
            let found = (case.run)(&passes, classes)?;
            let (count, mut on_cpu) = (passes.report().passes - before, None);
            if on_gpu && !self.skip_cpu {
                let (start, expected) = (Instant::now(), on(&Device::cpu(), problem)?);
                on_cpu = Some(start.elapsed().as_secs_f64());
                error = error.max(agree(case, &found, &expected, "the CPU")?);
            }
            // A fit brings its own labels and folds to the resident rows, as a user's does.
            let seconds = match case.is_fit {
                true => self.fastest(|| (case.run)(&device.prepare(&resident, problem.rows())?, classes))?,
                false => self.fastest(|| (case.run)(&passes, classes))?,
            };
            let from_host = if on_gpu { self.fastest(|| on(device, problem))? } else { seconds };
            let rate = count as f64 * elements / seconds / 1e9;
            let (bytes, operations) = (4.0 * rate, case.operations * rate);
            writeln!(
                out,
                "{:<26}{seconds:>10.4}{count:>8}{bytes:>9.1}{operations:>9.1}{from_host:>11.4}{error:>8.0e}",
                case.name
            )?;
            let line = json!({
                "name": case.name, "seconds": seconds, "from_host": from_host, "on_cpu": on_cpu, "passes": count,
                "gb_per_second": bytes, "gflop_per_second": operations, "error": error, "figures": found,
            });
            out.record(device, line)?;
            if self.steps && case.is_fit {
                let ((sender, steps), start) = (std::sync::mpsc::channel(), Instant::now());
                let watched = device.clone().with_progress(move |progress| {
                    _ = sender.send(format!("{} {:.2}", progress.pass, 1e3 * start.elapsed().as_secs_f64()));
                    ControlFlow::Continue(())
                });
                (case.run)(&watched.prepare(&resident, problem.rows())?, classes)?;
                let (end, steps) =
                    (1e3 * start.elapsed().as_secs_f64(), Vec::from_iter(steps.try_iter()).join(", "));
                writeln!(out, "  milliseconds: {steps}, end {end:.2}")?;
                out.record(
                    device,
                    json!({"name": format!("steps of {}", case.name), "steps": steps, "end": end}),
                )?;
            }
        }
        Ok(())
    }

    fn sweep(&self, device: &Device, problem: &Problem, cases: &[Case], out: &mut Output<'_>) -> Outcome {
        let cases: Vec<&Case> = cases.iter().filter(|case| !case.is_fit).collect();
        let titles: String = cases.iter().map(|case| format!("  {}", case.name)).collect();
        writeln!(out, "\n{:<37}{titles}", "milliseconds by setting")?;
        let plain = |tiles: Tiles| {
            (tiles.to_string(), device.clone().with_tiles(tiles).with_matrix_units(MatrixUnits::Off))
        };
        let has_units = device.adapter().is_some_and(|adapter| adapter.has_matrix_units);
        let on_units =
            has_units.then(|| ("matrix units".into(), device.clone().with_matrix_units(MatrixUnits::On)));
        let (resident, mut first) = (device.upload(&problem.x)?, Vec::new());
        for (setting, device) in Tiles::sweep().into_iter().map(plain).chain(on_units) {
            let passes = device.prepare(&resident, problem.rows())?;
            write!(out, "{setting:<37}")?;
            for (index, case) in cases.iter().enumerate() {
                let found = (case.run)(&passes, problem.classes)?;
                first.extend((index == first.len()).then(|| found.clone()));
                agree(case, &found, &first[index], "the first setting")?;
                let seconds = self.fastest(|| (case.run)(&passes, problem.classes))?;
                write!(out, "{:>1$.2}", 1e3 * seconds, case.name.len() + 2)?;
                out.record(
                    &device,
                    json!({"name": format!("{} with {setting}", case.name), "seconds": seconds}),
                )?;
            }
            writeln!(out)?;
        }
        Ok(())
    }
}
