//! Lost devices, exhausted memory, missing drivers, forks and threads: the right answer or a clear error.

use std::process::Command;

use eigenfit::{Error, Fault, Work};

use super::*;
use crate::common::gpu;

#[track_caller]
fn gpu_error<T>(result: eigenfit::Result<T>) -> String {
    match result.map(drop) {
        Err(Error::Gpu(message)) => message,
        other => panic!("expected a GPU error, found {other:?}"),
    }
}

#[test]
fn a_lost_device_is_an_error_or_a_reported_move() {
    let Some((owner, device)) = own_device() else { return };
    let (problem, request) = (Problem::new(100, 5), Request::from(Pass::Scatter(weightings())));
    let reference = Reference::new(problem.x.view(), problem.rows());
    let [strict, lenient] = [device.clone(), device.clone().with_cpu_fallback()]
        .map(|d| d.prepare(&problem.x, problem.rows()).unwrap());
    assert_agrees(&strict, &reference, &request);
    assert_agrees(&lenient, &reference, &request);
    assert_eq!(lenient.report().moved_to_cpu, None);

    owner.destroy();
    for pass in every_pass(5, 100.0) {
        assert!(gpu_error(strict.run(&pass.clone().into())).contains("lost"));
        assert_agrees(&lenient, &reference, &pass.into());
    }
    let report = lenient.report();
    assert!(report.device == "cpu" && report.moved_to_cpu.unwrap().contains("lost"));
    gpu_error(device.upload(&problem.x));
    let lenient = device.with_cpu_fallback();
    problem.check(&lenient, &lenient.upload(&problem.x).unwrap());
}

#[test]
fn a_failed_allocation_streams_or_is_an_error_or_a_reported_move() {
    let Some(device) = gpu() else { return };
    let (problem, request) = (Problem::new(20_000, 12), Request::from(Pass::Scatter(weightings())));
    let reference = Reference::new(problem.x.view(), problem.rows());
    let mut outcomes = Vec::new();
    for bytes in [0, 200_000, 900_000, 2_000_000] {
        let device = gpu().unwrap().with_buffer_limit(30_000).with_fault(Fault::Capacity(bytes));
        let passes = device.clone().with_cpu_fallback().prepare(&problem.x, problem.rows()).unwrap();
        (0..2).for_each(|_| assert_agrees(&passes, &reference, &request));
        outcomes.push((passes.report().moved_to_cpu.is_some(), device.counters().uploads));
    }
    assert_eq!(outcomes, [(true, 0), (true, 0), (false, 2), (false, 1)]);
    // X fits, and its weights and classes do not.
    let narrow = Problem::new(40_000, 4);
    let tight = gpu().unwrap().with_buffer_limit(30_000).with_fault(Fault::Capacity(1_100_000));
    let passes = tight.prepare(&narrow.x, narrow.rows()).unwrap();
    (0..2).for_each(|_| assert_agrees(&passes, &Reference::new(narrow.x.view(), narrow.rows()), &request));
    assert_eq!(tight.counters().uploads, 2);
    let failing = device.clone().with_fault(Fault::Capacity(0)).prepare(&problem.x, problem.rows()).unwrap();
    assert!(gpu_error(failing.run(&request)).contains("Out of Memory"));

    let wide = Problem::new(3, 600);
    let passes = device.with_memory_budget(1 << 20).prepare(&wide.x, wide.rows()).unwrap();
    assert!(gpu_error(passes.run(&request)).contains("the memory budget is 1048576"));
    assert_eq!(passes.moments(weightings(), false).unwrap().len(), 2, "the call can go on");
}

