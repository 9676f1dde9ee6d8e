//! From decision values to probabilities and classes. One column of values means two classes; more mean softmax.

use fearless_simd::Simd;
use fearless_simd::prelude::*;
use ndarray::{Array2, ArrayView2};

use super::ahead::Ahead;
use super::job::map_each;
use super::losses::{Softmax, largest, logistic};
use super::transpose::transpose;
use super::vector::{Buffer, MOST_LANES, Vector, get, log1p, put, splat, stride_for, whole};
use crate::backend::{Host, Prediction};
use crate::error::Result;
use crate::real::{Real, flat_mut, zeros};
use crate::simd::{SimdLevel, with_simd};

/// Values in one task. Input of up to this size is done on the calling thread, and needs no thread pool.
const TASK_VALUES: usize = 1 << 15;

impl Host {
    /// Each row's probability of each class, or its logarithm.
    pub fn probabilities<T: Real>(&self, z: Array2<T>, kind: Prediction) -> Result<Array2<T>> {
        self.install_unless(z.len() <= TASK_VALUES, || apply(self.simd, z, kind))
    }

    /// Each row's first largest column; for one column, whether it is positive.
    pub fn classes<T: Real>(&self, z: ArrayView2<'_, T>) -> Result<Vec<u32>> {
        self.install_unless(z.len() <= TASK_VALUES, || Ok(classes(self.simd, z)))
    }
}

fn classes<T: Real>(simd: SimdLevel, z: ArrayView2<'_, T>) -> Vec<u32> {
    let (width, z) = (z.ncols(), z.as_standard_layout());
    let (mut classes, step) = (vec![0; z.nrows()], TASK_VALUES.div_ceil(width));
    let tasks = z.as_slice().unwrap_or_default().chunks(step * width).zip(classes.chunks_mut(step));
    map_each(tasks.collect(), |(z, classes)| {
        let mut lines = Lines::new(simd, width, classes.len());
        for (z, classes) in z.chunks(lines.rows * width).zip(classes.chunks_mut(lines.rows)) {
            lines.compute(z, Prediction::Classes);
            classes.iter_mut().zip(&*lines.values).for_each(|(class, value)| *class = whole(*value) as u32);
        }
    });
    classes
}

fn apply<T: Real>(simd: SimdLevel, z: Array2<T>, link: Prediction) -> Result<Array2<T>> {
    let mut z = if z.is_standard_layout() { z } else { z.as_standard_layout().into_owned() };
    let (n, width) = z.dim();
    let step = TASK_VALUES.div_ceil(width);
    if width > 1 {
        map_each(flat_mut(&mut z).chunks_mut(step * width).collect(), |z| {
            let mut lines = Lines::new(simd, width, z.len() / width);
            for z in z.chunks_mut(lines.rows * width) {
                lines.compute(z, link);
                lines.write(z);
            }
        });
        return Ok(z);
    }
    let mut out = zeros(n, 2)?;
    map_each(
        flat_mut(&mut z).chunks(step).zip(flat_mut(&mut out).chunks_mut(2 * step)).collect(),
        |(z, out)| {
            let mut lines = Lines::new(simd, 1, z.len());
            for (z, out) in z.chunks(lines.rows).zip(out.chunks_mut(2 * lines.rows)) {
                lines.compute(z, link);
                lines.write(out);
            }
        },
    );
    Ok(out)
}

/// A block of rows, with one line per class.
struct Lines<T> {
    simd: SimdLevel,
    width: usize,
    rows: usize,
    stride: usize,
    values: Buffer<T>,
}

impl<T: Real> Lines<T> {
    fn new(simd: SimdLevel, width: usize, rows: usize) -> Self {
        let rows = rows.min(2048usize.div_ceil(width)).next_multiple_of(MOST_LANES);
        let stride = stride_for::<T>(rows);
        Self { simd, width, rows, stride, values: Buffer::new(width.max(2) * stride) }
    }

    #[inline(never)]
    fn compute(&mut self, z: &[T], link: Prediction) {
        let Self { simd, width, stride, .. } = *self;
        let rows = z.len() / width;
        transpose(simd, (rows, width), (z, width), (&mut self.values, stride), &mut Ahead::idle());
        with_simd!(simd, simd => link_lines(simd, link, &mut self.values, (stride, width), rows))
    }

