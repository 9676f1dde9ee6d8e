//! Fits through forwarded requests, row sources and files, against those of a matrix in memory.

use std::ops::Range;

use eigenfit::backend::{Backend, Info, Passes, Reply, Request, RowData};
use eigenfit::prelude::*;
use eigenfit::source::{Block, Generated, RowSource, Streamed};
use eigenfit::synthetic::Synthetic;
use eigenfit::{Error, Precision, Result};
use ndarray::{Array2, Axis, s};

use crate::common::{assert_close, devices};

/// Sorted by label and drifting from start to end, so that no block is like the whole.
fn awkward(rows: usize) -> (Array2<f64>, Vec<u32>) {
    let (x, labels) = Synthetic::new(rows, 6).classes(3).raw(true).labelled::<f64>();
    let mut order: Vec<usize> = (0..rows).collect();
    order.sort_by_key(|&row| labels[row]);
    let mut x = x.select(Axis(0), &order);
    x.column_mut(0)
        .iter_mut()
        .enumerate()
        .for_each(|(row, v)| *v += (row / 7 % 1000) as f64 * 1e3 + row as f64);
    (x, order.iter().map(|&row| labels[row]).collect())
}

/// Holds no numerics: it sends JSON to two halves and merges what comes back.
struct Forwarder<'a>([Passes<'a>; 2]);

impl Backend for Forwarder<'_> {
    fn info(&self) -> Info {
        let [a, b] = &self.0;
        Info {
            rows: a.rows() + b.rows(),
            columns: a.columns(),
            precision: a.precision(),
            device: "halves".into(),
            moved_to_cpu: None,
        }
    }

    fn run(&self, request: &Request) -> Result<Reply> {
        let sent = serde_json::to_string(request).unwrap();
        Reply::merge_all(self.0.iter().map(|half| {
            let returned = serde_json::to_string(&half.run(&serde_json::from_str(&sent).unwrap())?).unwrap();
            Ok(serde_json::from_str(&returned).unwrap())
        }))
    }
}

#[test]
fn a_backend_that_only_forwards_serialised_requests_gives_the_same_fits() {
    let (x, labels) = awkward(10_000);
    let (top, bottom) = x.view().split_at(Axis(0), 3001);
    let (device, rows) = (Device::cpu(), RowData::labelled(&labels, 3));
    let halves = [
        device.prepare(&top, rows.slice(0..3001)).unwrap(),
        device.prepare(&bottom, rows.slice(3001..10_000)).unwrap(),
    ];
    let passes = device.attach(Forwarder(halves));
    let (found, expected) = (Pca::all().fit_passes(&passes).unwrap(), Pca::all().fit(&device, &x).unwrap());
    assert_close(found.components(), expected.components(), 1e-8);
    for pipeline in [
        Pipeline::new(),
        Pipeline::new().scale(StandardScaler::new()).pca(Pca::new(3)).classify(LinearSvc::new()),
    ] {
        let (found, expected) = (
            pipeline.fit_passes(&passes, vec![0, 1, 2]).unwrap(),
            pipeline.fit(&device, &x, &labels).unwrap(),
        );
        assert_eq!(found.report().device, "halves");
        assert_close(&[found.convergence().objective], &[expected.convergence().objective], 1e-8);
    }
}

/// A matrix cut into parts, each shown as two blocks. It states the parts in `stated`.
struct Cut<'a> {
    x: &'a Array2<f64>,
    parts: Vec<Range<usize>>,
    stated: Vec<usize>,
}

fn cut(x: &Array2<f64>) -> Cut<'_> {
    let n = x.nrows();
    let parts = vec![0..0, 0..1, 1..n / 5, n / 5..n / 5, n / 5..n - 3, n - 3..n];
    Cut { x, stated: parts.iter().map(Range::len).collect(), parts }
}

