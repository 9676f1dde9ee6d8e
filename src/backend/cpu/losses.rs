//! Losses and their derivatives on lines of decision values, a vector of rows at a time.
//!
//! Small losses, residuals and curvatures keep their relative accuracy: none is found by subtracting from 1.

use fearless_simd::Simd;
use fearless_simd::prelude::*;

use super::vector::{MOST_LANES, Vector, add_at, exp, get, log1p, log1p_unit, put, splat};
use crate::backend::{Loss, Target};
use crate::real::Real;
use crate::simd::{SimdLevel, with_simd};

/// Below this exponent a row's share is taken as 0, which keeps later products clear of slow subnormal numbers.
#[inline(always)]
fn negligible<T: Real>() -> f64 {
    T::PRECISION.pick(-60.0, -600.0)
}

/// The shape of some decision values, and their rows' classes.
#[derive(Clone, Copy)]
pub(super) struct Scored<'a, T> {
    pub rows: usize,
    pub stride: usize,
    /// Padded to a whole vector.
    pub labels: &'a [T],
}

#[inline(never)]
pub(super) fn all_finite<T: Real>(level: SimdLevel, values: &[T]) -> bool {
    with_simd!(level, _simd => values.iter().fold(true, |all, &v| all & (v * T::default() == T::default())))
}

/// For margin a: e^−|a|, and log(1 + e^−a).
#[inline(always)]
pub(super) fn logistic<T: Real, S: Simd>(
    simd: S,
    margin: Vector<T, S>,
    floor: f64,
) -> (Vector<T, S>, Vector<T, S>) {
    let (small, zero) = (exp::<T, S>(simd, -margin.abs(), floor), splat::<T, S>(simd, 0.0));
    (small, log1p_unit::<T, S>(simd, small) - margin.simd_gt(zero).select(zero, margin))
}

/// The largest value of each of a vector of rows, and the first class that has it.
#[inline(always)]
pub(super) fn largest<T: Real, S: Simd>(
    simd: S,
    z: &[T],
    stride: usize,
    classes: usize,
) -> (Vector<T, S>, Vector<T, S>) {
    let zero = splat::<T, S>(simd, 0.0);
    let (mut top, mut best, mut class) = (get(simd, z, 0), zero, zero);
    for k in 1..classes {
        class += T::of(1.0);
        let value = get(simd, z, k * stride);
        let better = value.simd_gt(top);
        (top, best) = (better.select(value, top), better.select(class, best));
    }
    (top, best)
}

/// The softmax of a vector of rows.
pub(super) struct Softmax<T: Real, S: Simd> {
    pub top: Vector<T, S>,
    pub best: Vector<T, S>,
    /// Σ e^(z − top) over all classes but the best.
    pub others: Vector<T, S>,
    /// The same sum over all classes but the row's own.
    wrong: Vector<T, S>,
    /// top − z of the row's own class.
    shortfall: Vector<T, S>,
}

impl<T: Real, S: Simd> Softmax<T, S> {
    /// Replaces z with e^(z − top) if `REPLACE`.
    #[inline(always)]
    pub fn new<const REPLACE: bool>(
        simd: S,
        z: &mut [T],
        (stride, classes): (usize, usize),
        labels: Vector<T, S>,
        floor: f64,
    ) -> Self {
        let ((top, best), zero) = (largest(simd, z, stride, classes), splat::<T, S>(simd, 0.0));
        let (mut others, mut wrong, mut own, mut class) = (zero, zero, zero, zero);
        for k in 0..classes {
            let below = get(simd, z, k * stride) - top;
            let (share, is_own) = (exp::<T, S>(simd, below, floor), labels.simd_eq(class));
            others = best.simd_eq(class).select(others, others + share);
            (wrong, own) = (is_own.select(wrong, wrong + share), is_own.select(below, own));
            if REPLACE {
                put(simd, z, k * stride, share);
            }
            class += T::of(1.0);
        }
        Self { top, best, others, wrong, shortfall: -own }
    }

    #[inline(always)]
    fn loss(&self, simd: S) -> Vector<T, S> {
        log1p::<T, S>(simd, self.others) + self.shortfall
    }
}

