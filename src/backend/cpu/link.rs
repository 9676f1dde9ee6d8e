//! From decision values to probabilities and classes. One column of values means two classes; more mean softmax.

use fearless_simd::Simd;
use fearless_simd::prelude::*;
use ndarray::Array2;

use super::ahead::Ahead;
use super::job::map_each;
use super::losses::{Softmax, largest, logistic};
use super::transpose::transpose;
use super::vector::{Buffer, MOST_LANES, Vector, get, log1p, put, splat, stride_for};
use crate::backend::{Host, Prediction};
use crate::error::Result;
use crate::real::{Real, flat_mut, zeros};
use crate::simd::{SimdLevel, with_simd};

/// Values in one task. Input of up to this size is done on the calling thread, and needs no thread pool.
const TASK_VALUES: usize = 1 << 15;

impl Host {
    /// The prediction from each row of decision values that were computed elsewhere.
    pub fn link<T: Real>(&self, z: Array2<T>, kind: Prediction) -> Result<Array2<T>> {
        let (z, (n, width)) = (z.as_standard_layout(), z.dim());
        let (results, step) = (kind.width(width), TASK_VALUES.div_ceil(width));
        let mut out = zeros(n, results)?;
        let tasks = z.as_slice().unwrap_or_default().chunks(step * width);
        let tasks = tasks.zip(flat_mut(&mut out).chunks_mut(step * results)).collect();
        let predict = |(z, out): (&[T], &mut [T])| {
            let most = (z.len() / width).min(2048usize.div_ceil(width)).next_multiple_of(MOST_LANES);
            let stride = stride_for::<T>(most);
            let mut lines = Buffer::new(width.max(2) * stride);
            for (z, out) in z.chunks(most * width).zip(out.chunks_mut(most * results)) {
                let (rows, ahead) = (z.len() / width, &mut Ahead::idle());
                transpose(self.simd, (rows, width), (z, width), (&mut lines, stride), ahead);
                link(self.simd, kind, &mut lines, (stride, width), rows);
                transpose(self.simd, (results, rows), (&lines, stride), (out, results), ahead);
            }
        };
        self.install_unless(n <= step, || Ok(map_each(tasks, predict)))?;
        Ok(out)
    }
}

/// Replaces `width` lines of decision values by those of the prediction. There must be room for two.
#[inline(never)]
pub(super) fn link<T: Real>(
    level: SimdLevel,
    kind: Prediction,
    z: &mut [T],
    (stride, width): (usize, usize),
    rows: usize,
) {
    with_simd!(level, simd => link_lines(simd, kind, z, (stride, width), rows))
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
        let [p, log_p, classes] =
            [Prediction::Probabilities, Prediction::LogProbabilities, Prediction::Classes]
                .map(|kind| Host { simd, ..Host::default() }.link(z.clone(), kind).unwrap());
        for (i, class) in classes.into_iter().enumerate() {
            let row: Vec<f64> =
                (width == 1).then_some(0.0).into_iter().chain(z.row(i).iter().map(|z| z.f64())).collect();
            let best = (0..row.len()).fold(0, |best, k| if row[k] > row[best] { k } else { best });
            assert_eq!(class.f64() as usize, best);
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
