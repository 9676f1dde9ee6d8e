//! Seeded data for tests, benchmarks and examples.
//!
//! A row is x = R·(s ∘ g), where g is standard normal, sᵢ = 1/√i and R is a random rotation, so the covariance has
//! the eigenvalues 1, 1/2, 1/3, …. Its label is drawn from the softmax of W·x, with W standard normal. R is a product
//! of about log₂ p layers of Givens rotations on random pairs, so a row costs p·log p and no p × p matrix exists.
//! Every random number is a hash of its position: any block of rows can be made alone, on any number of threads.

use std::f64::consts::{FRAC_PI_4, TAU};
use std::ops::Range;
use std::sync::LazyLock;

use ndarray::Array2;
use rayon::prelude::*;

use crate::backend::rows::uniform;
use crate::real::{Real, flat_mut, zeros};
use crate::threads::on_threads;

/// Rows made together, one in each vector lane.
const LANES: usize = 8;
type Lanes = [f64; LANES];

/// A recipe for a matrix and its labels.
///
/// ```
/// use eigenfit::synthetic::Synthetic;
///
/// let recipe = Synthetic::new(1000, 20).classes(3).seed(7);
/// let (x, labels) = recipe.labelled::<f32>();
/// assert_eq!(recipe.matrix_rows::<f32>(990..1000), x.slice(ndarray::s![990.., ..]));
/// assert!(labels.iter().all(|&label| label < 3));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Synthetic {
    rows: usize,
    columns: usize,
    classes: usize,
    seed: u64,
    raw: bool,
}

impl Synthetic {
    /// A matrix of this shape.
    pub fn new(rows: usize, columns: usize) -> Self {
        Self { rows, columns, classes: 2, seed: 0, raw: false }
    }

    /// The number of classes that labels are drawn from. Default 2.
    pub fn classes(self, classes: usize) -> Self {
        Self { classes: classes.max(1), ..self }
    }

    /// Chooses the rotation, the scores and the rows. Default 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Gives each column its own scale, from 1e-2 to 1e3, and offset. The labels stay the same. Default off.
    pub fn raw(self, raw: bool) -> Self {
        Self { raw, ..self }
    }

    /// Rows and columns.
    pub fn size(&self) -> (usize, usize) {
        (self.rows, self.columns)
    }

    pub(crate) fn n_classes(&self) -> usize {
        self.classes
    }

    /// The whole matrix, row-major. Like `Array2::zeros`, it panics if the matrix does not fit in memory.
    pub fn matrix<T: Real>(&self) -> Array2<T> {
        self.matrix_rows(0..self.rows)
    }

    /// The whole matrix, and each row's class.
    pub fn labelled<T: Real>(&self) -> (Array2<T>, Vec<u32>) {
        self.labelled_rows(0..self.rows)
    }

    /// These rows of [`Synthetic::matrix`], without making the others.
    pub fn matrix_rows<T: Real>(&self, rows: Range<usize>) -> Array2<T> {
        self.generate(rows, 0).0
    }

    /// These rows of [`Synthetic::labelled`], without making the others.
    pub fn labelled_rows<T: Real>(&self, rows: Range<usize>) -> (Array2<T>, Vec<u32>) {
        self.generate(rows, self.classes)
    }

    fn generate<T: Real>(&self, rows: Range<usize>, classes: usize) -> (Array2<T>, Vec<u32>) {
        let (plan, p) = (Plan::new(self, classes), self.columns);
        let made = on_threads(|| {
            let (mut x, mut labels) = (zeros::<T>(rows.len(), p)?, vec![0; rows.len()]);
            let blocks = flat_mut(&mut x).par_chunks_mut(LANES * p.max(1)).zip(labels.par_chunks_mut(LANES));
            blocks.enumerate().with_min_len(1 + 4096 / p.max(1)).for_each_init(
                || (vec![[0.0; LANES]; p], vec![[0.0; LANES]; classes]),
                |(values, scores), (block, (x, labels))| {
                    let first = (rows.start + block * LANES) as u64;
                    plan.draw(first, values);
                    plan.label(first, values, scores, labels);
                    plan.rotate_into(values, x);
                },
            );
            Ok((x, labels))
        });
        made.expect("the matrix must fit in memory")
    }
}

/// One of the independent sequences that a seed gives.
#[derive(Clone, Copy)]
struct Stream(u64);

impl Stream {
    fn new(seed: u64, purpose: u64) -> Self {
        Self(Self(Self(0).bits(seed) << 11).bits(purpose) << 11)
    }

    fn uniform(self, index: u64) -> f64 {
        uniform(self.0.wrapping_add(index))
    }

    /// 53 random bits.
    fn bits(self, index: u64) -> u64 {
        (self.uniform(index) * (1u64 << 53) as f64) as i64 as u64
    }

    fn normal(self, index: u64) -> f64 {
        (-2.0 * (1.0 - self.uniform(2 * index)).ln()).sqrt() * (TAU * self.uniform(2 * index + 1)).cos()
    }
}

