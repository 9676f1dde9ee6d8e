//! The two products of linear models with a block of rows: Z = W·Uᵀ + b forward, and G += R·U backward.
//!
//! Z and R have one line per output, so that losses vectorise across rows whatever the number of models.

use std::ops::Range;

use rayon::prelude::*;

use super::ahead::Ahead;
use super::in_place::{self, Lines, Piece};
use super::kept::Rows;
use super::panel::{Layout, PANEL_BYTES, Panel, Source};
use super::products::{DOTS, Product, TILE_VECTORS, inner, outer};
use super::sparse;
use super::transpose::transpose;
use super::vector::{Buffer, MOST_LANES, stride_for};
use crate::backend::Affine;
use crate::backend::frame::power_of_two;
use crate::parts::steps;
use crate::real::Real;
use crate::sparse::SparseView;
use crate::vector::for_each_run;

/// Outputs that share a panel. Beyond this many, loading it again costs little and Z stays in cache.
pub(super) const GROUP_OUTPUTS: usize = 64;

/// Up to this many outputs, memory limits the speed, and arithmetic does not.
pub(super) const FEW_OUTPUTS: usize = 4;

/// Bytes from which a row or column is read faster [`in_place`].
const LONG_LINE: usize = 1024;

/// Panels whose products are summed before they are set aside, which keeps the rounding of long rows small.
const PANELS_IN_SUM: usize = 32;

/// How a block is shaped and multiplied. It depends on shapes alone, and so does the order of every sum.
#[derive(Clone, Copy)]
pub(super) struct Plan {
    /// Rows in a block.
    pub rows: usize,
    /// Columns in a panel.
    columns: usize,
    forward: Layout,
    backward: Layout,
    with_backward: bool,
    /// Whether X is read [`in_place`], with no panel.
    in_place: bool,
}

impl Plan {
    pub fn new<T: Real>(source: &Source<'_, T>, outputs: usize, with_backward: bool) -> Self {
        let ((n, p), lanes) = (source.x.dim(), source.simd.lanes::<T>());
        if source.x.sparse().is_some() {
            let (rows, layout) = ((8192 / outputs).clamp(1, 512).next_multiple_of(MOST_LANES), Layout::Rows);
            return Self {
                rows,
                columns: p,
                forward: layout,
                backward: layout,
                with_backward,
                in_place: false,
            };
        }
        let (mut rows, mut columns) = source.light_block();
        let line = size_of::<T>() * if source.column_major { n } else { p };
        // The widest vectors come with the registers for more outputs, which pays where a panel would not hold a row.
        let more = lanes * size_of::<T>() == 64 && line >= 2 * LONG_LINE && p > 128;
        let in_place = outputs <= if more { 3 * FEW_OUTPUTS } else { FEW_OUTPUTS }
            && line >= LONG_LINE
            && in_place::is_contiguous(source);
        if in_place && source.column_major {
            (rows, columns) = (4 * LONG_LINE / size_of::<T>(), p.min(MOST_LANES));
        } else if in_place {
            // This block and the next stay in the second-level cache.
            let most = (PANEL_BYTES / (p * size_of::<T>())).max(DOTS);
            (rows, columns) = (rows.min(most / DOTS * DOTS), p);
        } else if outputs > FEW_OUTPUTS {
            let tile = TILE_VECTORS * MOST_LANES;
            // Long rows take shorter blocks, to stay in cache between the two products. So do many outputs.
            let least = if p * size_of::<T>() > 1280 { tile } else { 2 * tile };
            let most = ((1 << 18) / outputs).max(1).next_multiple_of(MOST_LANES);
            rows = rows.max(least).next_multiple_of(tile).min(most);
            let parts = p.div_ceil(PANEL_BYTES / (rows * size_of::<T>()));
            columns = p.div_ceil(parts).next_multiple_of(MOST_LANES).min(p);
        }
        rows = rows.min(n.next_multiple_of(MOST_LANES));

        // Estimated cycles per row.
        let (m, exact, vectors) =
            (outputs as f64, columns as f64 / lanes as f64, columns.div_ceil(lanes) as f64);
        let (dot, lane_sum, turning) =
            (if lanes * size_of::<T>() == 32 { 1.3 } else { 1.1 }, 3.0, 10.0 * vectors);
        let natural = if source.prefers_columns() { Layout::Columns } else { Layout::Rows };
        let cost = |&(forward, backward): &(Layout, Layout)| {
            let there = if forward == Layout::Rows { dot * vectors + lane_sum } else { exact };
            let back = if backward == Layout::Rows {
                vectors
            } else {
                exact * (dot + lane_sum * lanes as f64 / rows as f64)
            };
            let turned = forward != natural || (with_backward && backward != natural);
            m * (there + if with_backward { back } else { 0.0 }) + if turned { turning } else { 0.0 }
        };
        let choices = [Layout::Rows, Layout::Columns].map(|f| [(f, Layout::Rows), (f, Layout::Columns)]);
        let best = choices.as_flattened().iter().min_by(|a, b| cost(a).total_cmp(&cost(b)));
        let (forward, backward) = best.copied().unwrap_or((natural, natural));
        Self {
            rows,
            columns,
            forward,
            backward: if with_backward { backward } else { forward },
            with_backward,
            in_place,
        }
    }

