//! Synthetic rows that are made anew in every pass.

use super::{Block, RowSource, block_rows};
use crate::parts::steps;
use crate::synthetic::Synthetic;
use crate::{Precision, Result};

/// The `f32` rows and the labels of a recipe of any size, in constant memory.
#[derive(Clone, Copy, Debug)]
pub struct Generated {
    recipe: Synthetic,
    step: usize,
}

impl Generated {
    /// The rows of [`Synthetic::labelled`].
    pub fn new(recipe: Synthetic) -> Self {
        Self { recipe, step: block_rows(recipe.size().1, Precision::Single) }
    }
}

impl RowSource for Generated {
    fn columns(&self) -> usize {
        self.recipe.size().1
    }

    fn precision(&self) -> Precision {
        Precision::Single
    }

    fn parts(&self) -> Vec<usize> {
        steps(0..self.recipe.size().0, self.step).map(|part| part.len()).collect()
    }

    fn read(&self, part: usize, visit: &mut (dyn FnMut(Block<'_>) -> Result<()> + Send)) -> Result<()> {
        let rows = part * self.step..((part + 1) * self.step).min(self.recipe.size().0);
        let (x, labels) = self.recipe.labelled_rows::<f32>(rows);
        visit(Block { labels: Some(&labels), ..x.view().into() })
    }

    fn classes(&self) -> Option<usize> {
        Some(self.recipe.n_classes())
    }
}