const TABLE: usize = 1 << 12;

/// Normal draws of mean 0 and variance ½. The sum of two costs a tenth of a logarithm and a cosine.
static HALVES: LazyLock<[f64; TABLE]> = LazyLock::new(|| {
    let draws: [f64; TABLE] = std::array::from_fn(|i| Stream(0).normal(i as u64));
    let mean = draws.iter().sum::<f64>() / TABLE as f64;
    let variance = draws.iter().map(|v| (v - mean).powi(2)).sum::<f64>() / TABLE as f64;
    draws.map(|v| (v - mean) / (2.0 * variance).sqrt())
});

/// What all rows share.
struct Plan {
    values: Stream,
    labels: Stream,
    spreads: Vec<f64>,
    /// Two coordinates, and the sine and cosine of their angle.
    rotations: Vec<(usize, usize, (f64, f64))>,
    /// Classes × columns. It acts before the rotation, which leaves its distribution as it is.
    scores: Vec<f64>,
    /// Scale and offset of each column.
    units: Vec<(f64, f64)>,
}

impl Plan {
    fn new(recipe: &Synthetic, classes: usize) -> Self {
        let [values, labels, pairs, angles, scores, scales, offsets] =
            std::array::from_fn(|purpose| Stream::new(recipe.seed, purpose as u64));
        let p = recipe.columns;
        let (mut order, mut rotations): (Vec<usize>, Vec<_>) = ((0..p).collect(), Vec::new());
        for layer in 0..=p.next_power_of_two().ilog2() as usize {
            let index = |i: usize| (layer * p + i) as u64;
            (1..p).for_each(|i| order.swap(i, (pairs.uniform(index(i)) * (i + 1) as f64) as usize));
            // Angles around 45° mix fastest.
            let turn = |i: usize| (FRAC_PI_4 * (0.5 + angles.uniform(index(i)))).sin_cos();
            rotations.extend((0..p / 2).map(|i| (order[2 * i], order[2 * i + 1], turn(i))));
        }
        let unit = |j: u64| {
            let scale = 10f64.powf(5.0 * scales.uniform(j) - 2.0);
            if recipe.raw { (scale, scale * offsets.normal(j)) } else { (1.0, 0.0) }
        };
        Self {
            values,
            labels,
            spreads: (1..=p).map(|i| 1.0 / (i as f64).sqrt()).collect(),
            rotations,
            scores: (0..(classes * p) as u64).map(|i| scores.normal(i)).collect(),
            units: (0..p as u64).map(unit).collect(),
        }
    }

    /// Fills in s ∘ g for the rows from `first` on.
    fn draw(&self, first: u64, values: &mut [Lanes]) {
        let (halves, pairs) = (&*HALVES, values.len().div_ceil(2) as u64);
        let normal = |bits: u64| halves[bits as usize % TABLE] + halves[bits as usize / TABLE % TABLE];
        for (pair, (values, spreads)) in values.chunks_mut(2).zip(self.spreads.chunks(2)).enumerate() {
            let index = |lane: usize| (first + lane as u64).wrapping_mul(pairs).wrapping_add(pair as u64);
            let bits: [u64; LANES] = std::array::from_fn(|lane| self.values.bits(index(lane)));
            for ((value, spread), skip) in values.iter_mut().zip(spreads).zip([0, 24]) {
                *value = bits.map(|bits| spread * normal(bits >> skip));
            }
        }
    }

    fn label(&self, first: u64, values: &[Lanes], scores: &mut [Lanes], labels: &mut [u32]) {
        for (score, weights) in scores.iter_mut().zip(self.scores.chunks_exact(values.len())) {
            *score = values.iter().zip(weights).fold([0.0; LANES], |sum, (value, weight)| {
                std::array::from_fn(|lane| sum[lane] + weight * value[lane])
            });
        }
        for (lane, label) in labels.iter_mut().enumerate() {
            let mut total = 0.0;
            for score in scores.iter_mut() {
                total += score[lane].exp();
                score[lane] = total;
            }
            let drawn = total * self.labels.uniform(first + lane as u64);
            *label = scores.iter().take_while(|below| below[lane] < drawn).count() as u32;
        }
    }

    fn rotate_into<T: Real>(&self, values: &mut [Lanes], out: &mut [T]) {
        for &(i, j, (sin, cos)) in &self.rotations {
            let (a, b) = (values[i], values[j]);
            values[i] = std::array::from_fn(|lane| cos * a[lane] - sin * b[lane]);
            values[j] = std::array::from_fn(|lane| sin * a[lane] + cos * b[lane]);
        }
        for (row, lane) in out.chunks_exact_mut(values.len()).zip(0..LANES) {
            for ((out, value), (scale, offset)) in row.iter_mut().zip(&*values).zip(&self.units) {
                *out = T::of(value[lane] * scale + offset);
            }
        }
    }
}