    /// Columns can be read in place only along a run of rows that fills a vector.
    fn reads_in_place<T: Real>(&self, source: &Source<'_, T>, rows: Rows<'_>) -> bool {
        self.in_place && (!source.column_major || matches!(rows, Rows::Run { len: MOST_LANES.., .. }))
    }
}

/// Some outputs of an affine map, in the coordinates of a [`Source`].
pub(super) struct Linear<T> {
    /// A line for each output; or for sparse rows, for each column.
    coef: Buffer<T>,
    bias: Vec<T>,
    /// The distance between those lines, and between those of a dense gradient.
    pub stride: usize,
    /// What each output has been divided by.
    pub units: Vec<f64>,
}

impl<T: Real> Linear<T> {
    /// With `normalise`, each output is brought near 1 by a power of two, so that its square stays in range.
    pub fn new(
        source: &Source<'_, T>,
        (map, outputs): (&Affine, &[usize]),
        (shift, scale): (&[f64], &[f64]),
        normalise: bool,
    ) -> Self {
        let stride = stride_for::<T>(shift.len().next_multiple_of(4));
        let step: ndarray::Array1<f64> =
            shift.iter().zip(&map.origin).map(|(shift, origin)| shift - origin).collect();
        let unscale: Vec<f64> = scale.iter().map(|scale| 1.0 / scale).collect();
        let mut coef = Buffer::new(outputs.len() * stride);
        let convert = |(&output, line): (&usize, &mut [T])| {
            let row = map.coef.row(output);
            let row = row.as_standard_layout();
            let bias = map.bias[output] + row.dot(&step);
            let framed =
                row.as_slice().unwrap_or_default().iter().zip(&unscale).map(|(coef, unscale)| coef * unscale);
            let largest =
                if normalise { framed.clone().fold(bias.abs(), |m, v| m.max(v.abs())) } else { 1.0 };
            let unit = power_of_two(largest, 1000);
            let inverse = 1.0 / unit;
            line.iter_mut().zip(framed).for_each(|(out, value)| *out = T::of(value * inverse));
            (T::of(bias * inverse), unit)
        };
        // Brief calls run outside any pool, and must not start rayon's global one.
        let (bias, units) = if coef.len() >= 1 << 17 && rayon::current_thread_index().is_some() {
            outputs.par_iter().zip(coef.par_chunks_mut(stride)).map(convert).unzip()
        } else {
            outputs.iter().zip(coef.chunks_mut(stride)).map(convert).unzip()
        };
        let by_output = Self { coef, bias, stride, units };
        if source.x.sparse().is_some() { by_output.by_column(source) } else { by_output }
    }

