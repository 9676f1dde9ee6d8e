//! The dual problem of one row, for each loss.
//!
//! A row of weight s has the residual −s·t·a, where t is its sign and a its dual value: at the optimum, minus the loss's
//! slope by the margin. For softmax the dual values are probabilities p, and the residuals s·(p − [class]). A step that
//! changes a residual by d moves the row's own decision value by −q·d.

/// The losses of one decision value.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum TwoSided {
    Logistic,
    SquaredHinge,
    Hinge,
}

/// x·ln x, which is 0 at 0.
fn x_log_x(x: f64) -> f64 {
    if x > 0.0 { x * x.ln() } else { 0.0 }
}

impl TwoSided {
    /// The next dual value when s·q is `stiffness`, and about the row's share of the gap before the step.
    #[inline(always)]
    pub fn step(self, margin: f64, dual: f64, stiffness: f64) -> (f64, f64) {
        let shortfall = 1.0 - margin;
        match self {
            Self::Logistic => {
                // The greatest curvature between the two values makes a Newton step that cannot overshoot.
                let wanted = 1.0 / (1.0 + margin.exp());
                let widest = wanted.min(dual).max(wanted.max(dual).min(0.5));
                let (way, curvature) = (wanted - dual, (widest * (1.0 - widest)).max(1e-300));
                (dual + way / (1.0 + stiffness * curvature), 0.5 * way * way / curvature)
            }
            Self::SquaredHinge => {
                ((dual + (shortfall - 0.5 * dual) / (stiffness + 0.5)).max(0.0), self.judge(margin, dual).1)
            }
            Self::Hinge => {
                ((dual + shortfall / stiffness.max(1e-300)).clamp(0.0, 1.0), self.judge(margin, dual).1)
            }
        }
    }

    /// The loss, and how far the tangent of slope −`dual` lies below it.
    #[inline(always)]
    pub fn judge(self, margin: f64, dual: f64) -> (f64, f64) {
        let (short, beyond) = ((1.0 - margin).max(0.0), (margin - 1.0).max(0.0));
        match self {
            Self::Logistic => {
                let loss = (-margin.abs()).exp().ln_1p() + (-margin).max(0.0);
                let rest = if dual < 1.0 { (1.0 - dual) * (-dual).ln_1p() } else { 0.0 };
                (loss, loss + dual * margin + x_log_x(dual) + rest)
            }
            Self::SquaredHinge => (short * short, (short - 0.5 * dual).powi(2) + dual * beyond),
            Self::Hinge => (short, short * (1.0 - dual) + dual * beyond),
        }
    }

    /// Whether the dual value is at a bound that the margin would hold it to even if it moved by `slack`.
    #[inline(always)]
    pub fn rests(self, margin: f64, dual: f64, slack: f64) -> bool {
        match self {
            Self::Logistic => false,
            _ if dual == 0.0 => margin > 1.0 + slack,
            _ => self == Self::Hinge && dual == 1.0 && margin < 1.0 - slack,
        }
    }
}

/// Replaces decision values by their probabilities, and returns ln Σ e^z.
#[inline(always)]
pub(super) fn softmax(z: &mut [f64]) -> f64 {
    let top = z.iter().fold(f64::MIN, |top, &z| top.max(z));
    z.iter_mut().for_each(|z| *z = (*z - top).max(-600.0).exp());
    let total: f64 = z.iter().sum();
    z.iter_mut().for_each(|z| *z /= total);
    top + total.ln()
}

/// Moves `duals` towards the probabilities of `z`, as far as is sure to gain, and leaves the move in `z`.
///
/// `stiffness(k)` is s·q for class k. Returns about the row's share of the gap before the step.
#[inline(always)]
pub(super) fn softmax_step(z: &mut [f64], duals: &mut [f64], stiffness: impl Fn(usize) -> f64) -> f64 {
    softmax(z);
    let (mut entropy, mut resistance) = (0.0, 0.0);
    for (k, (z, &dual)) in z.iter_mut().zip(&*duals).enumerate() {
        let way = *z - dual;
        (entropy, resistance) = (entropy + way * way / z.max(dual), resistance + stiffness(k) * way * way);
        *z = way;
    }
    let share = if entropy > 0.0 { entropy / (entropy + resistance) } else { 0.0 };
    for (z, dual) in z.iter_mut().zip(duals) {
        *z *= share;
        *dual += *z;
    }
    0.5 * entropy
}

/// As [`TwoSided::judge`]. It overwrites `z`.
pub(super) fn softmax_judge(z: &mut [f64], duals: &[f64], class: usize) -> (f64, f64) {
    let (own, tangent) = (z[class], z.iter().zip(duals).map(|(z, &p)| p * z - x_log_x(p)).sum::<f64>());
    let total = softmax(z);
    (total - own, total - tangent)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_lead_to_the_dual_value_whose_tangent_touches_the_loss() {
        for loss in [TwoSided::Logistic, TwoSided::SquaredHinge, TwoSided::Hinge] {
            for (start, stiffness) in [(-3.0, 0.5), (0.2, 40.0), (2.5, 1.0)] {
                let mut dual = 0.0;
                for _ in 0..200 {
                    assert!(loss.judge(start + stiffness * dual, dual).1 > -1e-15);
                    dual = loss.step(start + stiffness * dual, dual, stiffness).0;
                }
                assert!(loss.judge(start + stiffness * dual, dual).1 < 1e-14);
            }
        }
    }
}