/// Replaces the decision values of some models with weight × the loss's derivative.
///
/// Adds to `sums`, which holds [`MOST_LANES`] partial sums of each model's loss and then of each of its residuals.
/// The weights end in zeros. A row of weight 0 gives exactly 0, even if its values have overflowed.
#[inline(never)]
pub(super) fn residuals<T: Real>(
    level: SimdLevel,
    (loss, targets): (Loss, &[Target]),
    scored: Scored<'_, T>,
    weights: &[T],
    z: &mut [T],
    sums: &mut [T],
) {
    let width = loss.width();
    with_simd!(level, simd => for (model, target) in targets.iter().enumerate() {
        let z = &mut z[model * width * scored.stride..];
        let sums = &mut sums[model * (width + 1) * MOST_LANES..];
        match loss {
            Loss::Softmax(classes) => softmax_residuals(simd, classes, scored, weights, z, sums),
            Loss::Logistic => line_residuals(simd, (Loss::Logistic, target), scored, weights, z, sums),
            Loss::SquaredHinge => line_residuals(simd, (Loss::SquaredHinge, target), scored, weights, z, sums),
            Loss::Squares => line_residuals(simd, (Loss::Squares, target), scored, weights, z, sums),
        }
    })
}

/// [`Target::is_positive`] for class numbers that are held as floats.
#[inline(always)]
fn positives<T: Real, S: Simd>(
    simd: S,
    target: &Target,
    labels: Vector<T, S>,
) -> <Vector<T, S> as SimdBase<S>>::Mask {
    if target.is_bit {
        let halves = labels * T::of(0.5 / f64::from(target.positive));
        (halves - halves.floor()).simd_ge(splat::<T, S>(simd, 0.5))
    } else {
        labels.simd_eq(splat::<T, S>(simd, target.positive.into()))
    }
}

#[inline(always)]
fn line_residuals<T: Real, S: Simd>(
    simd: S,
    (loss, target): (Loss, &Target),
    scored: Scored<'_, T>,
    weights: &[T],
    z: &mut [T],
    sums: &mut [T],
) {
    let (zero, one, lanes) = (splat::<T, S>(simd, 0.0), splat::<T, S>(simd, 1.0), Vector::<T, S>::LEN);
    let boost = T::of(target.positive_weight);
    let (mut total, mut bias, len) = (zero, zero, scored.rows.next_multiple_of(lanes));
    let inputs = weights[..len].chunks_exact(lanes).zip(scored.labels[..len].chunks_exact(lanes));
    for (z, (weights, labels)) in z[..len].chunks_exact_mut(lanes).zip(inputs) {
        let (weight, is_positive) =
            (get(simd, weights, 0), positives::<T, S>(simd, target, get(simd, labels, 0)));
        let weight = if loss == Loss::Squares { weight } else { is_positive.select(weight * boost, weight) };
        let value = weight.simd_gt(zero).select(get(simd, z, 0), zero);
        let (margin, downhill) = (is_positive.select(value, -value), is_positive.select(-weight, weight));
        let (cost, residual) = match loss {
            Loss::Logistic => {
                let (small, cost) = logistic::<T, S>(simd, margin, negligible::<T>());
                (cost, downhill * margin.simd_gt(zero).select(small, one) / (one + small))
            }
            Loss::SquaredHinge => {
                let gap = margin.simd_ge(one).select(zero, one - margin);
                (gap * gap, downhill * (gap + gap))
            }
            _ => (value * value * T::of(0.5), weight * value),
        };
        (total, bias) = (weight.mul_add(cost, total), bias + residual);
        put(simd, z, 0, residual);
    }
    add_at(simd, sums, 0, total);
    add_at(simd, sums, MOST_LANES, bias);
}

