//! Plots. Set `EIGENFIT_GALLERY` to a folder to keep the pictures and look at them.

use eigenfit::Confusion;
use eigenfit::metrics::roc_curve;
use eigenfit::plot::{Candidate, Plot};
use ndarray::{Array2, array};
use rand_mt::Mt;

const HOSTILE: &str = "<script>alert('&')</script>\u{0}";
const LONG: &str = "Größe des Tumors in µm², gemessen am längsten Durchmesser = очень большой";

/// Round clouds with centres on a spiral.
fn clouds(rows: usize, classes: usize) -> (Array2<f64>, Vec<usize>) {
    let mut random = Mt::new(1);
    let mut noise = || (0..4).map(|_| f64::from(random.next_u32()) / 2f64.powi(32) - 0.5).sum::<f64>();
    let centre = |k: f64, j: f64| (k + 0.5).sqrt() * (2.4 * k + 1.57 * j).cos();
    let x = Array2::from_shape_fn((rows, 2), |(row, j)| centre((row % classes) as f64, j as f64) + noise());
    (x, (0..rows).map(|row| row % classes).collect())
}

fn confusion(classes: usize, name: impl Fn(usize) -> String) -> Plot {
    let count =
        |(i, j): (usize, usize)| if i == j { 40 + i % 9 } else { ((i * 7 + j * j) % 13).saturating_sub(9) };
    let matrix = Array2::from_shape_fn((classes, classes), |at| count(at) as f64);
    Plot::confusion(&Confusion::from_matrix((0..classes).map(name).collect(), matrix).unwrap()).unwrap()
}

fn candidates(count: usize) -> Vec<Candidate> {
    let mean = |i: usize| 0.94 - 0.17 / (i + 1) as f64;
    (0..count)
        .map(|i| Candidate { name: format!("{} components", 6 + 2 * i), mean: mean(i), deviation: 0.04 })
        .collect()
}

/// Each picture, with text that it must hold.
fn gallery() -> eigenfit::Result<Vec<(&'static str, Plot, &'static str)>> {
    let ((two, pair), (three, trio)) = (clouds(200, 2), clouds(300, 3));
    let (million, hundred) = clouds(1_000_000, 100);
    let named: Vec<&str> = trio.iter().map(|&k| [LONG, HOSTILE, "良性"][k]).collect();
    let z = two.dot(&array![-4.0, -2.0]);
    let curves = [roc_curve(&pair, &z, &1, None)?, roc_curve(&pair, &-&two.column(1), &1, None)?];
    let names: Vec<String> =
        (0..45).map(|j| if j == 44 { LONG.into() } else { format!("feature {j}") }).collect();
    let values: Vec<f64> = (0..45).map(|j| f64::from(j) * f64::from(j).cos() / 20.0).collect();
    let timestamps = &two * &array![30.0, 1e-9] + array![1.7e9, 0.0];
    let softmax = array![[0.7, 0.0], [-0.9, -0.8], [0.1, 1.6]];
    Ok(vec![
        ("variance", Plot::variance(&[0.43, 0.2, 0.1, 0.07, 0.05, 0.04, 0.02])?, "Cumulative, to 91.0%"),
        (
            "variance-wide",
            Plot::variance(&(1..5000).map(|i| 0.1 / f64::from(i)).collect::<Vec<_>>())?,
            "4500",
        ),
        ("scatter", Plot::scatter(&three, &named)?.title(HOSTILE), "良性"),
        ("scatter-million", Plot::scatter(&million, &hundred)?, "of 1000000 rows shown"),
        ("scatter-units", Plot::scatter(&timestamps, &pair)?.axes("time", LONG), "1700000000"),
        (
            "boundary",
            Plot::decision_boundary(&two, &pair, &array![[-4.0, -2.0]], &[-1.0])?,
            "Decision value 0",
        ),
        (
            "boundary-three",
            Plot::decision_boundary(&three, &trio, &softmax, &[-0.25, -0.75, -1.25])?,
            "Boundary",
        ),
        ("sigmoid", Plot::sigmoid(&z, &pair)?, "Probability of 1"),
        ("scores", Plot::scores("accuracy", &candidates(5), 4, 2, Some(0.866))?, "10 components: 0.8833"),
        ("scores-many", Plot::scores("accuracy", &candidates(300), 299, 1, None)?, "8 components: 0.8550"),
        ("confusion", confusion(2, |k| ["benign", "malignant"][k].into()), "41"),
        (
            "confusion-ten",
            confusion(10, |k| if k == 3 { LONG.into() } else { format!("digit {k}") }),
            "digit 9",
        ),
        ("confusion-hundred", confusion(100, |k| format!("class {k}")), "class 99"),
        ("roc", Plot::roc(&[("both", &curves[0]), (LONG, &curves[1])])?, "both (AUC 0.9"),
        ("coefficients", Plot::coefficients(&names, &values)?, "The 30 largest of 45"),
    ])
}

