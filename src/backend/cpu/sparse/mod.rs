//! What the passes do differently for sparse rows. The losses, and the ways of dividing models and rows, are shared.
//!
//! X·W reads the rows where they lie. Xᵀ·R reads a copy by column, so that each thread has columns of its own. Both are
//! the one [`product`], whose vectors run across the outputs.

mod gradient;
mod moments;
mod product;
mod project;
mod scatter;

pub(super) use gradient::Transposes;
pub(super) use moments::moments;
pub(super) use product::{product, stride_of};
pub(super) use project::project_few;
pub(super) use scatter::add_squares;