    fn write(&self, out: &mut [T]) {
        let classes = self.width.max(2);
        let shape = (classes, out.len() / classes);
        transpose(self.simd, shape, (&self.values, self.stride), (out, classes), &mut Ahead::idle());
    }
}

#[inline(always)]
fn link_lines<T: Real, S: Simd>(
    simd: S,
    link: Prediction,
    z: &mut [T],
    (stride, width): (usize, usize),
    rows: usize,
) {
    let (zero, one) = (splat::<T, S>(simd, 0.0), splat::<T, S>(simd, 1.0));
    // The logarithm of the smallest normal number.
    let floor = T::PRECISION.pick(-87.3, -708.3);
    for at in (0..rows).step_by(Vector::<T, S>::LEN) {
        let z = &mut z[at..];
        let value = get(simd, z, 0);
        let positive = value.simd_gt(zero);
        if link == Prediction::Classes {
            let class =
                if width == 1 { positive.select(one, zero) } else { largest(simd, z, stride, width).1 };
            put(simd, z, 0, class);
        } else if width == 1 {
            let (small, loss) = logistic::<T, S>(simd, value.abs(), floor);
            let (likely, unlikely) = if link == Prediction::Probabilities {
                (one / (one + small), small / (one + small))
            } else {
                (-loss, -loss - value.abs())
            };
            put(simd, z, 0, positive.select(unlikely, likely));
            put(simd, z, stride, positive.select(likely, unlikely));
        } else if link == Prediction::Probabilities {
            let share = one / (Softmax::new::<true>(simd, z, (stride, width), zero, floor).others + one);
            for k in 0..width {
                put(simd, z, k * stride, get(simd, z, k * stride) * share);
            }
        } else {
            let softmax = Softmax::new::<false>(simd, z, (stride, width), zero, floor);
            let excess = log1p::<T, S>(simd, softmax.others);
            for k in 0..width {
                put(simd, z, k * stride, get(simd, z, k * stride) - softmax.top - excess);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn agrees_with_scalar_formulas<T: Real>(simd: SimdLevel, (n, width): (usize, usize)) {
        let draw = |(i, k): (usize, usize)| match i % 5 {
            0 => 0.0,
            1 => -240.0 * (k + 1) as f64,
            _ => (crate::backend::rows::uniform((i * width + k) as u64) - 0.5) * (i % 60) as f64,
        };
        let z = Array2::from_shape_fn((n, width), |at| T::of(draw(at)));
        let [p, log_p] = [Prediction::Probabilities, Prediction::LogProbabilities]
            .map(|link| apply(simd, z.clone(), link).unwrap());
        for (i, class) in classes(simd, z.view()).into_iter().enumerate() {
            let row: Vec<f64> =
                (width == 1).then_some(0.0).into_iter().chain(z.row(i).iter().map(|z| z.f64())).collect();
            let best = (0..row.len()).fold(0, |best, k| if row[k] > row[best] { k } else { best });
            assert_eq!(class as usize, best);
            let others: f64 = (0..row.len()).filter(|&k| k != best).map(|k| (row[k] - row[best]).exp()).sum();
            for k in 0..row.len() {
                let expected = row[k] - row[best] - others.ln_1p();
                for (found, expected) in [(log_p[[i, k]], expected), (p[[i, k]], expected.exp())] {
                    let allowed = 40.0 * T::PRECISION.epsilon() * expected.abs() + 1e-37;
                    assert!((found.f64() - expected).abs() <= allowed, "{found} for {expected} from {row:?}");
                }
            }
        }
    }

    #[test]
    fn links_keep_relative_accuracy() {
        for simd in SimdLevel::available() {
            for shape in [(1, 1), (1, 5), (40_000, 1), (301, 2), (301, 3), (4001, 10), (67, 16), (97, 101)] {
                agrees_with_scalar_formulas::<f32>(simd, shape);
                agrees_with_scalar_formulas::<f64>(simd, shape);
            }
        }
    }
}
