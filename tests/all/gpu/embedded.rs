//! Rows that are already in a buffer, and results that stay in one.

use eigenfit::prelude::*;
use eigenfit::synthetic::Synthetic;
use eigenfit::{BufferMatrix, Error};
use ndarray::s;
use wgpu::BufferUsages;
use wgpu::util::DeviceExt;

use super::*;

/// The rows three values apart, after five that belong to something else.
fn in_buffer(owner: &wgpu::Device, x: &Array2<f32>) -> (wgpu::Buffer, BufferMatrix) {
    let mut values = vec![f32::NAN; 5];
    x.rows().into_iter().for_each(|row| values.extend(row.iter().chain(&[f32::NAN; 3])));
    let (contents, usage) = (bytemuck::cast_slice(&values), BufferUsages::STORAGE | BufferUsages::COPY_SRC);
    let buffer = owner.create_buffer_init(&wgpu::util::BufferInitDescriptor { label: None, contents, usage });
    let matrix = BufferMatrix::new(&buffer, x.nrows(), x.ncols()).offset(20).pitch(4 * (x.ncols() + 3));
    (buffer, matrix)
}

/// What `write` leaves in such a buffer. It must not touch the gaps.
fn written(
    owner: &wgpu::Device,
    shape: (usize, usize),
    write: impl Fn(&BufferMatrix) -> eigenfit::Result<()>,
) -> Array2<f32> {
    let (buffer, matrix) = in_buffer(owner, &Array2::zeros(shape));
    write(&matrix).unwrap();
    let (sender, receiver) = std::sync::mpsc::channel();
    wgpu::util::DownloadBuffer::read_buffer(owner, &owner.queue(), &buffer.slice(..), move |bytes| {
        sender.send(bytemuck::pod_collect_to_vec::<u8, f32>(&bytes.unwrap())).unwrap()
    });
    owner.poll(wgpu::PollType::wait_indefinitely()).unwrap();
    let all = Array2::from_shape_vec((shape.0, shape.1 + 3), receiver.recv().unwrap().split_off(5)).unwrap();
    assert!(all.slice(s![.., shape.1..]).iter().all(|v| v.is_nan()));
    all.slice_move(s![.., ..shape.1])
}

#[test]
fn every_pass_reads_a_buffer_of_any_pitch() {
    let Some((owner, device)) = own_device() else { return };
    for (rows, columns) in [(20, 1), (301, 13), (97, 70)] {
        let problem = Problem::new(rows, columns);
        let x = in_buffer(&owner, &problem.x).1;
        problem.check(&device, &x);
        problem.check(&device.clone().with_buffer_limit(4096), &x);
    }
    let large = Problem::new(30_000, 12);
    large.check(&device.clone().with_memory_budget(1 << 20), &in_buffer(&owner, &large.x).1);
    assert_eq!((device.counters().uploads, device.counters().upload_bytes), (0, 0));
}

#[test]
fn a_fit_and_its_results_never_visit_the_host() {
    let Some((owner, device)) = own_device() else { return };
    let (rows, labels) = Synthetic::new(120_000, 40).classes(3).labelled::<f32>();
    let (x, cpu, n) = (in_buffer(&owner, &rows).1, Device::cpu(), rows.nrows());
    let agree = |found: Array2<f32>, expected: eigenfit::Result<Array2<f32>>| {
        assert_close(&found.mapv(f64::from), &expected.unwrap().mapv(f64::from), 2e-6)
    };
    let scaler = StandardScaler::new().fit(&device, &x).unwrap();
    agree(
        written(&owner, (n, 40), |out| scaler.transform_into(&device, &x, out)),
        scaler.transform(&cpu, &rows),
    );
    let pca = Pca::new(5).fit(&device, &x).unwrap();
    assert_close(pca.explained_variance(), Pca::new(5).fit(&cpu, &rows).unwrap().explained_variance(), 1e-5);
    agree(written(&owner, (n, 5), |out| pca.transform_into(&device, &x, out)), pca.transform(&cpu, &rows));

    let model = LogisticRegression::new().fit(&device, &x, &labels).unwrap();
    let expected = LogisticRegression::new().fit(&cpu, &rows, &labels).unwrap();
    assert_close(&[model.convergence().objective], &[expected.convergence().objective], 1e-6);
    agree(
        written(&owner, (n, 3), |out| model.decision_values_into(&device, &x, out)),
        model.decision_values(&cpu, &rows),
    );
    agree(
        written(&owner, (n, 3), |out| model.probabilities_into(&device, &x, out)),
        model.probabilities(&cpu, &rows),
    );
    let classes = written(&owner, (n, 1), |out| model.predict_into(&device, &x, out)).mapv(f32::to_bits);
    let counters = device.counters();
    assert!(counters.upload_bytes == 0 && counters.read_back_bytes < rows.len() as u64, "{counters:?}");
    assert_eq!(classes.column(0).to_vec(), model.predict_indices(&device, &x).unwrap());
}

