//! The gradient pass over sparse rows: tasks of rows write the residuals R, and then tasks of columns form Xᵀ·R.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use ndarray::{ArrayViewMut2, Axis};
use rayon::prelude::*;

use super::{product, stride_of};
use crate::backend::cpu::ahead::Ahead;
use crate::backend::cpu::gradient::{Group, Residuals};
use crate::backend::cpu::job::{Job, READ_WORK, TASK_WORK};
use crate::backend::cpu::kept::Rows;
use crate::backend::cpu::transpose::transpose;
use crate::backend::cpu::vector::Buffer;
use crate::backend::reply::add_to;
use crate::error::Result;
use crate::parts::steps;
use crate::real::{Real, expect_room};
use crate::sparse::{Lines, Shifts, SparseView};

/// The most residuals that are held at a time.
const RESIDUALS: usize = 1 << 22;
/// Columns that are multiplied at a time.
const BLOCK: usize = 64;

/// Some rows by column. They are few enough to be numbered in 16 bits, and for their residuals to stay in cache.
struct Band<T: Real> {
    rows: Range<usize>,
    /// The columns that it has values in, one for each line.
    columns: Vec<u32>,
    lines: Lines<'static, T, u16>,
}

/// X less some shifts, by column.
struct Transposed<T: Real> {
    shifts: Vec<(usize, f64)>,
    bands: Vec<Band<T>>,
    /// Where each task's columns end. No sum crosses them, so they may depend on the threads.
    ends: Vec<usize>,
}

impl<T: Real> Transposed<T> {
    fn new(x: SparseView<'_>, shifts: &Shifts, classes: usize) -> Result<Self> {
        let width = x.dim().1;
        expect_room((x.stored() * (4 + size_of::<T>())) as f64)?;
        let band = |rows: Range<usize>| {
            let (columns, lines) = x.rows(rows.clone()).lines::<T>(shifts).transposed(width);
            Band { rows, columns, lines }
        };
        let bands = x.split((RESIDUALS / classes.max(64)).max(64), (32 * width).max(1 << 18));
        let bands: Vec<_> = bands.into_par_iter().map(band).collect();
        let mut work = vec![0; width];
        for Band { columns, lines, .. } in &bands {
            columns
                .iter()
                .enumerate()
                .for_each(|(line, &j)| work[j as usize] += 8 + lines.parts(line).0.len());
        }
        let share = (work.iter().sum::<usize>() / (4 * rayon::current_num_threads())).max(1 << 14);
        let (mut ends, mut held) = (Vec::new(), 0);
        for (column, work) in work.into_iter().enumerate() {
            held += work;
            if held >= share || column + 1 == width {
                ends.push(column + 1);
                held = 0;
            }
        }
        Ok(Self { shifts: shifts.columns.clone(), bands, ends })
    }
}

/// The copy by column that the last gradient pass used.
#[derive(Default)]
pub struct Transposes(Mutex<[Option<Arc<dyn std::any::Any + Send + Sync>>; 2]>);

impl Transposes {
    fn get<T: Real>(&self, x: SparseView<'_>, shifts: &Shifts, classes: usize) -> Result<Arc<Transposed<T>>> {
        let (slots, slot) =
            (|| self.0.lock().unwrap_or_else(PoisonError::into_inner), T::PRECISION.pick(0, 1));
        let known = slots()[slot].clone().and_then(|known| known.downcast::<Transposed<T>>().ok());
        if let Some(known) = known.filter(|known| known.shifts == shifts.columns) {
            return Ok(known);
        }
        // Made outside the lock: a thread that waits for parallel work may start another pass on these rows.
        let made = Arc::new(Transposed::new(x, shifts, classes)?);
        slots()[slot] = Some(made.clone());
        Ok(made)
    }
}

