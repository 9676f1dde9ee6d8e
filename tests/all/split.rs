//! Splits against scikit-learn 1.9.1's.

use eigenfit::{Error, Folds, GroupKFold, KFold, Split, StratifiedKFold, TrainTest};

const LABELS: &[u8] = b"cabbcacbbacbbcab";
const GROUPS: [i32; 16] = [5, 1, 1, 9, 2, 2, 2, 7, 5, 5, 3, 3, 1, 8, 8, 4];

#[track_caller]
fn assert_tests(splits: eigenfit::Result<Vec<Split>>, expected: &[&[usize]]) {
    let splits = splits.unwrap();
    assert_eq!(splits.iter().map(|split| &split.test[..]).collect::<Vec<_>>(), expected);
    for Split { train, test } in splits {
        assert_eq!(train, (0..16).filter(|row| !test.contains(row)).collect::<Vec<_>>());
    }
}

#[test]
fn train_test_equals_scikit_learn() {
    let split = TrainTest::new().fraction(0.3).seed(7).split(16).unwrap();
    assert_eq!(
        split,
        Split { train: vec![0, 1, 14, 13, 7, 11, 3, 6, 9, 4, 15], test: vec![8, 5, 10, 2, 12] }
    );
    let split = TrainTest::new().fraction(0.4).seed(3).stratified(LABELS).unwrap();
    assert_eq!(
        split,
        Split { train: vec![7, 15, 5, 4, 3, 14, 0, 13, 11], test: vec![2, 6, 8, 9, 12, 1, 10] }
    );
}

#[test]
fn folds_equal_scikit_learn() {
    assert_tests(KFold::new(3).split(16), &[&[0, 1, 2, 3, 4, 5], &[6, 7, 8, 9, 10], &[11, 12, 13, 14, 15]]);
    let shuffled = KFold::new(3).shuffle(1).split(16);
    assert_tests(shuffled, &[&[2, 3, 6, 7, 10, 13], &[0, 1, 4, 14, 15], &[5, 8, 9, 11, 12]]);
    assert_tests(
        Folds::from(3).split(LABELS),
        &[&[0, 1, 2, 3, 4, 7], &[5, 6, 8, 10, 11], &[9, 12, 13, 14, 15]],
    );
    let rare = StratifiedKFold::new(5).shuffle(2).split(LABELS);
    assert_tests(rare, &[&[1, 11, 13, 15], &[5, 6, 12], &[0, 8, 14], &[7, 9, 10], &[2, 3, 4]]);
    let grouped = GroupKFold::new(3, &GROUPS).unwrap();
    assert_tests(grouped.split(), &[&[0, 8, 9, 13, 14, 15], &[4, 5, 6, 10, 11], &[1, 2, 3, 7, 12]]);
    assert_tests(
        grouped.shuffle(4).split(),
        &[&[0, 3, 8, 9, 15], &[1, 2, 4, 5, 6, 7, 12], &[10, 11, 13, 14]],
    );
}

#[test]
fn many_rows_are_dealt_to_stratified_folds_in_order() {
    // The second class first appears after the third, and far from the start.
    let codes: Vec<u32> =
        (0..200_003).map(|i| if i > 150_000 && i % 7 == 0 { 1 } else { i % 3 / 2 * 2 }).collect();
    let groups = Folds::from(7).plan(&codes, &[0, 1, 2]).unwrap().groups;
    let mut dealt = 0;
    for class in [0, 2, 1] {
        let found: Vec<u32> =
            groups.iter().zip(&codes).filter(|row| *row.1 == class).map(|row| *row.0).collect();
        let mut expected: Vec<u32> = (dealt..dealt + found.len() as u32).map(|turn| turn % 7).collect();
        expected.sort_unstable();
        assert!(found == expected, "class {class}");
        dealt += found.len() as u32;
    }
}

/// The expected number is the same hash of scikit-learn's row numbers for these 420 splitters.
#[test]
fn many_sizes_and_seeds_equal_scikit_learn() {
    let mut splits = Vec::new();
    for seed in 0..60u32 {
        let (s, n, k) = (seed as usize, 40 + seed as usize * 37, 2 + seed as usize % 6);
        let labels: Vec<_> = (0..n).map(|i| if s % 2 == 1 { (i * i / 3 + s) % k } else { i % k }).collect();
        let grouped = GroupKFold::new(k, &(0..n).map(|i| i * i % 23).collect::<Vec<_>>()).unwrap();
        let once = TrainTest::new().seed(seed).fraction(0.15 + 0.01 * f64::from(seed));
        splits.extend([once.split(n).unwrap(), once.stratified(&labels).unwrap()]);
        let all: [Folds; 5] = [
            KFold::new(k).shuffle(seed).into(),
            StratifiedKFold::new(k + 1).into(),
            StratifiedKFold::new(k + 1).shuffle(seed).into(),
            grouped.clone().into(),
            grouped.shuffle(seed).into(),
        ];
        splits.extend(all.iter().flat_map(|folds| folds.split(&labels).unwrap()));
    }
    let rows = splits.iter().flat_map(|split| split.train.iter().chain(&split.test));
    assert_eq!(
        rows.fold(0u64, |hash, &row| hash.wrapping_mul(31).wrapping_add(row as u64)),
        9365528590009540821
    );
}

#[test]
fn impossible_splits_name_their_cause() {
    let given = |train: &[usize], test: &[usize]| {
        Folds::from(vec![Split { train: train.into(), test: test.into() }]).split(LABELS).unwrap_err()
    };
    let cases: [(Error, &str); 13] = [
        (TrainTest::new().fraction(f64::NAN).split(9).unwrap_err(), "test fraction = NaN"),
        (TrainTest::new().split(1).unwrap_err(), "none of the 1 rows"),
        (TrainTest::new().stratified(&["a", "b", "a", "a"]).unwrap_err(), "class \"b\" has only 1 row"),
        (TrainTest::new().fraction(0.1).stratified(LABELS).unwrap_err(), "each of the 3 classes"),
        (KFold::new(1).split(9).unwrap_err(), "folds = 1"),
        (KFold::new(usize::MAX).split(9).unwrap_err(), "only 9 rows"),
        (KFold::new(100_000).split(100_000).unwrap_err(), "may not exceed"),
        (StratifiedKFold::new(8).split(LABELS).unwrap_err(), "only 7 rows in the largest class"),
        (GroupKFold::new(9, &GROUPS).unwrap().split().unwrap_err(), "only 8 groups"),
        (Folds::from(GroupKFold::new(2, &[1, 2]).unwrap()).split(LABELS).unwrap_err(), "group labels"),
        (Folds::from(Vec::new()).split(LABELS).unwrap_err(), "number of folds"),
        (given(&[0], &[]), "test rows of fold 0"),
        (given(&[0, 16], &[1]), "training row of fold 0 = 16"),
    ];
    for (error, expected) in cases {
        assert!(error.to_string().contains(expected), "{error}");
    }
}