#[test]
fn small_and_ill_conditioned_problems_still_end_exactly() {
    let Some((owner, device)) = own_device() else { return };
    let (mut rows, labels) = Synthetic::new(200, 6).labelled::<f32>();
    let nearly = &rows.column(0) * 1e4 + rows.column(1);
    rows.column_mut(1).assign(&nearly);
    rows.column_mut(0).mapv_inplace(|v| v * 1e4);
    let (x, cpu) = (in_buffer(&owner, &rows).1, Device::cpu());
    let found = LogisticRegression::new().fit(&device, &x, &labels).unwrap();
    assert_close(
        found.coefficients(),
        LogisticRegression::new().fit(&cpu, &rows, &labels).unwrap().coefficients(),
        1e-7,
    );
    let pca = Pca::new(6).whiten(true).fit(&device, &x).unwrap();
    let scores = written(&owner, (200, 6), |out| pca.transform_into(&device, &x, out));
    assert_close(&scores.mapv(f64::from), &pca.transform(&cpu, &rows).unwrap().mapv(f64::from), 1e-6);
    let scaler = StandardScaler::new().fit(&device, &x).unwrap();
    assert_eq!(scaler.transform(&device, &x), scaler.transform(&cpu, &rows));
}

#[test]
fn a_buffer_that_does_not_suit_is_named() {
    let (Some((owner, device)), Some((_, other))) = (own_device(), own_device()) else { return };
    let mut rows = noise(500, 4, 1).mapv(|v| v as f32);
    let (buffer, x) = in_buffer(&owner, &rows);
    let problem = |device: &Device, x: &BufferMatrix| Pca::new(2).fit(device, x).unwrap_err().to_string();
    assert!(problem(&device, &x.clone().pitch(12)).contains("pitch"));
    assert!(problem(&device, &x.clone().offset(2)).contains("offset"));
    assert!(problem(&device, &x.clone().pitch(usize::MAX / 4 * 4)).contains("bytes in the buffer"));
    assert!(problem(&device, &BufferMatrix::new(&buffer, 0, 4)).contains("rows of X"));
    assert!(problem(&Device::cpu(), &x).contains("from_wgpu"));
    assert!(matches!(Pca::new(2).fit(&other, &x), Err(Error::Gpu(_))));
    let pca = Pca::new(2).fit(&device, &x).unwrap();
    assert!(pca.transform_into(&device, &x, &x).unwrap_err().to_string().contains("columns of the output"));
    let inside = |offset, pitch| {
        pca.transform_into(&device, &x, &BufferMatrix::new(&buffer, 500, 2).offset(offset).pitch(pitch))
    };
    assert!(
        [inside(20, 8), inside(4, 28)].iter().all(|found| found
            .as_ref()
            .unwrap_err()
            .to_string()
            .contains("overlaps"))
    );
    inside(36, 28).unwrap();
    rows[[400, 3]] = f32::NAN;
    let (x, out) = (in_buffer(&owner, &rows).1, BufferMatrix::new(&buffer, 500, 2));
    let named = Error::NonFinite { row: 400, column: 3 };
    assert_eq!(device.prepare(&x, RowData::default()).unwrap().scatter(weightings()), Err(named.clone()));
    assert_eq!(pca.transform_into(&device, &x, &out), Err(named));
}
