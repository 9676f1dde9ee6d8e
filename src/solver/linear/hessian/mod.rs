//! The Hessians that steer descent, from a diagonal to the exact one, and their inverses.

pub(super) mod blocks;
pub(super) mod class_rows;
pub(super) mod factor;
pub(super) mod outliers;
pub(super) mod sketch;