#[inline(always)]
fn softmax_residuals<T: Real, S: Simd>(
    simd: S,
    classes: usize,
    Scored { rows, stride, labels }: Scored<'_, T>,
    weights: &[T],
    z: &mut [T],
    sums: &mut [T],
) {
    let zero = splat::<T, S>(simd, 0.0);
    let mut total = zero;
    for at in (0..rows).step_by(Vector::<T, S>::LEN) {
        let (z, weight, labels) = (&mut z[at..], get(simd, weights, at), get(simd, labels, at));
        let softmax = Softmax::new::<true>(simd, z, (stride, classes), labels, negligible::<T>());
        let (counts, share, mut class) = (weight.simd_gt(zero), weight / (softmax.others + T::of(1.0)), zero);
        total += counts.select(weight * softmax.loss(simd), zero);
        for k in 0..classes {
            let residual = labels.simd_eq(class).select(-softmax.wrong, get(simd, z, k * stride)) * share;
            let residual = counts.select(residual, zero);
            put(simd, z, k * stride, residual);
            add_at(simd, sums, (k + 1) * MOST_LANES, residual);
            class += T::of(1.0);
        }
    }
    add_at(simd, sums, 0, total);
}

/// Replaces one model's decision values with its second derivatives; for softmax, with its probabilities, where the
/// largest is written as p − 1, which is not positive and holds 1 − p accurately. A decision value that is not finite
/// gives NaN.
#[inline(never)]
pub(super) fn curvatures<T: Real>(
    level: SimdLevel,
    (loss, target): (Loss, &Target),
    scored: Scored<'_, T>,
    z: &mut [T],
) {
    with_simd!(level, simd => curvature_lines(simd, (loss, target), scored, z))
}

#[inline(always)]
fn curvature_lines<T: Real, S: Simd>(
    simd: S,
    (loss, target): (Loss, &Target),
    scored: Scored<'_, T>,
    z: &mut [T],
) {
    let (zero, one) = (splat::<T, S>(simd, 0.0), splat::<T, S>(simd, 1.0));
    let boost = splat::<T, S>(simd, target.positive_weight);
    for at in (0..scored.rows).step_by(Vector::<T, S>::LEN) {
        let (z, labels) = (&mut z[at..], get(simd, scored.labels, at));
        let (value, is_positive) = (get(simd, z, 0), positives::<T, S>(simd, target, labels));
        let (poison, weight) = (value * zero, is_positive.select(boost, one));
        let second = match loss {
            Loss::Squares => one,
            Loss::SquaredHinge => {
                is_positive.select(value, -value).simd_lt(one).select(weight + weight, zero)
            }
            Loss::Logistic => {
                let small = exp::<T, S>(simd, -value.abs(), negligible::<T>());
                weight * small / ((one + small) * (one + small))
            }
            Loss::Softmax(classes) => {
                let softmax =
                    Softmax::new::<true>(simd, z, (scored.stride, classes), labels, negligible::<T>());
                let (share, mut class) = (one / (softmax.others + one) + poison, zero);
                for k in 0..classes {
                    let part =
                        softmax.best.simd_eq(class).select(-softmax.others, get(simd, z, k * scored.stride));
                    put(simd, z, k * scored.stride, part * share);
                    class += T::of(1.0);
                }
                continue;
            }
        };
        put(simd, z, 0, second + poison);
    }
}

/// Writes one model's predicted class and log loss for each row. One line of decision values means two classes.
#[inline(never)]
pub(super) fn verdicts<T: Real>(
    level: SimdLevel,
    width: usize,
    scored: Scored<'_, T>,
    z: &mut [T],
    (predicted, losses): (&mut [T], &mut [T]),
) {
    with_simd!(level, simd => verdict_lines(simd, width, scored, z, (predicted, losses)))
}

#[inline(always)]
fn verdict_lines<T: Real, S: Simd>(
    simd: S,
    width: usize,
    scored: Scored<'_, T>,
    z: &mut [T],
    (predicted, losses): (&mut [T], &mut [T]),
) {
    let (zero, one) = (splat::<T, S>(simd, 0.0), splat::<T, S>(simd, 1.0));
    for at in (0..scored.rows).step_by(Vector::<T, S>::LEN) {
        let (value, labels) = (get(simd, z, at), get(simd, scored.labels, at));
        let (class, loss) = if width == 1 {
            let margin = labels.simd_eq(one).select(value, -value);
            (value.simd_gt(zero).select(one, zero), logistic::<T, S>(simd, margin, negligible::<T>()).1)
        } else {
            let softmax =
                Softmax::new::<false>(simd, &mut z[at..], (scored.stride, width), labels, negligible::<T>());
            (softmax.best, softmax.loss(simd))
        };
        put(simd, predicted, at, class);
        put(simd, losses, at, loss);
    }
}
