//! What a backend's passes cost, for the solvers' choice among methods.

use crate::view::View;

/// How many times as much a stored value of a sparse X costs as one of a dense X: to read, to multiply by a row of a
/// small matrix, and to multiply by another.
const SPARSE_READ: f64 = 5.0;
const SPARSE_PRODUCT: f64 = 4.0;
const SPARSE_SQUARE: f64 = 60.0;

/// The speed of a backend. The unit is the time of one `f32` operation in a matrix product on the host.
///
/// Rates are stated, not timed, so that equal calls take the same route and give the same bits.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Rates {
    /// One operation in a pass's dense matrix products.
    pub operation: f64,
    /// Reading one value of a dense X.
    pub read: f64,
    /// The share of its values that X stores, if it is sparse.
    pub density: Option<f64>,
    /// Starting a pass and getting its reply.
    pub round_trip: f64,
    /// From this many columns on, a rough curvature pass is faster than an exact one.
    pub rough_columns: usize,
    /// The same for the outputs of a gradient pass.
    pub rough_outputs: usize,
}

impl Rates {
    /// Rows in this process's memory, on its own threads.
    pub const HOST: Self = Self {
        operation: 1.0,
        read: 28.0,
        density: None,
        round_trip: 5e5,
        rough_columns: super::cpu::ROUGH_COLUMNS,
        rough_outputs: usize::MAX,
    };

    /// A graphics card, at the rates that `auto` assumes of one: 6 TFLOP/s, 300 GB/s and 0.2 ms, beside a host of
    /// 300 GFLOP/s.
    pub const CARD: Self =
        Self { operation: 0.05, read: 4.0, round_trip: 6e7, rough_columns: usize::MAX, ..Self::HOST };

    /// A card for data centres, at an assumed 100 TFLOP/s on matrix units and 3 TB/s.
    pub const DATA_CENTRE: Self = Self { operation: 0.003, read: 0.4, round_trip: 3e7, ..Self::CARD };

    /// The same place with sparse rows that store this share of their values. No pass over those is rough.
    pub fn sparse(self, density: f64) -> Self {
        Self { density: Some(density), rough_columns: usize::MAX, rough_outputs: usize::MAX, ..self }
    }

    /// The rates for `x` at this place.
    pub(crate) fn of(self, x: View<'_>) -> Self {
        let (rows, columns) = x.dim();
        x.sparse().map_or(self, |x| self.sparse(x.stored().max(rows) as f64 / (rows as f64 * columns as f64)))
    }

    /// Whether a trip costs no more than one to this process's own threads.
    pub(crate) fn is_near(&self) -> bool {
        self.round_trip <= Self::HOST.round_trip
    }

    /// How many of these values of X are stored.
    pub(crate) fn stored(&self, values: f64) -> f64 {
        values * self.density.unwrap_or(1.0)
    }

    /// Reading this many values of X, stored or not.
    pub(crate) fn reading(&self, values: f64) -> f64 {
        self.stored(values) * self.read * if self.density.is_some() { SPARSE_READ } else { 1.0 }
    }

    /// This many operations of a dense product of X with a small matrix.
    pub(crate) fn multiplying(&self, operations: f64) -> f64 {
        self.stored(operations) * self.operation * if self.density.is_some() { SPARSE_PRODUCT } else { 1.0 }
    }

    /// This many operations of a dense product of X with itself. For sparse rows that runs on the host.
    pub(crate) fn squaring(&self, operations: f64) -> f64 {
        operations * self.density.map_or(self.operation, |density| SPARSE_SQUARE * density * density)
    }
}
