//! Order statistics of every column over a few rows.
//!
//! With few, long rows this outweighs a pass, so a sorting network orders several columns at once without a branch.

use rayon::prelude::*;

use crate::real::{Real, View, either};

/// Columns sorted together.
const LANES: usize = 8;

/// One value of each of some columns.
pub(crate) type Line = [f64; LANES];

/// Sorts each lane by Batcher's odd-even merges. No value may be NaN.
pub(crate) fn sort(lines: &mut [Line]) {
    let len = lines.len();
    for run in (0..usize::BITS).map(|power| 1 << power).take_while(|&run| run < len) {
        for gap in (0..=run.ilog2()).rev().map(|power| 1 << power) {
            for first in (gap % run..len - gap).step_by(2 * gap) {
                for i in (first..(first + gap).min(len - gap)).filter(|i| i ^ (i + gap) < 2 * run) {
                    let (a, b) = (lines[i], lines[i + gap]);
                    lines[i] = std::array::from_fn(|j| if a[j] < b[j] { a[j] } else { b[j] });
                    lines[i + gap] = std::array::from_fn(|j| if a[j] > b[j] { a[j] } else { b[j] });
                }
            }
        }
    }
}

/// Describes every column from its values in `rows`, rising, with infinity in place of those that are not finite.
///
/// `describe` gets the first column of some lines, and answers for each lane.
pub(crate) fn describe_columns<R: Send>(
    x: View<'_>,
    rows: &[usize],
    describe: impl Fn(usize, &mut [Line]) -> [R; LANES] + Sync,
) -> Vec<R> {
    let columns = x.dim().1;
    let some = |lines: &mut Vec<Line>, first: usize| {
        lines.clear();
        either!(x, x => lines.extend(rows.iter().map(|&row| {
            let row = x.row(row);
            let values: Line = std::array::from_fn(|j| row[(first + j).min(columns - 1)].f64());
            values.map(|value| if value.is_finite() { value } else { f64::INFINITY })
        })));
        sort(lines);
        describe(first, lines)
    };
    let described: Vec<_> =
        (0..columns).into_par_iter().step_by(LANES).with_min_len(64).map_init(Vec::new, some).collect();
    described.into_iter().flatten().take(columns).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::rows::uniform;

    #[test]
    fn the_network_sorts_any_number_of_lines() {
        for len in 0..140 {
            let line =
                |i: usize| std::array::from_fn(|j| (uniform((len * 999 + i * 8 + j) as u64) * 50.0).floor());
            let mut lines: Vec<Line> = (0..len).map(line).collect();
            let lane = |lines: &[Line], j: usize| lines.iter().map(|line| line[j]).collect::<Vec<_>>();
            let mut expected: Vec<_> = (0..LANES).map(|j| lane(&lines, j)).collect();
            expected.iter_mut().for_each(|values| values.sort_by(f64::total_cmp));
            sort(&mut lines);
            assert!((0..LANES).all(|j| lane(&lines, j) == expected[j]), "{len} lines");
        }
    }
}
