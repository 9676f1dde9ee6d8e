//! What the examples share: their data and the place for their pictures.

use std::path::Path;

use eigenfit::plot::Plot;
use ndarray::{Array2, Axis};

pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// Rows with their labels.
pub struct Rows {
    pub x: Array2<f64>,
    pub labels: Vec<String>,
}

impl Rows {
    /// Parses a file of the `data` folder: a header, then numbers with the label last.
    pub fn parse(text: &str) -> Outcome<Self> {
        let (mut values, mut labels) = (Vec::new(), Vec::new());
        for record in csv::Reader::from_reader(text.as_bytes()).into_records() {
            let record = record?;
            for cell in record.iter().take(record.len() - 1) {
                values.push(cell.parse()?);
            }
            labels.push(record[record.len() - 1].to_string());
        }
        Ok(Self { x: Array2::from_shape_vec((labels.len(), values.len() / labels.len()), values)?, labels })
    }

    #[allow(dead_code, reason = "not every example splits its rows")]
    pub fn select(&self, rows: &[usize]) -> Self {
        Self {
            x: self.x.select(Axis(0), rows),
            labels: rows.iter().map(|&row| self.labels[row].clone()).collect(),
        }
    }
}

/// Writes a picture as PNG and SVG, and says where.
pub fn save(plot: Plot, name: &str) -> Outcome {
    let folder = Path::new("target").join("pictures");
    std::fs::create_dir_all(&folder)?;
    let path = folder.join(name);
    plot.save(path.with_extension("png"))?;
    plot.save(path.with_extension("svg"))?;
    println!("wrote {}.png and .svg", path.display());
    Ok(())
}

/// Runs an example, and shows its error as a sentence.
pub fn run(example: fn() -> Outcome) {
    if let Err(error) = example() {
        eprintln!("error: {error}");
        std::process::exit(1);
    }
}