#[test]
fn a_submission_that_the_driver_skips_is_an_error_or_a_reported_move() {
    let Some(device) = gpu() else { return };
    let (problem, pass) = (Problem::new(300, 7), |seed| Pass::Gradient(batch(Loss::Logistic, 1, 7, seed)));
    // Passes of one shape, so that a stale result would look like a new one.
    let run = |device: &Device| {
        let passes = device.clone().with_buffer_limit(4096).prepare(&problem.x, problem.rows())?;
        let replies = [100.0, 100.5, 99.5].map(|seed| passes.run(&pass(seed).into()));
        Ok((replies.into_iter().collect::<eigenfit::Result<Vec<_>>>()?, passes.report().moved_to_cpu))
    };
    let (expected, _) = run(&device).unwrap();
    for number in 1..=device.counters().submissions {
        for fault in [Fault::SkippedSubmission(number), Fault::SkippedParameters(number)] {
            let faulty = || gpu().unwrap().with_fault(fault);
            assert!(gpu_error(run(&faulty())).contains("left out"), "{fault:?}");
            let (found, moved) = run(&faulty().with_cpu_fallback()).unwrap();
            assert!(moved.is_some());
            found
                .into_iter()
                .zip(expected.clone())
                .for_each(|(found, expected)| assert_same(found, expected));
        }
    }
}

#[test]
fn subgroups_that_are_not_as_stated_give_way_to_the_portable_kernel() {
    let Some(device) = gpu() else { return };
    in_new_process("failures::subgroups_that_are_not_as_stated_give_way_to_the_portable_kernel", &[], || {
        let (device, problem) = (device.with_fault(Fault::SmallSubgroups), Problem::new(40, 2000));
        let (passes, reference) = (
            device.prepare(&problem.x, problem.rows()).unwrap(),
            Reference::new(problem.x.view(), problem.rows()),
        );
        (0..2).for_each(|_| {
            assert_agrees(&passes, &reference, &Pass::Gradient(batch(Loss::Logistic, 1, 2000, 100.0)).into())
        });
        let ran = device.counters().dispatches;
        assert!(
            ran["gradient"] == 2 && ran.get("gradient_subgroup").is_none_or(|&count| count == 1),
            "{ran:?}"
        );
    });
}

#[test]
fn values_that_f32_cannot_hold_are_named() {
    let Some(device) = gpu() else { return };
    let mut x = noise(100, 3, 1);
    let scatter =
        |device: &Device, x: &Array2<f64>| device.prepare(x, RowData::default())?.scatter(weightings());
    for value in [1e25, 1e60] {
        x[[40, 2]] = value;
        assert_eq!(scatter(&device, &x), Err(Error::Overflow { column: 2 }));
        assert_eq!(scatter(&device.clone().with_cpu_fallback(), &x), scatter(&Device::cpu(), &x));
    }
    x[[70, 1]] = f64::NAN;
    assert_eq!(scatter(&device, &x), Err(Error::NonFinite { row: 70, column: 1 }));
}

#[test]
fn many_threads_share_a_device_a_matrix_and_a_call() {
    let Some(device) = gpu() else { return };
    let (problem, device) = (Problem::new(300, 9), device.with_buffer_limit(8192));
    let run = |passes: &Passes<'_>| -> Vec<Reply> {
        every_pass(9, 100.0)[..5].iter().map(|pass| passes.run(&pass.clone().into()).unwrap()).collect()
    };
    let device = device.with_threads(6);
    let resident = device.upload(&problem.x).unwrap();
    let own = || run(&device.prepare(&problem.x, problem.rows()).unwrap());
    let on_resident = || run(&device.prepare(&resident, problem.rows()).unwrap());
    let (expected, shared) = ([own(), on_resident()], device.prepare(&problem.x, problem.rows()).unwrap());
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| assert_eq!(run(&shared), expected[0]));
            scope.spawn(|| assert_eq!(own(), expected[0]));
            scope.spawn(|| assert_eq!(on_resident(), expected[1]));
        }
    });
}

#[test]
fn many_threads_fit_on_one_device_at_once() {
    let Some(device) = gpu() else { return };
    let Problem { x, labels, .. } = Problem::new(500, 6);
    let fit = || {
        let model = eigenfit::LogisticRegression::new().fit(&device, &x, &labels).unwrap();
        (model, eigenfit::Pca::new(2).fit(&device, &x).unwrap())
    };
    let expected = fit();
    std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(|| assert_eq!(fit(), expected)))));
}

