//! The columns that are not features: classes, weights and groups.

use std::collections::HashMap;

use eigenfit::AnyLabel;
use eigenfit::table::{Labels, SparseFile};

use super::Options;
use crate::Outcome;
use crate::console::{counted, listed};
use crate::input::Input;
use crate::options::usage;

/// The class of a row without a label, or the group of a row without one.
pub const NONE: u32 = u32::MAX;
const MOST_CLASSES: usize = 1000;
/// Up to this many distinct values are classes, whatever they look like.
const FEW: usize = 10;
/// More distinct whole numbers than this are a quantity.
const MOST_NUMBERED: usize = 100;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Lookalikes {
    Merge,
    Keep,
}

pub struct Target {
    pub name: String,
    /// The columns of the classes, the weights and the groups.
    pub reserved: Vec<String>,
    /// Of two, the positive one is last.
    pub classes: Vec<String>,
    /// Whether `--positive` reversed them.
    pub turned: bool,
    /// One per row of the input; [`NONE`] also for a row of weight 0.
    pub codes: Vec<u32>,
    pub weights: Option<Vec<f64>>,
    pub groups: Option<Vec<u32>>,
    pub unlabelled: usize,
    pub notes: Vec<String>,
}

/// How often each number below `kinds` occurs.
pub fn tally(codes: impl IntoIterator<Item = u32>, kinds: usize) -> Vec<usize> {
    let mut counts = vec![0; kinds];
    for code in codes.into_iter().filter(|&code| (code as usize) < kinds) {
        counts[code as usize] += 1;
    }
    counts
}

fn by_row(labels: &Labels, rows: usize) -> Vec<u32> {
    let mut codes = vec![NONE; rows];
    labels.rows.iter().zip(&labels.codes).for_each(|(&row, &code)| codes[row] = code);
    codes
}

fn expect_classes(name: &str, labels: &Labels, notes: &mut Vec<String>) -> Outcome {
    let (count, rows) = (labels.classes.len(), labels.rows.len());
    let numbers: Option<Vec<f64>> = labels.classes.iter().map(|class| class.parse().ok()).collect();
    let fractions = numbers.iter().flatten().any(|value| value.fract() != 0.0);
    let scattered = count > FEW && 2 * count > rows;
    let found = format!("the target {name:?} has {count} different values in {}", counted(rows, "row"));
    if numbers.is_some() && (scattered || count > if fractions { FEW } else { MOST_NUMBERED }) {
        let advice = "eigenfit predicts classes, so group the values into ranges, or name the column in --text if they are codes";
        return Err(format!("{found}, so it looks continuous; {advice}").into());
    }
    if numbers.is_some() && count > 2 * FEW {
        notes.push(format!("{found}; each is treated as a class, and their order is not used"));
    }
    Ok(())
}

