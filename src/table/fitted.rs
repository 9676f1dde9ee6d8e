//! What an encoder learned: plain data that is saved with a model.

use std::collections::HashSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// How a column becomes features.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Encoding {
    /// One feature.
    Number {
        /// What stands for a missing value: the mean of the training rows.
        fill: f64,
    },
    /// One feature for each category, 1 on its rows. Any other value gives 0 in all of them.
    OneHot {
        /// In the order of the features.
        categories: Vec<String>,
        /// Whether a last feature marks missing values, as the training rows had some.
        missing: bool,
    },
}

impl Encoding {
    /// The number of features.
    pub fn width(&self) -> usize {
        match self {
            Self::Number { .. } => 1,
            Self::OneHot { categories, missing } => categories.len() + usize::from(*missing),
        }
    }
}

/// A column that gives features.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    /// Its name in the table.
    pub column: String,
    /// How it is read.
    pub encoding: Encoding,
    /// How many training rows had no value in it.
    pub missing_rows: usize,
}

/// Why a column gives no features.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Reason {
    /// It names rows instead of measuring them.
    Identifier,
    /// No training row has a value.
    Empty,
    /// Every training row has the same value.
    Constant,
    /// It holds dates or times.
    Date,
    /// It holds sentences or names.
    FreeText,
    /// It holds lists, structures or raw bytes.
    Unsupported,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Identifier => "an identifier",
            Self::Empty => "empty",
            Self::Constant => "constant",
            Self::Date => "dates or times",
            Self::FreeText => "free text",
            Self::Unsupported => "neither numbers nor text",
        })
    }
}

/// A column that the encoder chose to leave out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeftOut {
    /// Its name in the table.
    pub column: String,
    /// Why.
    pub reason: Reason,
}

/// Turns the named columns of a table into the features of a model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FittedEncoder {
    pub(super) sources: Vec<Source>,
    pub(super) left_out: Vec<LeftOut>,
}

impl FittedEncoder {
    /// The columns that give features, in the features' order.
    pub fn sources(&self) -> &[Source] {
        &self.sources
    }

    /// The columns left out, apart from those it was told to ignore.
    pub fn left_out(&self) -> &[LeftOut] {
        &self.left_out
    }

    /// The columns that were left out as identifiers.
    pub fn identifiers(&self) -> impl Iterator<Item = &str> {
        self.left_out.iter().filter(|out| out.reason == Reason::Identifier).map(|out| &out.column[..])
    }

    /// The number of features.
    pub fn n_features(&self) -> usize {
        self.sources.iter().map(|source| source.encoding.width()).sum()
    }

    /// A numeric column's name, and `column=category` or `column=(missing)` for the others.
    pub fn feature_names(&self) -> Vec<String> {
        let names = |Source { column, encoding, .. }: &Source| match encoding {
            Encoding::Number { .. } => vec![column.clone()],
            Encoding::OneHot { categories, missing } => {
                let all = categories.iter().map(String::as_str).chain(missing.then_some("(missing)"));
                all.map(|category| format!("{column}={category}")).collect()
            }
        };
        self.sources.iter().flat_map(names).collect()
    }

    /// Checks that an encoder read from a file is consistent.
    pub fn check(&self) -> Result<()> {
        if self.sources.is_empty() {
            return Err(Error::Model("the encoder has no columns".into()));
        }
        let mut seen = HashSet::new();
        for Source { column, encoding, .. } in &self.sources {
            let problem = match encoding {
                _ if !seen.insert(column) => "appears twice",
                Encoding::Number { fill } if !fill.is_finite() => "has a fill value that is not finite",
                Encoding::OneHot { categories, .. } if categories.is_empty() => "has no categories",
                Encoding::OneHot { categories, .. }
                    if HashSet::<&String>::from_iter(categories).len() < categories.len() =>
                {
                    "has a category twice"
                }
                _ => continue,
            };
            return Err(Error::Model(format!("the encoder's column {column:?} {problem}")));
        }
        Ok(())
    }
}
