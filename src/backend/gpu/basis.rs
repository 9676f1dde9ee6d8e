//! The coordinates that rows are stored in on the device.

use ndarray::{Array2, ArrayView1, ArrayView2, Axis};
use rayon::prelude::*;

use crate::backend::frame::{Frame, power_of_two, probe_rows};
use crate::backend::{Affine, RowData};
use crate::error::Result;
use crate::real::Precision;
use crate::view::View;

/// Scales stay within 2^±this, so that the product of two fits an `f64`.
const EXPONENTS: i64 = 500;

const MOST_PROBED: usize = 1 << 22;

/// A frame, with the rows that it was taken from.
#[derive(Clone)]
pub struct Basis {
    pub frame: Frame,
    probes: Array2<f64>,
}

/// The power of two that brings a magnitude to between 1 and 2.
pub fn gain_for(magnitude: f64) -> f64 {
    1.0 / power_of_two(magnitude, EXPONENTS)
}

/// For each output of `map`, the factor that brings its largest term on rows of this `scale` to about 1.
pub fn gains(map: &Affine, scale: &[f64], biases: &[f64]) -> Vec<f64> {
    let gain = |(output, bias): (usize, &f64)| {
        let terms = map.coef.row(output).into_iter().zip(scale);
        gain_for(terms.fold(bias.abs(), |most, (c, scale)| most.max((c / scale).abs())))
    };
    biases.par_iter().enumerate().with_min_len(1 + (1 << 14) / scale.len()).map(gain).collect()
}

impl Basis {
    pub fn of(x: View<'_>, data: &RowData<'_>) -> Result<Self> {
        let (rows, mut frame) = (probe_rows(x.dim().0, data.weights), Frame::of(x, data));
        // Fewer where the rows are sparse and very long.
        let step = x.sparse().map_or(1, |_| (rows.len() * x.dim().1).div_ceil(MOST_PROBED).clamp(1, 10));
        let probes: Array2<f64> = x.gather(rows.len().div_ceil(step), &|i| rows[i * step])?;
        if let Some(x) = x.sparse() {
            frame.scale =
                x.largest().into_iter().map(|most| if most > 0.0 { gain_for(most) } else { 1.0 }).collect();
        } else if x.precision() == Precision::Double {
            // Probes that are all 0 give no scale, and narrowing with a wrong one could flush the column to 0.
            frame.scale.par_iter_mut().enumerate().with_min_len(16).for_each(|(j, scale)| {
                if probes.column(j).iter().all(|&v| v == 0.0) {
                    let counts = |&row: &usize| x.get(row, j) != 0.0 && data.weight(row) > 0.0;
                    let first =
                        (0..x.dim().0).find(counts).or_else(|| (0..x.dim().0).find(|&r| x.get(r, j) != 0.0));
                    *scale = gain_for(first.map_or(0.0, |row| x.get(row, j).abs()));
                }
            });
        }
        Ok(Self { frame, probes })
    }

    /// From the rows that [`probe_rows`] names.
    pub fn of_probes(probes: ArrayView2<'_, f32>, data: &RowData<'_>, rows: &[usize]) -> Self {
        let frame = Frame::of(View::F32(probes), &RowData::default()).weighted_as(data, rows);
        Self { frame, probes: probes.mapv(f64::from) }
    }

    /// The basis of some of the columns.
    pub fn select(&self, columns: &[usize]) -> Self {
        let pick = |all: &[f64]| columns.iter().map(|&j| all[j]).collect();
        let frame = Frame { shift: pick(&self.frame.shift), scale: pick(&self.frame.scale), ..self.frame };
        Self { frame, probes: self.probes.select(Axis(1), columns) }
    }

    pub fn columns(&self) -> usize {
        self.frame.shift.len()
    }

    /// The basis of the rows as mapped by `map`.
    pub fn mapped(&self, map: &Affine) -> Self {
        let probes =
            (&self.probes - &ArrayView1::from(&map.origin)).dot(&map.coef.t()) + ArrayView1::from(&map.bias);
        let shift = Frame::of(View::F64(probes.view()), &RowData::default()).shift;
        let biases: Vec<f64> =
            map.at(&self.frame.shift).iter().zip(&shift).map(|(at, shift)| at - shift).collect();
        let scale = gains(map, &self.frame.scale, &biases);
        Self { frame: Frame { shift, scale, weight_unit: self.frame.weight_unit }, probes }
    }

    /// Whether rows stored in this frame give `map` about as accurately as rows less its origin would.
    /// They do not when outliers have drawn the shift far from the origin.
    pub fn suits(&self, map: &Affine) -> bool {
        let (sizes, origin) = (map.coef.abs(), ArrayView1::from(&map.origin));
        let detour = sizes.dot(&(&ArrayView1::from(&self.frame.shift) - &origin).abs());
        let direct = (&self.probes - &origin).abs().dot(&sizes.t()) + ArrayView1::from(&map.bias).abs();
        direct
            .rows()
            .into_iter()
            .all(|row| row.iter().zip(&detour).all(|(direct, detour)| *detour <= 32.0 * direct))
    }

    /// The frame centred on `origin`.
    pub fn about(&self, origin: &[f64]) -> Frame {
        let Frame { shift, scale, weight_unit } = &self.frame;
        let scale = (0..origin.len()).map(|j| scale[j].min(gain_for((shift[j] - origin[j]).abs()))).collect();
        Frame { shift: origin.to_vec(), scale, weight_unit: *weight_unit }
    }

    /// Whether this frame is about as good for the rows that `other` was taken from as its own.
    pub fn serves(&self, other: &Basis) -> bool {
        other.probes.columns().into_iter().enumerate().all(|(j, probes)| {
            let (low, high) = probes.fold((f64::MAX, f64::MIN), |(low, high), &v| (low.min(v), high.max(v)));
            let margin = 4.0 * (high - low).max(if low == high { 1e-30 } else { 0.0 });
            let ratio = self.frame.scale[j] / other.frame.scale[j];
            (low - margin..=high + margin).contains(&self.frame.shift[j]) && (1e-6..1e6).contains(&ratio)
        })
    }
}