#[test]
fn every_picture_is_labelled_small_and_saved_in_both_formats() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = std::env::var_os("EIGENFIT_GALLERY").map_or(scratch.path().into(), std::path::PathBuf::from);
    for (name, plot, text) in gallery().unwrap() {
        let [svg, png] = ["svg", "png"].map(|extension| {
            let path = folder.join(name).with_extension(extension);
            plot.save(&path).unwrap();
            std::fs::read(path).unwrap()
        });
        let svg = String::from_utf8(svg).unwrap();
        assert!(svg.contains(text), "{name} lacks {text}");
        assert!(svg.len() < 600_000 && !svg.contains("<script") && !svg.contains("NaN"), "{name}");
        assert!(png.starts_with(b"\x89PNG"), "{name}");
    }
}

#[test]
fn a_png_draws_its_text() {
    let png = |title| Plot::variance(&[1.0]).unwrap().title(title).png().unwrap();
    assert_ne!(png("é"), png("ж"));
}

#[test]
fn thinning_keeps_a_rare_class() {
    let (x, _) = clouds(100_000, 1);
    let labels: Vec<bool> = (0..100_000).map(|row| row < 7).collect();
    // The second class is drawn as triangles, and the legend adds one.
    assert_eq!(Plot::scatter(&x, &labels).unwrap().svg().unwrap().matches("<polygon").count(), 8);
}

#[test]
fn extreme_and_constant_values_can_be_drawn() {
    for [a, b] in [[0.0, 0.0], [5.0, 5.0], [f64::MIN, f64::MAX], [1e-320, 2e-320], [1e16, 1e16 + 2.0]] {
        let x = array![[a, a], [b, b]];
        let plots = [
            Plot::decision_boundary(&x, &[0, 1], &array![[1.0, b]], &[0.0]),
            Plot::coefficients(&["a", ""], &[a, b]),
            Plot::sigmoid(&[a, b], &[0, 1]),
        ];
        for svg in plots.map(|plot| plot.unwrap().svg().unwrap()) {
            assert!(!svg.contains("NaN") && !svg.contains("inf"), "{a} {b}");
        }
    }
}

#[test]
fn bad_input_is_named() {
    let x = array![[0.0, 1.0], [2.0, f32::NAN]];
    let cases = [
        (Plot::variance(&[]), "at least 1"),
        (Plot::variance(&[3.0, 1.0]), "more than 1"),
        (Plot::scatter(&x, &[0, 1]), "row 1, column 1"),
        (Plot::scatter(&x, &[0]), "number of labels"),
        (Plot::decision_boundary(&x, &[0, 0], &array![[1.0, 1.0]], &[0.0]), "classes among the labels"),
        (Plot::coefficients(&["a"], &[f64::INFINITY]), "coefficient 0"),
        (Plot::scores("f1", &candidates(2), 0, 2, None), "only 2 candidates"),
    ];
    for (result, expected) in cases {
        let error = result.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    assert!(
        Plot::variance(&[1.0]).unwrap().save("plot.jpg").unwrap_err().to_string().contains(".svg or .png")
    );
}
