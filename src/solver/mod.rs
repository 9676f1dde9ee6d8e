//! The numerical methods: written once, in `f64`, on the host. They see rows only through passes.

pub(crate) mod damped;
pub(crate) mod dense;
pub(crate) mod eigen;
pub(crate) mod linear;
pub(crate) mod wide;