impl Target {
    /// The classes are in `beside`, if there is such a table.
    pub fn read(data: &Input, beside: Option<&Input>, options: &Options) -> Outcome<Self> {
        let (input, rows) = (beside.unwrap_or(data), data.table.rows());
        let columns = input.names().into_iter().enumerate().filter(|(at, _)| !input.table.is_index(*at));
        let name = match (&options.target, &Vec::from_iter(columns)[..]) {
            (Some(name), _) => input.find(name)?,
            (None, _) if input.sparse.as_ref().is_some_and(|file| file.is_svmlight) => {
                SparseFile::LABEL.into()
            }
            (None, _) if input.sparse.is_some() => {
                return usage("the matrix has no classes; name their file in --labels");
            }
            (None, [(_, only)]) if beside.is_some() => only.clone(),
            (None, _) => return usage(format!("--target must name one of {}", listed(input.names()))),
        };
        // The data may repeat the labels. Names by position say nothing about that.
        let own = data.find(&name).ok().filter(|_| beside.is_none() || !name.starts_with("column_"));
        let holder = |name: &str| beside.filter(|_| data.find(name).is_err()).unwrap_or(data);
        let find = |name: &Option<String>| name.as_ref().map(|name| holder(name).find(name)).transpose();
        let (weights, groups) = (find(&options.weights)?, find(&options.groups)?);
        if own.is_some() && (own == weights || own == groups) {
            return usage(format!("the target {name:?} cannot also be the weights or the groups"));
        }
        let (labels, mut notes) = (input.table.labels(&name)?, Vec::new());
        if !options
            .reading
            .options([])
            .text
            .iter()
            .any(|text| input.find(text).is_ok_and(|text| text == name))
        {
            expect_classes(&name, &labels, &mut notes)?;
        }
        let count = labels.classes.len();
        if count > MOST_CLASSES || count > FEW && 2 * count > labels.rows.len() {
            let allowed = format!("a target has at most {MOST_CLASSES} classes, with several rows each");
            return Err(format!(
                "the target {name:?} has {count} different values in {} rows; {allowed}",
                labels.rows.len()
            )
            .into());
        }
        let mut target = Self {
            reserved: own
                .iter()
                .chain(&weights)
                .chain(&groups)
                .filter(|name| data.find(name).is_ok())
                .cloned()
                .collect(),
            name,
            classes: labels.classes.clone(),
            codes: by_row(&labels, rows),
            turned: false,
            weights: None,
            groups: None,
            unlabelled: labels.missing,
            notes,
        };
        if labels.missing > 0 {
            let first = input.table.place(target.codes.iter().position(|&code| code == NONE).unwrap_or(0));
            target.notes.push(format!(
                "left out for having no label: {}, first at {first}",
                counted(labels.missing, "row")
            ));
        }
        target.settle_lookalikes(input, labels, options.lookalikes)?;
        weights.iter().try_for_each(|name| target.weigh(holder(name), name))?;
        groups.iter().try_for_each(|name| target.group(holder(name), name))?;
        target.order_classes(options.positive.as_deref())?;
        Ok(target)
    }

    fn recode(&mut self, new: &[u32]) {
        self.codes.iter_mut().filter(|code| **code != NONE).for_each(|code| *code = new[*code as usize]);
    }

    fn settle_lookalikes(&mut self, input: &Input, labels: Labels, action: Option<Lookalikes>) -> Outcome {
        let pairs = labels.lookalikes();
        let Some(&(a, b)) = pairs.first().filter(|_| action != Some(Lookalikes::Keep)) else { return Ok(()) };
        let code: HashMap<&str, u32> = labels.classes.iter().map(String::as_str).zip(0..).collect();
        if action.is_none() {
            let at = |class| {
                input.table.place(self.codes.iter().position(|&found| found == code[class]).unwrap_or(0))
            };
            let advice = "correct them, or say --lookalikes merge or --lookalikes keep";
            let (name, at_a, at_b) = (&self.name, at(a), at(b));
            return Err(format!(
                "the target {name:?} has labels that look alike, {a:?} ({at_a}) and {b:?} ({at_b}); {advice}"
            )
            .into());
        }
        let sizes = tally(labels.codes.iter().copied(), labels.classes.len());
        let mut family: Vec<u32> = (0..sizes.len() as u32).collect();
        let mut commonest = family.clone();
        for (first, other) in pairs.iter().map(|(first, other)| (code[first] as usize, code[other] as usize))
        {
            family[other] = first as u32;
            if sizes[other] > sizes[commonest[first] as usize] {
                commonest[first] = other as u32;
            }
        }
        let new: Vec<u32> = family.iter().map(|&first| commonest[first as usize]).collect();
        for (old, &new) in new.iter().enumerate().filter(|&(old, &new)| old != new as usize) {
            self.notes.push(format!(
                "the label {:?} was read as {:?}",
                self.classes[old], self.classes[new as usize]
            ));
        }
        self.recode(&new);
        Ok(())
    }

