//! Criterion benches of every pass and fit, on the device that the examples would take.

#[path = "../src/bin/eigenfit/bench/cases.rs"]
mod cases;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use eigenfit::Device;

fn engine(criterion: &mut Criterion) {
    let device = Device::prefer_gpu();
    for (rows, columns, cases) in [(200_000, 128, cases::tall(128, 2)), (4000, 2048, cases::wide())] {
        let problem = cases::Problem::new(rows, columns, 2);
        let passes = device.prepare(&problem.x, problem.rows()).unwrap();
        let mut group = criterion.benchmark_group(format!("{rows}x{columns}"));
        for case in cases {
            // A pass is measured in operations; a fit, whose passes vary, in elements of X.
            let each = if case.is_fit { 1.0 } else { case.operations };
            group.sample_size(10).throughput(Throughput::Elements((each * problem.x.len() as f64) as u64));
            group.bench_function(case.name, |bencher| bencher.iter(|| (case.run)(&passes, 2).unwrap()));
        }
    }
}

criterion_group!(benches, engine);
criterion_main!(benches);