    fn by_column(self, source: &Source<'_, T>) -> Self {
        const COLUMNS: usize = 2048;
        let stride = sparse::stride_of::<T>(source.simd, self.outputs());
        let mut coef = Buffer::new(source.columns() * stride);
        for_each_run(&mut coef, COLUMNS * stride, |run, out| {
            let (shape, from) =
                ((self.outputs(), out.len() / stride), (&self.coef[run * COLUMNS..], self.stride));
            transpose(source.simd, shape, from, (out, stride), &mut Ahead::idle())
        });
        Self { coef, stride, ..self }
    }

    pub fn outputs(&self) -> usize {
        self.bias.len()
    }
}

/// Adds `from` to `to`, and clears it.
fn carry<T: Real>(from: &mut [T], to: &mut [T]) {
    to.iter_mut().zip(from).for_each(|(to, from)| *to += std::mem::take(from));
}

/// One thread's space for the products.
pub(super) struct Block<'a, 'x, T> {
    pub panel: Panel<'a, 'x, T>,
    plan: Plan,
    /// Decision values, one line per output; a loss replaces them with its derivatives.
    pub z: Buffer<T>,
    pub stride: usize,
    /// What earlier panels gave to Z; empty unless there are more than [`PANELS_IN_SUM`].
    earlier: Buffer<T>,
    /// The product of sparse rows, before it is turned into Z.
    by_row: Buffer<T>,
}

impl<'a, 'x, T: Real> Block<'a, 'x, T> {
    pub fn new(source: &'a Source<'x, T>, plan: Plan, outputs: usize) -> Self {
        let stride = stride_for::<T>(plan.rows);
        Self {
            panel: Panel::new(source, plan.rows, plan.columns),
            plan,
            z: Buffer::new(outputs * stride),
            earlier: Buffer::new(if source.columns() > PANELS_IN_SUM * plan.columns {
                outputs * stride
            } else {
                0
            }),
            by_row: Buffer::new(
                source.x.sparse().map_or(0, |_| plan.rows * sparse::stride_of::<T>(source.simd, outputs)),
            ),
            stride,
        }
    }

    /// Computes the lines of Z for some runs of outputs.
    pub fn forward(&mut self, linear: &Linear<T>, rows: Rows<'_>, runs: &[Range<usize>]) {
        if let Some(x) = self.panel.source.x.sparse() {
            return self.forward_sparse(x, linear, rows);
        }
        let Self { panel, plan, z, stride, earlier, .. } = self;
        let (simd, p) = (panel.source.simd, panel.source.columns());
        let in_place = plan.reads_in_place(panel.source, rows);
        let lines = || runs.iter().map(|run| run.start * *stride..run.end * *stride);
        for (index, columns) in steps(0..p, plan.columns).enumerate() {
            if index > 0 && index % PANELS_IN_SUM == 0 {
                lines().for_each(|lines| carry(&mut z[lines.clone()], &mut earlier[lines]));
            }
            // The backward product starts from the last panel.
            let layout =
                if columns.end == p && plan.backward != plan.forward { Layout::Both } else { plan.forward };
            if plan.with_backward && columns.end == p && columns.start > 0 {
                panel.expect(rows, columns.start - plan.columns..columns.start);
            } else {
                panel.expect_after(rows, &columns);
            }
            if in_place {
                let piece = Piece { source: panel.source, rows, columns };
                for run in runs {
                    let coef = (&linear.coef[run.start * linear.stride..], linear.stride);
                    let lines =
                        Lines { outputs: run.len(), coef, z: (&mut z[run.start * *stride..], *stride) };
                    piece.forward(lines, &linear.bias[run.clone()], &mut panel.ahead);
                }
                continue;
            }
            panel.load(rows, columns.clone(), None, layout);
            for run in runs {
                let product = Product {
                    m: run.len(),
                    n: rows.len(),
                    k: columns.len(),
                    a: &linear.coef[run.start * linear.stride + columns.start..],
                    a_steps: (linear.stride, 1),
                    b: &panel.by_row,
                    b_stride: panel.row_stride,
                    c_stride: *stride,
                    start: (columns.start == 0).then(|| &linear.bias[run.clone()]),
                    lower: false,
                };
                let z = &mut z[run.start * *stride..];
                if plan.forward == Layout::Rows {
                    inner(simd, &product, z, &mut panel.ahead);
                } else {
                    let product = Product { b: &panel.by_column, b_stride: panel.column_stride, ..product };
                    outer(simd, &product, z, &mut panel.ahead);
                }
            }
        }
        if !earlier.is_empty() {
            lines().for_each(|lines| carry(&mut earlier[lines.clone()], &mut z[lines]));
        }
    }