    fn weigh(&mut self, input: &Input, name: &str) -> Outcome {
        let (mut weights, mut zeros) = (input.numbers(name, |row| self.codes[row] != NONE)?, 0);
        for (row, (weight, code)) in weights.iter_mut().zip(&mut self.codes).enumerate() {
            if *code == NONE {
                *weight = 0.0;
            } else if *weight < 0.0 {
                return Err(format!(
                    "column {name:?} has the negative weight {weight} in {}",
                    input.table.place(row)
                )
                .into());
            } else if *weight == 0.0 {
                (*code, zeros) = (NONE, zeros + 1);
            }
        }
        if zeros > 0 {
            self.notes.push(format!("left out for having weight 0: {}", counted(zeros, "row")));
        }
        self.weights = Some(weights);
        Ok(())
    }

    fn group(&mut self, input: &Input, name: &str) -> Outcome {
        let groups = by_row(&input.table.labels(name)?, self.codes.len());
        if let Some(row) = (0..groups.len()).find(|&row| groups[row] == NONE && self.codes[row] != NONE) {
            return Err(format!("column {name:?} has no group in {}", input.table.place(row)).into());
        }
        self.groups = Some(groups);
        Ok(())
    }

    /// Drops the classes that have no rows left, and puts the positive one last.
    fn order_classes(&mut self, positive: Option<&str>) -> Outcome {
        let sizes = tally(self.codes.iter().copied(), self.classes.len());
        let mut order: Vec<usize> = (0..sizes.len()).filter(|&class| sizes[class] > 0).collect();
        let (name, found) = (&self.name, listed(order.iter().map(|&class| &self.classes[class])));
        if order.is_empty() {
            return Err("every row with a label has weight 0".into());
        } else if order.len() == 1 {
            return Err(
                format!("the target {name:?} has only one class, {found}; a classifier needs two").into()
            );
        } else if sizes.iter().filter(|&&size| size >= 2).count() < 2 {
            return Err(format!(
                "too few rows to cross-validate: of the classes {found} of {name:?}, two need at least 2 rows"
            )
            .into());
        }
        if let Some(positive) = positive {
            let number = |text: &str| text.parse::<f64>().ok();
            let exact = order.iter().position(|&class| self.classes[class] == positive);
            let equal = || {
                order.iter().position(|&class| {
                    number(positive).is_some() && number(&self.classes[class]) == number(positive)
                })
            };
            match (exact.or_else(equal), order.len()) {
                (Some(at), 2) => {
                    order.swap(at, 1);
                    self.turned = at == 0;
                }
                (Some(_), count) => {
                    return Err(format!("--positive needs two classes, and {name:?} has {count}").into());
                }
                (None, _) => {
                    return Err(format!(
                        "--positive {positive:?} is not among the classes of {name:?}: {found}"
                    )
                    .into());
                }
            }
        }
        let mut new = vec![NONE; sizes.len()];
        order.iter().zip(0..).for_each(|(&old, code)| new[old] = code);
        self.recode(&new);
        self.classes = order.iter().map(|&old| self.classes[old].clone()).collect();
        Ok(())
    }

    /// The classes as numbers or booleans where all are written so, as other programs would read them.
    pub fn labels(&self) -> Vec<AnyLabel> {
        let all = |parse: fn(&str) -> Option<AnyLabel>| -> Option<Vec<AnyLabel>> {
            self.classes
                .iter()
                .map(|class| parse(class).filter(|label| label.to_string() == *class))
                .collect()
        };
        all(|text| text.parse().ok().map(AnyLabel::Integer))
            .or_else(|| all(|text| text.parse().ok().filter(|v: &f64| v.is_finite()).map(AnyLabel::Float)))
            .or_else(|| all(|text| Some(AnyLabel::Bool(text == "True"))))
            .unwrap_or_else(|| self.classes.iter().cloned().map(AnyLabel::Text).collect())
    }
}
