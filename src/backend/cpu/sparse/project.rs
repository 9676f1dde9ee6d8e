//! A map of a few sparse rows, which reads only the coefficients that they meet.

use ndarray::Array2;

use crate::backend::Affine;
use crate::error::Result;
use crate::real::{Real, zeros};
use crate::sparse::{Shifts, SparseView};

/// `shifts` must be the map's origin in their columns.
pub fn project_few<T: Real>(x: SparseView<'_>, shifts: &Shifts, map: &Affine) -> Result<Array2<T>> {
    let (lines, mut out) = (x.lines::<f64>(shifts), zeros(x.dim().0, map.outputs())?);
    let mut offsets = Vec::new();
    // Most of an origin is 0, unless it is a mean.
    for (block, origin) in map.origin.chunks(64).enumerate() {
        if origin.iter().fold(0, |any, value| any | value.to_bits()) != 0 {
            offsets
                .extend((block * 64..).zip(origin).filter(|&(j, &origin)| origin != 0.0 && !shifts.has(j)));
        }
    }
    for ((mut out, coef), bias) in out.columns_mut().into_iter().zip(map.coef.rows()).zip(&map.bias) {
        let at_zero = bias - offsets.iter().map(|&(j, origin)| origin * coef[j]).sum::<f64>();
        for (row, out) in out.iter_mut().enumerate() {
            *out = T::of(at_zero + lines.line(row).map(|(j, value)| value * coef[j]).sum::<f64>());
        }
    }
    Ok(out)
}