    fn forward_sparse(&mut self, x: SparseView<'_>, linear: &Linear<T>, rows: Rows<'_>) {
        let (Source { simd, shifts, .. }, span) = (self.panel.source, rows.span());
        let listed = Vec::from_iter(
            (0..rows.len()).filter(|_| span.len() > rows.len()).map(|i| rows.get(i) - span.start),
        );
        let which = if listed.is_empty() { Rows::run(0..rows.len()) } else { Rows::List(&listed) };
        let lines = x.rows(span).lines::<T>(shifts);
        sparse::product(*simd, (&lines, which), (&linear.coef, linear.stride), &mut self.by_row);
        let (from, to) = ((&*self.by_row, linear.stride), (&mut *self.z, self.stride));
        transpose(*simd, (rows.len(), linear.outputs()), from, to, &mut Ahead::idle());
        for (line, &bias) in self.z.chunks_mut(self.stride).zip(&linear.bias) {
            line[..rows.len()].iter_mut().for_each(|value| *value += bias);
        }
    }

    /// [`Block::forward`] for every output.
    pub fn forward_all(&mut self, linear: &Linear<T>, rows: Rows<'_>) {
        self.forward(linear, rows, std::slice::from_ref(&(0..linear.outputs())));
    }

    /// Adds R·U to `sums`, for the rows just sent forward. The lines of R must end in zeros.
    pub fn backward(
        &mut self,
        rows: Rows<'_>,
        runs: &[Range<usize>],
        (sums, sums_stride): (&mut [T], usize),
    ) {
        let Self { panel, plan, z, stride, .. } = self;
        let (simd, p) = (panel.source.simd, panel.source.columns());
        let in_place = plan.reads_in_place(panel.source, rows);
        for start in (0..p).step_by(plan.columns).rev() {
            let columns = start..p.min(start + plan.columns);
            if columns.end < p {
                match start.checked_sub(plan.columns) {
                    Some(before) => panel.expect(rows, before..start),
                    None => panel.expect_after(rows, &(0..p)),
                }
            }
            if in_place {
                let piece = Piece { source: panel.source, rows, columns };
                for run in runs {
                    let coef = (&mut sums[run.start * sums_stride..], sums_stride);
                    let lines =
                        Lines { outputs: run.len(), coef, z: (&mut z[run.start * *stride..], *stride) };
                    piece.backward(lines, &mut panel.ahead);
                }
                continue;
            }
            if columns.end < p {
                panel.load(rows, columns.clone(), None, plan.backward);
            }
            for run in runs {
                let product = Product {
                    m: run.len(),
                    n: columns.len(),
                    k: rows.len(),
                    a: &z[run.start * *stride..],
                    a_steps: (*stride, 1),
                    b: &panel.by_row,
                    b_stride: panel.row_stride,
                    c_stride: sums_stride,
                    start: None,
                    lower: false,
                };
                let sums = &mut sums[run.start * sums_stride + start..];
                if plan.backward == Layout::Rows {
                    outer(simd, &product, sums, &mut panel.ahead);
                } else {
                    let product = Product { b: &panel.by_column, b_stride: panel.column_stride, ..product };
                    inner(simd, &product, sums, &mut panel.ahead);
                }
            }
        }
    }

    /// Whether the first values of the first lines of Z are finite, which they are only if the rows were.
    pub fn is_finite(&self, outputs: usize, rows: usize) -> bool {
        self.z
            .chunks(self.stride)
            .take(outputs)
            .all(|line| super::losses::all_finite(self.panel.source.simd, &line[..rows]))
    }
}
