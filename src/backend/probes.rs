//! Order statistics of every column over a few rows.
//!
//! With few, long rows this outweighs a pass, so a sorting network orders several columns at once without a branch.

use ndarray::Array2;
use rayon::prelude::*;

use crate::real::Number;
use crate::view::{View, either};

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
pub(crate) fn describe_columns<R: Copy + Send>(
    x: View<'_>,
    rows: &[usize],
    describe: &(dyn Fn(usize, &mut [Line]) -> [R; LANES] + Sync),
) -> Vec<R> {
    let columns = x.dim().1;
    if let View::Sparse(x) = x {
        // Most columns are 0 in all of these rows, and one more such column stands for them.
        let mut used: Vec<usize> = rows.iter().flat_map(|&row| x.row(row)).map(|entry| entry.0).collect();
        used.sort_unstable();
        used.dedup();
        let mut dense = Array2::zeros((rows.len(), used.len() + 1));
        for (mut out, &row) in dense.rows_mut().into_iter().zip(rows) {
            x.row(row).for_each(|(column, value)| out[used.partition_point(|&j| j < column)] = value);
        }
        let found = describe_columns(View::F64(dense.view()), &Vec::from_iter(0..rows.len()), describe);
        let mut all = vec![found[used.len()]; columns];
        used.into_iter().zip(found).for_each(|(column, found)| all[column] = found);
        return all;
    }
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
