//! What each route is expected to cost, in `f32` multiply-adds of a tuned pass. Only the shape enters, so that the
//! choice is the same at any thread count.

use super::PcaSolver;
use crate::backend::{Passes, Rates};
use crate::device::Work;
use crate::real::Precision;
use crate::solver::eigen::{Cost, HOST_PRODUCT, Krylov, Wanted, leading_cost};

/// Reading one element takes as long as this many multiply-adds.
const READ: f64 = 20.0;

/// Per component, and per column beyond those that stay in cache: allocating and moving power iteration's basis.
const BASIS: f64 = 4e4;
const CACHED_COLUMNS: usize = 8192;

/// The share of the covariance's cost that is risked on power iteration when the count is not known beforehand.
const GAMBLE: f64 = 0.4;

pub(super) struct Costs {
    direct: f64,
    power: f64,
    open_ended: bool,
    elements: f64,
    wide: bool,
    /// Whether power iteration's basis would exceed a quarter of X plus 64 MiB, and the covariance route needs less.
    bulky: bool,
}

/// Where the rows lie.
#[derive(Clone, Copy)]
pub(super) struct Place {
    /// In this process's memory, with passes on its threads. Elsewhere steps are dear.
    is_host: bool,
    rates: Rates,
}

impl Place {
    pub fn host(density: Option<f64>) -> Self {
        Self { is_host: true, rates: Rates { density, ..Rates::HOST } }
    }

    pub fn of(passes: &Passes<'_>) -> Self {
        let rates = passes.rates();
        Self { is_host: passes.borrow_rows().is_some() && rates.is_near(), rates }
    }

    fn read(&self) -> f64 {
        READ * self.rates.reading(1.0) / Rates::HOST.read
    }
}

/// The cost of multiplying by the scatter matrix, straight from the rows.
pub(super) fn power_product(rows: usize, columns: usize, precision: Precision, place: Place) -> Cost {
    let elements = precision.pick(1.0, 2.0) * rows as f64 * columns as f64;
    Cost {
        step: if place.is_host && place.rates.density.is_none() {
            5.0 * elements
        } else {
            elements * place.read() + place.rates.round_trip / 2.0
        },
        vector: place.rates.multiplying(2.7 * elements),
        few_steps: !place.is_host,
    }
}

impl Costs {
    pub fn new(rows: usize, columns: usize, wanted: Wanted, precision: Precision, place: Place) -> Self {
        let (elements, order, width) =
            (rows as f64 * columns as f64, rows.min(columns), precision.pick(1.0, 2.0));
        let products = if rows < columns {
            // The rows are widened twice, and the components are one more product.
            HOST_PRODUCT * (rows / 2 + wanted.count) as f64 + 30.0 * READ
        } else {
            place.rates.squaring(width * columns as f64 / 2.0)
        };
        let basis = 16.0 * columns as f64 * (3.0 * wanted.count as f64).max(64.0);
        Self {
            bulky: basis
                > (place.rates.stored(elements) * width + f64::from(64 << 20))
                    .max(24.0 * (order as f64).powi(2)),
            direct: elements * products + leading_cost(order, wanted),
            power: elements * width * place.read()
                + BASIS * columns.saturating_sub(CACHED_COLUMNS) as f64 * wanted.count.max(4) as f64
                + Krylov::expected_cost(
                    columns,
                    wanted.count,
                    power_product(rows, columns, precision, place),
                ),
            open_ended: wanted.share > 0.0,
            elements,
            wide: rows < columns,
        }
    }

    /// What power iteration may cost before the covariance takes over.
    pub fn power_budget(&self, solver: PcaSolver) -> f64 {
        match solver {
            PcaSolver::Auto if self.bulky => 0.0,
            PcaSolver::Auto if self.open_ended => GAMBLE * self.direct,
            PcaSolver::Auto => self.direct,
            PcaSolver::Covariance => 0.0,
            PcaSolver::Power => f64::INFINITY,
        }
    }

    pub fn starts_with_power(&self, solver: PcaSolver) -> bool {
        // With a margin, because a flat spectrum takes more steps than the usual one.
        1.1 * self.power < self.power_budget(solver)
    }

    /// What the device will be asked to do.
    pub fn work(&self, solver: PcaSolver) -> Work {
        match (self.starts_with_power(solver), self.wide) {
            (true, _) => Work { passes: 10.0, products: self.power / self.elements },
            (false, true) => Work::once(1),
            (false, false) => Work { passes: 1.0, products: self.direct / self.elements.max(1.0) },
        }
    }
}
