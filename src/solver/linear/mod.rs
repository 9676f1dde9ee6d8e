//! Penalised linear models, solved as a batch.
//!
//! Each model minimises F = Σ s·loss(Wx + b) + ½ Σ ridgeⱼ wⱼ² + Σ lassoⱼ |wⱼ|.
//!
//! | | |
//! |---|---|
//! | the problem | [`problem`] poses it, [`survey`] looks at X, and [`objective`] gives F in the solver's coordinates |
//! | the choice of route | [`route`], by the costs in [`cost`] |
//! | the main method | [`descent`], on a [`hessian`] and a [`history`], with [`proximal`] steps for an L1 term |
//! | sparse rows of many columns | [`coordinate`] descent |
//! | methods that shrink the problem | [`working`] to some columns, [`span`] to the rows' span, [`margin`] to some rows |
//! | the end | [`stop`], which alone can declare an optimum |

mod context;
mod coordinate;
mod cost;
mod descent;
mod hessian;
mod history;
mod margin;
mod objective;
mod problem;
mod proximal;
mod route;
mod span;
mod stop;
mod survey;
mod working;

pub(crate) use context::Solution;
pub(crate) use hessian::blocks::about_origin;
pub(crate) use problem::{Intercept, Problem, Problems, Start, Units, promise};
pub(crate) use route::solve;
pub use stop::{Excess, Separation, Stop};
