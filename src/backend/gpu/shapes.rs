//! Which variant of a kernel suits a shape, on some hardware. Few variants keep the start-up short.

use super::kernel::{Kernel, Link, Tile, Units};
use super::settings::Tiles;
use crate::backend::Pass;

/// With at most this many outputs a product is bound by reading X, and takes a narrow tile of plain arithmetic.
pub const FEW_OUTPUTS: usize = 16;
/// Up to this many models, keeping four at a time in registers beats two products.
pub const REGISTER_MODELS: usize = 12;
/// The workgroup memory that the largest tiles take: of plain arithmetic, and on matrix units for each value of a block.
const PLAIN_BYTES: usize = 32 << 10;
const UNITS_BYTES: usize = 176;

#[derive(Clone, Copy, Debug)]
pub struct Shapes {
    threads: usize,
    edge: usize,
    workgroup_bytes: usize,
    /// The matrix units, if any, for products that sum over columns and for those that sum over rows.
    over_columns: Option<Units>,
    over_rows: Option<Units>,
    /// Whether the rows are sparse, and take the kernel of their own.
    pub is_sparse: bool,
}

impl Shapes {
    /// Whether the smallest tiles on `units` fit.
    pub fn can_use(units: Units, workgroup_bytes: usize) -> bool {
        workgroup_bytes >= 128 * units.side.pow(2)
    }

    /// Plain arithmetic in these tiles, or the largest that fit.
    pub fn new(Tiles { threads, edge, .. }: Tiles, workgroup_bytes: usize) -> Self {
        let fits = workgroup_bytes >= PLAIN_BYTES;
        let (threads, edge) = if fits { (threads, edge) } else { (threads.min(128), edge.min(64)) };
        Self { threads, edge, workgroup_bytes, over_columns: None, over_rows: None, is_sparse: false }
    }

    pub fn for_sparse(self, is_sparse: bool) -> Self {
        Self { is_sparse, ..self }
    }

    pub fn with_units(self, over_columns: Option<Units>, over_rows: Option<Units>) -> Self {
        Self { over_columns, over_rows, ..self }
    }

    /// Whether a pass over this many columns would use matrix units.
    pub fn takes_units(&self, pass: &Pass, columns: usize) -> bool {
        match pass {
            Pass::Scatter(_) | Pass::Curvature { .. } => self.scatter(columns, columns).units.is_some(),
            Pass::Gradient(batch) | Pass::Evaluate { batch, .. } => {
                self.over_columns.is_some() && batch.map.outputs() > REGISTER_MODELS
            }
            _ => false,
        }
    }

    /// The edge of the largest tile on `units`.
    pub fn units_edge(&self, units: Units) -> usize {
        units.side * if self.workgroup_bytes >= UNITS_BYTES * units.side.pow(2) { 8 } else { 4 }
    }

    fn on_units(&self, units: Units, height: usize, width: usize) -> Tile {
        let subgroups = if height.min(width) >= 8 * units.side { 8 } else { 4 };
        let threads = (subgroups * units.subgroup).min(2 * height);
        Tile { threads, height, width, step: (16 * threads / height).max(2 * units.side), units: Some(units) }
    }

    /// For a product that sums over rows, with a result of this size.
    pub fn scatter(&self, outputs: usize, columns: usize) -> Tile {
        let edge = |count: usize, least: usize, most: usize| count.next_power_of_two().clamp(least, most);
        if let Some(units) = self.over_rows.filter(|units| outputs > FEW_OUTPUTS && columns > 2 * units.side)
        {
            let [height, width] = [outputs, columns].map(|n| edge(n, 4 * units.side, self.units_edge(units)));
            return Tile { step: 2 * units.side, ..self.on_units(units, height, width) };
        }
        let [height, width] = [outputs, columns].map(|count| edge(count, FEW_OUTPUTS, self.edge));
        let threads = if height * width > 64 * 64 { self.threads } else { self.threads.min(128) };
        // The staged lines take no more memory than the results that pass through it afterwards.
        Tile { threads, height, width, step: 1 << (32 * threads / (height + width)).ilog2(), units: None }
    }

    /// For a product that sums over columns.
    pub fn project(&self, outputs: usize) -> Tile {
        if let Some(units) = self.over_columns.filter(|_| outputs > FEW_OUTPUTS) {
            let edge = self.units_edge(units);
            return self.on_units(units, edge, outputs.next_power_of_two().clamp(4 * units.side, edge));
        }
        let threads = self.threads.min(128);
        let width = if outputs <= 2 * FEW_OUTPUTS { FEW_OUTPUTS } else { self.edge.min(64) };
        Tile { threads, height: threads, width, step: 16, units: None }
    }

    /// The kernel that gives the gradients of `models` in one read of X, if their sums fit in registers.
    ///
    /// Teams add by shuffles within subgroups of at least `subgroup`.
    pub fn fused(&self, models: usize, columns: usize, link: Link, subgroup: usize) -> Option<Kernel> {
        let team = columns.div_ceil(16).next_power_of_two();
        if models <= REGISTER_MODELS && team <= self.threads {
            let (threads, models) = (self.threads.min(128).max(team), if models == 1 { 1 } else { 4 });
            return Some(Kernel::Gradient { threads, team, models, subgroup: subgroup.min(team), link });
        }
        let units = self.over_columns.filter(|&units| columns <= self.units_edge(units))?;
        let columns = columns.next_multiple_of(2 * units.side);
        Some(Kernel::Batch { threads: 4 * units.subgroup, columns, step: 2 * units.side, units, link })
    }

    /// The numbers of models at which a shrinking batch changes kernels.
    pub fn smaller_batches(models: usize) -> impl Iterator<Item = usize> {
        [1, REGISTER_MODELS, FEW_OUTPUTS, 32, 64].into_iter().filter(move |&count| count < models)
    }
}

impl Tile {
    /// The rows in each of which an invocation adds one term to a sum.
    pub fn rows_per_term(&self) -> usize {
        self.units.map_or(64 * self.threads / (self.height * self.width), |units| units.side)
    }
}
