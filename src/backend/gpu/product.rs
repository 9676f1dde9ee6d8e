//! Products that sum over rows: the tiles of `shaders/scatter.wgsl`, and their totals.

use super::job::{Call, Grid, Job, READ};
use super::kernel::{Kernel, Product, Tile};
use super::packed::X_GAIN;
use super::params;
use super::settings::Fault;
use super::totals::{Total, Totals};
use crate::error::Result;

/// The most terms in one `f32` sum. PCA's allowance for outliers rests on this.
const TERMS: usize = 512;

/// The running sums of one or more products, tile by tile.
pub struct Tiled {
    pub tile: Tile,
    product: Product,
    pub params: params::Scatter,
    total: Total,
    /// What undoes the gains.
    unit: f64,
}

impl Tiled {
    /// The lower triangles of `sets` products of X with itself.
    pub fn triangles(job: &mut Job<'_>, tile: Tile, product: Product, columns: usize, sets: usize) -> Self {
        let side = columns.div_ceil(tile.width);
        Self::new(job, tile, product, (side * (side + 1) / 2, 0), sets, X_GAIN)
    }

    /// The product of `outputs` residuals with X. Matrix units see those times `gain`.
    pub fn rectangle(job: &mut Job<'_>, tile: Tile, (outputs, columns): (usize, usize), gain: f64) -> Self {
        let across = columns.div_ceil(tile.width);
        let mut tiled = Self::new(
            job,
            tile,
            Product::Residuals,
            (outputs.div_ceil(tile.height) * across, across),
            1,
            gain,
        );
        tiled.params.value_quads = outputs.div_ceil(4) as u32;
        tiled
    }

    fn new(
        job: &mut Job<'_>,
        tile: Tile,
        product: Product,
        (tiles, across): (usize, usize),
        sets: usize,
        gain: f64,
    ) -> Self {
        let [a_gain, b_gain] =
            [gain, X_GAIN].map(|gain| if tile.units.is_some() { gain as f32 } else { 1.0 });
        let wrong = tile.units.is_some() && job.space.settings.fault == Some(Fault::WrongProducts);
        let (tiles, tiles_across) = (tiles as u32, across as u32);
        let params = params::Scatter { tiles, tiles_across, a_gain, b_gain, ..Default::default() };
        let total = job.total(sets * tiles as usize, tile.height * (tile.width + 2) / 4 + 1);
        Self {
            tile,
            product,
            params,
            total,
            unit: f64::from(1 + u8::from(wrong)) / f64::from(a_gain * b_gain),
        }
    }

    /// Adds a piece, with any values that it needs as the call's input.
    pub fn add(&self, job: &mut Job<'_>, call: &Call) -> Result<()> {
        let Self { tile, product, params, total, .. } = *self;
        let diagonal = product != Product::Residuals && params.tiles == 1;
        // A rough product truncates each of its terms, so it takes fewer.
        let longest = tile.rows_per_term()
            * if tile.units.is_some_and(|units| !units.exact) { TERMS / 2 } else { TERMS };
        let runs = (longest.min(tile.rows_per_term().max(4) * 256), longest);
        let grid = Grid::new(
            call.piece.end_row as usize,
            total.items,
            tile.step,
            runs,
            tile.width * tile.height.max(READ),
        );
        job.run(Kernel::Scatter { tile, product, diagonal }, params, call, grid, Some(total))
    }

    fn item(&self, set: usize, i: usize, j: usize) -> usize {
        let (i, j, across) = (i / self.tile.height, j / self.tile.width, self.params.tiles_across as usize);
        set * self.params.tiles as usize + if across == 0 { i * (i + 1) / 2 } else { i * across } + j
    }

    /// Writes the start of row `i`.
    pub fn row(&self, totals: Totals<'_>, set: usize, i: usize, out: &mut [f64]) {
        let Tile { height, width, .. } = self.tile;
        for (tile, out) in out.chunks_mut(width).enumerate() {
            totals.read(self.total, self.item(set, i, tile * width), i % height * width, out);
        }
        out.iter_mut().for_each(|value| *value *= self.unit);
    }

    /// Σ s·aᵢ, and the sum that checks matrix units.
    pub fn sums(&self, totals: Totals<'_>, set: usize, i: usize) -> [f64; 2] {
        let Tile { height, width, .. } = self.tile;
        let unit = 1.0 / f64::from(self.params.a_gain);
        let get =
            |line: usize| totals.get(self.total, self.item(set, i, 0), height * (width + line) + i % height);
        [get(0) * unit, get(1) * unit * unit]
    }

    /// Σ s.
    pub fn weight(&self, totals: Totals<'_>, set: usize) -> f64 {
        totals.get(self.total, self.item(set, 0, 0), self.tile.height * (self.tile.width + 2))
    }
}