impl<T: Real> Job<'_, T> {
    /// Adds Rᵀ·X to the rows of `coef` that are the group's `outputs`. Returns the totals of [`Residuals`].
    pub fn sparse_gradient(
        &self,
        x: SparseView<'_>,
        (group, outputs): (&Group<'_, T>, &[usize]),
        mut coef: ArrayViewMut2<'_, f64>,
    ) -> Result<Vec<f64>> {
        let transposed = self.transposes.get::<T>(x, &self.source.shifts, self.data.n_classes)?;
        let (stride, mut totals) =
            (stride_of::<T>(self.source.simd, outputs.len()), vec![0.0; group.totals()]);
        let mut residuals = Buffer::<T>::new(0);
        let mut bands = &transposed.bands[..];
        while let Some(first) = bands.first().map(|band| band.rows.start) {
            let fitting = bands.partition_point(|band| (band.rows.end - first) * stride <= RESIDUALS);
            let wave = bands.split_off(..fitting.max(1)).expect("there is a band");
            let rows = first..wave[wave.len() - 1].rows.end;
            if residuals.len() < rows.len() * stride {
                residuals = Buffer::new(rows.len() * stride);
            }

            let parts = x.rows(rows).split(2048, (TASK_WORK / (2 * stride + 4 * READ_WORK)).max(1024));
            let mut rest = &mut residuals[..];
            let tasks =
                parts.into_iter().map_while(|rows| Some((rest.split_off_mut(..rows.len() * stride)?, rows)));
            let write = |(out, rows): (&mut [T], Range<usize>)| {
                self.write_residuals(group, first + rows.start..first + rows.end, (out, stride))
            };
            let found: Vec<Vec<f64>> = Vec::from_iter(tasks).into_par_iter().map(write).collect();
            found.iter().for_each(|part| add_to(&mut totals, part));
            self.watch.check()?;

            let (mut rest, mut tasks, mut start) = (coef.view_mut(), Vec::new(), 0);
            for &end in &transposed.ends {
                let (own, later) = rest.split_at(Axis(1), end - start);
                tasks.push((start..end, own));
                (rest, start) = (later, end);
            }
            tasks.into_par_iter().for_each(|(columns, mut coef)| {
                let mut sums = Buffer::<T>::new(BLOCK * stride);
                for band in wave {
                    let [start, end] = [columns.start, columns.end]
                        .map(|edge| band.columns.partition_point(|&j| (j as usize) < edge));
                    let own = &residuals[(band.rows.start - first) * stride..][..band.rows.len() * stride];
                    for lines in steps(start..end, BLOCK) {
                        product(
                            self.source.simd,
                            (&band.lines, Rows::run(lines.clone())),
                            (own, stride),
                            &mut sums,
                        );
                        for (k, &output) in outputs.iter().enumerate() {
                            let line = coef.row_mut(output).into_slice().expect("a gradient is row-major");
                            let terms =
                                band.columns[lines.clone()].iter().zip(sums[k..].iter().step_by(stride));
                            terms.for_each(|(&j, sum)| line[j as usize - columns.start] += sum.f64());
                        }
                    }
                }
            });
        }
        Ok(totals)
    }

    /// Writes a row of `out` for each of `rows`, and returns their totals.
    fn write_residuals(
        &self,
        group: &Group<'_, T>,
        rows: Range<usize>,
        (out, stride): (&mut [T], usize),
    ) -> Vec<f64> {
        let (mut residuals, mut totals) = (Residuals::new(self, group), vec![0.0; group.totals()]);
        for (rows, out) in steps(rows, group.plan.rows).zip(out.chunks_mut(group.plan.rows * stride)) {
            residuals.compute(rows.clone());
            let Residuals { block, runs, .. } = &mut residuals;
            let outputs = group.linear.outputs();
            for (output, line) in block.z.chunks_mut(block.stride).take(outputs).enumerate() {
                if !runs.iter().any(|run| run.contains(&output)) {
                    line.fill(T::default());
                }
            }
            let z = (&*block.z, block.stride);
            transpose(self.source.simd, (outputs, rows.len()), z, (out, stride), &mut Ahead::idle());
        }
        residuals.flush(&mut totals);
        totals
    }
}
