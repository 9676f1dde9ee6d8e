//! What a backend's passes cost, for the solvers' choice among methods.

/// The speed of a backend. The unit is the time of one `f32` operation in a matrix product on the host.
///
/// Rates are stated, not timed, so that equal calls take the same route and give the same bits.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Rates {
    /// One operation in a pass's matrix products.
    pub operation: f64,
    /// Reading one value of X.
    pub read: f64,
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
}