impl RowSource for Cut<'_> {
    fn columns(&self) -> usize {
        self.x.ncols()
    }

    fn precision(&self) -> Precision {
        Precision::Double
    }

    fn parts(&self) -> Vec<usize> {
        self.stated.clone()
    }

    fn read(&self, part: usize, visit: &mut (dyn FnMut(Block<'_>) -> Result<()> + Send)) -> Result<()> {
        let rows = self.x.slice(s![self.parts[part].clone(), ..]);
        let (first, second) = rows.split_at(Axis(0), rows.nrows() / 3);
        visit(first.into())?;
        visit(second.into())
    }
}

#[test]
fn streamed_fits_equal_resident_ones_with_uneven_and_empty_blocks() {
    let cpu = Device::cpu();
    for device in devices() {
        let (rows, promise) = if device.adapter().is_some() { (600, 2e-6) } else { (12_000, 1e-8) };
        let (x, labels) = awkward(rows);
        // The first parts have no weight at all.
        let weights: Vec<f64> =
            (0..rows).map(|row| if row < 9 { 0.0 } else { 1.0 + (row % 3) as f64 }).collect();
        let source = Streamed::new(cut(&x));
        let (streamed, resident) = (source.weighted(&weights), x.weighted(&weights));

        let scaler = StandardScaler::new().fit(&device, &streamed).unwrap();
        assert_close(
            &scaler.transform(&device, &source).unwrap(),
            &StandardScaler::new().fit(&cpu, &resident).unwrap().transform(&cpu, &x).unwrap(),
            1e3 * promise,
        );
        for solver in [PcaSolver::Covariance, PcaSolver::Power] {
            let (pca, expected) = (
                Pca::new(3).solver(solver).fit(&device, &streamed).unwrap(),
                Pca::new(3).fit(&cpu, &resident).unwrap(),
            );
            assert_close(
                &(&ndarray::aview1(pca.explained_variance())
                    / &ndarray::aview1(expected.explained_variance())),
                &[1.0; 3],
                50.0 * promise,
            );
            assert_close(
                &pca.transform(&device, &source).unwrap(),
                &pca.transform(&cpu, &x).unwrap(),
                10.0 * promise,
            );
        }
        for fit in [Classifier::from(LogisticRegression::new()), LinearSvc::new().l1(true).into()] {
            let (model, expected) =
                (fit.fit(&device, &streamed, &labels).unwrap(), fit.fit(&cpu, &resident, &labels).unwrap());
            assert_close(&[model.convergence().objective], &[expected.convergence().objective], promise);
            assert_eq!(model.predict(&cpu, &source), model.predict(&cpu, &x));
            assert_eq!(model.report().device, device.name());
        }
        let scaled = Pipeline::new().scale(StandardScaler::new());
        let search =
            GridSearch::new([scaled.clone().pca(Pca::new(2)), scaled]).folds(3).metric(Metric::LogLoss);
        let (found, expected) = (
            search.compare(&device, &streamed, &labels).unwrap(),
            search.compare(&cpu, &resident, &labels).unwrap(),
        );
        for (found, expected) in found.candidates.iter().zip(&expected.candidates) {
            assert_close(&found.score().folds, &expected.score().folds, 10.0 * promise.sqrt());
        }
    }
}

#[test]
fn a_source_with_its_own_labels_fits_like_its_matrix_at_any_thread_count() {
    let recipe = Synthetic::new(150_000, 64);
    let ((x, labels), source) = (recipe.labelled::<f32>(), Streamed::new(Generated::new(recipe)));
    assert!(source.source().parts().len() > 2);
    let fit = Classifier::from(LogisticRegression::new());
    let on = |threads| {
        fit.fit_passes(
            &Device::cpu().with_threads(threads).prepare(&source, RowData::default()).unwrap(),
            vec![0, 1],
        )
        .unwrap()
    };
    let model = on(1);
    assert_eq!(model, on(3));
    assert_close(
        &[model.convergence().objective],
        &[fit.fit(&Device::cpu(), &x, &labels).unwrap().convergence().objective],
        1e-6,
    );
}

#[test]
fn errors_of_a_source_name_the_row_of_the_whole_or_the_part() {
    let (mut x, labels) = awkward(300);
    let device = Device::cpu();
    let pca = Pca::new(2).fit(&device, &x).unwrap();
    for stated in [58, 60] {
        let mut source = cut(&x);
        source.stated[2] = stated;
        assert!(
            Pca::new(2)
                .fit(&device, &Streamed::new(source))
                .unwrap_err()
                .to_string()
                .contains("rows in part 2")
        );
    }
    x[[250, 4]] = f64::INFINITY;
    let (source, expected) = (Streamed::new(cut(&x)), Some(Error::NonFinite { row: 250, column: 4 }));
    for device in devices() {
        assert_eq!(Pca::new(2).fit(&device, &source).err(), expected);
        assert_eq!(LinearSvc::new().fit(&device, &source, &labels).err(), expected);
        assert_eq!(pca.transform(&device, &source).err(), expected);
        assert_eq!(
            source.visit(&device, |_, block| pca.transform(&device, &block).map(drop)).err(),
            expected
        );
    }
}

#[cfg(feature = "parquet")]
mod files {
    use std::ops::ControlFlow;
    use std::path::Path;
    use std::sync::Arc;

    use eigenfit::AnyLabel;
    use eigenfit::source::RowFile;
    use ndarray::ArrayView2;
    use ndarray_npy::write_npy;
    use parquet::data_type::{ByteArrayType, DoubleType};
    use parquet::file::writer::SerializedFileWriter;

    use super::*;

    /// Two columns of numbers and one of text, in row groups of 70 rows.
    fn write_parquet(path: &Path, x: ArrayView2<f64>, labels: &[u32]) {
        let schema = "message m { required double a; optional double b; required binary label (UTF8); }";
        let schema = Arc::new(parquet::schema::parser::parse_message_type(schema).unwrap());
        let mut file =
            SerializedFileWriter::new(std::fs::File::create(path).unwrap(), schema, Default::default())
                .unwrap();
        for (x, labels) in x.axis_chunks_iter(Axis(0), 70).zip(labels.chunks(70)) {
            let mut group = file.next_row_group().unwrap();
            for values in x.columns() {
                let present: Vec<i16> = values.iter().map(|v| (!v.is_nan()).into()).collect();
                let values: Vec<f64> = values.iter().copied().filter(|v| !v.is_nan()).collect();
                let mut column = group.next_column().unwrap().unwrap();
                column.typed::<DoubleType>().write_batch(&values, Some(&present), None).unwrap();
                column.close().unwrap();
            }
            let names: Vec<_> = labels.iter().map(|&k| ["z", "m", "a"][k as usize].into()).collect();
            let mut column = group.next_column().unwrap().unwrap();
            column.typed::<ByteArrayType>().write_batch(&names, None, None).unwrap();
            column.close().unwrap();
            group.close().unwrap();
        }
        file.close().unwrap();
    }

    fn rows_of(file: RowFile) -> Result<Array2<f64>> {
        let (source, mut all) = (Streamed::new(file), Vec::new());
        source.visit(&Device::cpu(), |_, block| {
            all.extend(block.iter().copied());
            Ok(())
        })?;
        Ok(Array2::from_shape_vec(source.size(), all).unwrap())
    }

    #[test]
    fn npy_files_read_in_either_order_and_type() {
        let ((x, _), folder) = (awkward(500), tempfile::tempdir().unwrap());
        let path = folder.path().join("x.npy");
        write_npy(&path, &x).unwrap();
        assert_eq!(rows_of(RowFile::open(&path).unwrap()).unwrap(), x);
        let some = RowFile::open(&path).unwrap().select(&["column_5", "column_2"]).unwrap();
        assert_eq!(some.numbers("column_1").unwrap(), x.column(0).to_vec());
        assert_eq!(rows_of(some).unwrap(), x.select(Axis(1), &[4, 1]));

        let single = x.mapv(|v| v as f32);
        write_npy(&path, &single.t().as_standard_layout().t()).unwrap();
        let source = Streamed::new(RowFile::open(&path).unwrap().without(&["column_6"]).unwrap());
        let (found, expected) = (
            Pca::new(2).fit(&Device::cpu(), &source).unwrap(),
            Pca::new(2).fit(&Device::cpu(), &single.slice(s![.., ..5])).unwrap(),
        );
        assert_close(found.components(), expected.components(), 1e-5);
        drop(source);

        write_npy(&path, &x.mapv(|v| v as i64)).unwrap();
        assert_eq!(rows_of(RowFile::open(&path).unwrap()).unwrap(), x.mapv(f64::trunc));
    }

    #[test]
    fn a_parquet_folder_reads_in_the_order_of_its_numbers() {
        let ((x, labels), folder) = (awkward(600), tempfile::tempdir().unwrap());
        let mut x = x.slice(s![.., ..2]).to_owned();
        for (name, rows) in
            [("part.2.parquet", 0..250), ("part.9.parquet", 250..250), ("part.10.parquet", 250..600)]
        {
            write_parquet(&folder.path().join(name), x.slice(s![rows.clone(), ..]), &labels[rows]);
        }
        std::fs::write(folder.path().join("_SUCCESS"), "").unwrap();
        let open = || RowFile::open(folder.path()).unwrap();
        assert!(rows_of(open()).unwrap_err().to_string().contains("column \"label\" does not hold numbers"));
        assert!(
            open().without(&["c"]).err().unwrap().to_string().contains("column \"c\" is not in the table")
        );
        assert_eq!(rows_of(open().without(&["label"]).unwrap()).unwrap(), x);
        let (classes, codes) = open().labels("label").unwrap();
        assert_eq!(classes, ["a", "m", "z"].map(|name| AnyLabel::Text(name.into())));
        assert!(codes.iter().zip(&labels).all(|(code, label)| code + label == 2));

        x[[300, 1]] = f64::NAN;
        write_parquet(&folder.path().join("part.10.parquet"), x.slice(s![250.., ..]), &labels[250..]);
        let source = Streamed::new(open().without(&["label"]).unwrap());
        assert_eq!(
            Pca::new(1).fit(&Device::cpu(), &source).err(),
            Some(Error::NonFinite { row: 300, column: 1 })
        );
        assert!(open().labels("b").unwrap_err().to_string().contains("has no label in row 300"));
    }

    #[test]
    #[cfg(unix)]
    fn a_file_that_is_truncated_or_changed_in_mid_fit_is_an_error() {
        let ((x, labels), folder) = (awkward(9000), tempfile::tempdir().unwrap());
        let (npy, parquet) = (folder.path().join("x.npy"), folder.path().join("x.parquet"));
        for (path, truncate) in [(&npy, true), (&npy, false), (&parquet, true), (&parquet, false)] {
            write_npy(&npy, &x).unwrap();
            write_parquet(&parquet, x.slice(s![.., ..2]), &labels);
            let file = std::fs::OpenOptions::new().write(true).open(path).unwrap();
            file.set_modified(std::time::UNIX_EPOCH).unwrap();
            let damage = Arc::new(move || match truncate {
                true => file.set_len(100).unwrap(),
                false => std::os::unix::fs::FileExt::write_all_at(&file, &[7; 64], 1000).unwrap(),
            });
            let opened = RowFile::open(path).unwrap();
            let numeric = opened.not_numeric();
            let source = Streamed::new(opened.without(&numeric).unwrap());
            let result = if truncate {
                // While a block is being read, which is where a truncation would end the process.
                source.visit(&Device::cpu(), |_, block| {
                    damage();
                    Ok(_ = std::hint::black_box(block.sum()))
                })
            } else {
                let device = Device::cpu().with_progress(move |progress| {
                    (progress.passes == 1).then(|| damage());
                    ControlFlow::Continue(())
                });
                LogisticRegression::new().fit(&device, &source, &labels).map(drop)
            };
            assert!(result.unwrap_err().to_string().contains("truncated or changed"));
            if truncate {
                assert!(matches!(RowFile::open(path), Err(Error::File { .. })));
            }
        }
    }
}