/// Runs `check` in a new process with these variables set; `test` is the calling test's name.
pub fn in_new_process(test: &str, variables: &[(&str, &str)], check: impl FnOnce()) {
    let case = format!("{test} {variables:?}");
    if let Ok(wanted) = std::env::var("EIGENFIT_TEST_CASE") {
        return if wanted == case {
            check()
        };
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", &format!("gpu::{test}")]).env("EIGENFIT_TEST_CASE", case);
    let output = command
        .env_remove("EIGENFIT_DEVICE")
        .env_remove("EIGENFIT_MATRIX_UNITS")
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && text.contains("1 passed"), "{text}");
}

/// Where `auto` runs a modest matrix when told that the work is immense.
fn auto_report<T: Real>() -> eigenfit::Result<Report> {
    report_on::<T>(&Device::auto())
}

fn report_on<T: Real>(device: &Device) -> eigenfit::Result<Report> {
    let x = noise(20_000, 4, 1).mapv(T::of);
    let passes = x.passes(device, RowData::default(), Work { passes: 1.0, products: 1e15 })?;
    passes.scatter(weightings())?;
    Ok(passes.report())
}

#[test]
fn the_variable_overrides_auto() {
    let Some(gpu) = gpu() else { return };
    let with = |value, check: &dyn Fn()| {
        in_new_process("failures::the_variable_overrides_auto", &[("EIGENFIT_DEVICE", value)], check)
    };
    with("gpu", &|| {
        assert_eq!(
            [auto_report::<f64>().unwrap().device, Device::prefer_gpu().name()],
            [gpu.name(), gpu.name()]
        )
    });
    with("cpu", &|| {
        assert_eq!([auto_report::<f32>().unwrap().device, Device::prefer_gpu().name()], ["cpu"; 2])
    });
    with("cuda", &|| {
        assert!(auto_report::<f32>().unwrap_err().to_string().starts_with("EIGENFIT_DEVICE = \"cuda\""))
    });
    with("", &|| {
        assert_eq!(auto_report::<f64>().unwrap().device, "cpu");
        if gpu.adapter().unwrap().is_software() {
            assert_eq!([auto_report::<f32>().unwrap().device, Device::prefer_gpu().name()], ["cpu"; 2]);
        }
    });
    assert!(matches!(Device::named("cuda"), Err(Error::Parameter { .. })));
}

#[test]
fn no_adapter_is_an_error_or_a_reported_move() {
    // This build has no OpenGL backend.
    in_new_process("failures::no_adapter_is_an_error_or_a_reported_move", &[("WGPU_BACKEND", "gl")], || {
        assert!(gpu_error(Device::gpu()).contains("mesa-vulkan-drivers"));
        assert_eq!((Device::adapters(), Device::prefer_gpu().name()), (vec![], "cpu".into()));
        let report = report_on::<f32>(&Device::auto().with_fault(Fault::PosesAsCard)).unwrap();
        assert!(report.device == "cpu" && report.moved_to_cpu.unwrap().contains("no adapter"));
    });
}

#[test]
#[cfg(target_os = "linux")]
fn a_forked_child_does_not_wait_for_its_parents_gpu() {
    let Some(device) = gpu() else { return };
    in_new_process("failures::a_forked_child_does_not_wait_for_its_parents_gpu", &[], || {
        let problem = Problem::new(10, 2);
        let scatter = || device.prepare(&problem.x, problem.rows())?.scatter(weightings());
        let expected = scatter().unwrap();
        // SAFETY: no other test runs in this process, and the child leaves through `_exit`.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let refused =
                |error: Option<Error>| error.is_some_and(|error| error.to_string().contains("forked"));
            let on_cpu = auto_report::<f32>().is_ok_and(|report| report.device == "cpu");
            // SAFETY: as above.
            unsafe {
                libc::_exit(i32::from(!(on_cpu && refused(scatter().err()) && refused(Device::gpu().err()))))
            };
        }
        let mut status = -1;
        // SAFETY: `status` outlives the call.
        unsafe { libc::waitpid(child, &mut status, 0) };
        assert_eq!((status, scatter().unwrap()), (0, expected));
    });
}
