//! Products that sum over rows: `shaders/scatter.wgsl`. Scatter and curvature use its lower triangle.

use rayon::prelude::*;

use super::job::{Call, GRID, Job, Total, Totals};
use super::kernel::{Kernel, Params};
use super::layout::VEC;
use super::project::Packed;
use super::scratch::Role;
use super::tables::Tables;
use super::walk::Source;
use crate::backend::frame::Frame;
use crate::backend::{Batch, Scatter, Weighting};
use crate::error::Result;
use crate::parts::steps;
use crate::real::{flat_mut, zeros};

/// The running sums of `sets` products Aᵀ·diag(s)·X, tile by tile.
pub struct Product {
    /// Rows and columns of a tile.
    edges: [usize; 2],
    /// `None` for a lower triangle.
    tiles_across: Option<usize>,
    tiles: usize,
    total: Total,
}

/// The tile edge that covers `columns` with the least padding, at most `most`.
fn edge_for(columns: usize, most: usize) -> usize {
    columns.next_power_of_two().clamp(8, most)
}

impl Product {
    fn new(
        job: &mut Job<'_, '_>,
        edges: [usize; 2],
        tiles_across: Option<usize>,
        tiles: usize,
        sets: usize,
    ) -> Self {
        let total = job.total(sets * tiles, edges[0] * (edges[1] + 1) / 4 + 1);
        Self { edges, tiles_across, tiles, total }
    }

    fn triangle(job: &mut Job<'_, '_>, columns: usize, sets: usize) -> Self {
        let edge = edge_for(columns, job.gpu.settings.tiles.edge);
        let side = columns.div_ceil(edge);
        Self::new(job, [edge; 2], None, side * (side + 1) / 2, sets)
    }

    pub fn rectangle(job: &mut Job<'_, '_>, outputs: usize, columns: usize) -> Self {
        let edges = [outputs, columns].map(|count| edge_for(count, job.gpu.settings.tiles.edge));
        let across = columns.div_ceil(edges[1]);
        Self::new(job, edges, Some(across), outputs.div_ceil(edges[0]) * across, 1)
    }

    /// Adds a piece, with the call's `aux` as A in a rectangle.
    pub fn add(&self, job: &mut Job<'_, '_>, mut call: Call) -> Result<()> {
        let [down, across] = self.edges.map(|edge| edge / 8);
        let params = &mut call.params;
        (params.down, params.across, params.tiles) = (down as u32, across as u32, self.tiles as u32);
        match self.tiles_across {
            Some(across) => params.tiles_across = across as u32,
            None => {
                (call.aux, params.aux_row, params.aux_stride) = (call.x.clone(), params.x_row, params.stride)
            }
        }
        // Terms in one f32 sum. Many tiles take longer sums, or writing them would cost as much as reading X.
        let terms = if self.tiles < 64 { 256 } else { 512 };
        let step = 2 * job.threads() / down.max(across);
        job.sum(Kernel::Scatter, &call, self.total, step, terms / (2 * down.min(across)))
    }

    fn item(&self, set: usize, i: usize, j: usize) -> usize {
        let (i, j) = (i / self.edges[0], j / self.edges[1]);
        set * self.tiles + self.tiles_across.map_or(i * (i + 1) / 2, |across| i * across) + j
    }

    /// Writes the start of row `i`.
    pub fn row(&self, totals: Totals<'_>, set: usize, i: usize, out: &mut [f64]) {
        let start = i % self.edges[0] * self.edges[1];
        for (tile, out) in out.chunks_mut(self.edges[1]).enumerate() {
            let item = self.item(set, i, tile * self.edges[1]);
            out.iter_mut().zip(start..).for_each(|(o, index)| *o = totals.get(self.total, item, index));
        }
    }

    /// Σ s·aᵢ.
    pub fn sum(&self, totals: Totals<'_>, set: usize, i: usize) -> f64 {
        totals.get(self.total, self.item(set, i, 0), self.edges[0] * self.edges[1] + i % self.edges[0])
    }

    fn scatter(&self, totals: Totals<'_>, set: usize, frame: &Frame) -> Result<Scatter> {
        let p = frame.shift.len();
        let mut matrix = zeros::<f64>(p, p)?;
        let rows = flat_mut(&mut matrix).par_chunks_mut(p).enumerate().with_min_len(128);
        rows.for_each(|(i, row)| self.row(totals, set, i, &mut row[..=i]));
        let sums: Vec<f64> = (0..p).map(|i| self.sum(totals, set, i)).collect();
        let weight = totals.get(self.total, set * self.tiles, self.edges[0] * (self.edges[1] + 1));
        Ok(frame.scatter(weight, &sums, matrix))
    }
}

impl Job<'_, '_> {
    pub fn scatter(&mut self, source: &Source<'_>, weightings: &[Weighting]) -> Result<Vec<Scatter>> {
        let tables = Tables::of_weightings(self, weightings);
        let product = Product::triangle(self, source.columns(), weightings.len());
        self.walk(source, 0, &mut |job, _, mut call| {
            call.params.mode = 1;
            let call = tables.bind(job, call)?;
            product.add(job, call)
        })?;
        self.finish(|totals| {
            let scatter = |w: usize| product.scatter(totals, w, &tables.frame(source.frame, w));
            (0..weightings.len()).into_par_iter().map(scatter).collect()
        })
    }

    pub fn curvature(
        &mut self,
        source: &Source<'_>,
        batch: &Batch,
        pairs: &[(usize, usize)],
    ) -> Result<Vec<Scatter>> {
        let sets = batch.targets.len() * pairs.len();
        let tables = Tables::of_batch(self, batch, pairs)?;
        let map = Packed::new(self, &batch.map, source.frame, &batch.map.at(&source.frame.shift), None);
        let product = Product::triangle(self, source.columns(), sets);
        self.walk(source, (map.stride * VEC).max(4 * sets), &mut |job, rows, call| {
            let aux = Some(job.project_to(Role::Values, &map, &call)?);
            let values = Some(job.window(Role::Weights, 4 * sets * rows.len())?);
            let params =
                Params { mode: 2, aux_stride: map.stride as u32, count: rows.len() as u32, ..call.params };
            let mut call = tables.bind(job, Call { params, aux, values, ..call })?;
            for items in steps(0..sets, GRID) {
                call.params.first_item = items.start as u32;
                job.dispatch(Kernel::Curvature, &call, [items.len(), rows.len().div_ceil(job.threads())])?;
            }
            product.add(job, call)
        })?;
        self.finish(|totals| {
            let frame = |set: usize| tables.frame(source.frame, batch.targets[set / pairs.len()].weighting);
            (0..sets).into_par_iter().map(|set| product.scatter(totals, set, &frame(set))).collect()
        })
    }
}
