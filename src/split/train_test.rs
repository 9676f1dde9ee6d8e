//! One shuffled split into training and test rows.

use ndarray::AsArray;
use serde::{Deserialize, Serialize};

use super::random::Random;
use super::{Split, counts, encode_view};
use crate::error::{Error, Result};
use crate::labels::Label;

/// Holds out ⌈fraction × rows⌉ random rows, as scikit-learn's `train_test_split` does.
///
/// ```
/// let split = eigenfit::TrainTest::new().fraction(0.3).seed(0).split(10)?;
/// assert_eq!(split.test, [2, 8, 4]);
/// # Ok::<(), eigenfit::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrainTest {
    fraction: f64,
    seed: u32,
}

impl Default for TrainTest {
    fn default() -> Self {
        Self { fraction: 0.25, seed: 0 }
    }
}

impl TrainTest {
    /// A quarter of the rows for testing, with seed 0.
    pub fn new() -> Self {
        Self::default()
    }

    /// The share of rows to hold out. Default 0.25.
    pub fn fraction(self, fraction: f64) -> Self {
        Self { fraction, ..self }
    }

    /// scikit-learn's `random_state`. Default 0.
    pub fn seed(self, seed: u32) -> Self {
        Self { seed, ..self }
    }

    /// Splits this many rows. Both lists come in shuffled order.
    pub fn split(&self, rows: usize) -> Result<Split> {
        let held_out = self.held_out(rows)?;
        let mut train = Random::new(self.seed).permutation(rows);
        let test = train.drain(..held_out).collect();
        Ok(Split { train, test })
    }

    /// Splits the rows so that each class has nearly the same share on both sides.
    pub fn stratified<'a, L: Label + 'a>(&self, labels: impl AsArray<'a, L>) -> Result<Split> {
        let (classes, codes) = encode_view(labels.into())?;
        let (held_out, sizes) = (self.held_out(codes.len())?, counts(&codes, classes.len()));
        if let Some(class) = sizes.iter().position(|&size| size < 2) {
            return Err(Error::class(&classes[class], "has only 1 row; a stratified split needs 2"));
        }
        if held_out.min(codes.len() - held_out) < classes.len() {
            let allowed = format!("each side needs a row for each of the {} classes", classes.len());
            return Err(Error::parameter("test fraction", self.fraction, allowed));
        }
        let mut random = Random::new(self.seed);
        let in_train = apportion(&sizes, codes.len() - held_out, &mut random);
        let left: Vec<usize> = sizes.iter().zip(&in_train).map(|(size, taken)| size - taken).collect();
        // The test rows are all that is left, but rounding can make this draw numbers, as it does in scikit-learn.
        apportion(&left, held_out, &mut random);

        let mut members: Vec<Vec<usize>> = sizes.iter().map(|&size| Vec::with_capacity(size)).collect();
        codes.iter().enumerate().for_each(|(row, &code)| members[code as usize].push(row));
        let mut split = Split::default();
        for (mut rows, taken) in members.into_iter().zip(in_train) {
            random.shuffle(&mut rows);
            split.train.extend(&rows[..taken]);
            split.test.extend(&rows[taken..]);
        }
        random.shuffle(&mut split.train);
        random.shuffle(&mut split.test);
        Ok(split)
    }

    fn held_out(&self, rows: usize) -> Result<usize> {
        if !(self.fraction > 0.0 && self.fraction < 1.0) {
            return Err(Error::parameter("test fraction", self.fraction, "it must lie between 0 and 1"));
        }
        match (self.fraction * rows as f64).ceil() as usize {
            held_out if held_out < rows => Ok(held_out),
            _ => {
                let allowed = format!("it leaves none of the {rows} rows for training");
                Err(Error::parameter("test fraction", self.fraction, allowed))
            }
        }
    }
}

/// Shares `draws` in proportion to `sizes` by largest remainder, with ties broken at random.
fn apportion(sizes: &[usize], draws: usize, random: &mut Random) -> Vec<usize> {
    let total = sizes.iter().sum::<usize>() as f64;
    let quotas: Vec<f64> = sizes.iter().map(|&size| size as f64 / total * draws as f64).collect();
    let mut shares: Vec<usize> = quotas.iter().map(|&quota| quota as usize).collect();
    let mut owed = draws.saturating_sub(shares.iter().sum());
    let mut order: Vec<usize> = (0..sizes.len()).collect();
    order.sort_by(|&a, &b| quotas[b].fract().total_cmp(&quotas[a].fract()));
    for tied in order.chunk_by_mut(|&a, &b| quotas[a].fract() == quotas[b].fract()) {
        if owed == 0 {
            break;
        }
        random.shuffle(tied);
        tied.iter().take(owed).for_each(|&class| shares[class] += 1);
        owed = owed.saturating_sub(tied.len());
    }
    shares
}
