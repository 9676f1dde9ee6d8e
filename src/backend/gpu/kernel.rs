//! The kernels and their variants. A variant is some constants followed by files from `shaders/`.

use std::fmt::Write;

/// Invocations per workgroup in the kernels that are not products.
pub const THREADS: usize = 128;

/// Matrix units that multiply `side` × `side` blocks of `f16`, in subgroups of this size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Units {
    pub side: usize,
    pub subgroup: usize,
    /// Whether values are split in two, for the accuracy of `f32`.
    pub exact: bool,
}

/// A workgroup's share of a product: `height` × `width` sums, over `step` terms at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tile {
    pub threads: usize,
    pub height: usize,
    pub width: usize,
    pub step: usize,
    pub units: Option<Units>,
}

// The variants of these enums are the constants of the same names in the shaders.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Link {
    Logistic,
    SquaredHinge,
    Squares,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Measure {
    Moments,
    Range,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Product {
    Residuals,
    Weightings,
    Curvatures,
    Chances,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Output {
    Decisions,
    Residuals,
    Verdicts,
    Curvatures,
    Chances,
    Classes,
    Probabilities,
    LogProbabilities,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kernel {
    Gather,
    Reduce,
    Tally,
    Sparse,
    Moments(Measure),
    Softmax(Output),
    /// With a `subgroup` of 1 it is core WGSL.
    Gradient {
        threads: usize,
        team: usize,
        models: usize,
        subgroup: usize,
        link: Link,
    },
    Batch {
        threads: usize,
        columns: usize,
        step: usize,
        units: Units,
        link: Link,
    },
    /// A `diagonal` tile is the only one of its triangle.
    Scatter {
        tile: Tile,
        product: Product,
        diagonal: bool,
    },
    Project {
        tile: Tile,
        output: Output,
        link: Link,
    },
}

macro_rules! files {
    ($($file:literal)+) => { concat!($(include_str!(concat!("../../../shaders/", $file, ".wgsl"))),+) };
}

/// The text of a kernel, as it is put together.
#[derive(Default)]
struct Source(String);

impl Source {
    fn numbers<const N: usize>(mut self, constants: [(&str, usize); N]) -> Self {
        constants.iter().for_each(|(name, value)| _ = writeln!(self.0, "const {name} = {value}u;"));
        self
    }

    fn flag(self, name: &str, value: bool) -> Self {
        self.text(&format!("const {name} = {value};\n"))
    }

    fn choice(self, name: &str, variant: impl std::fmt::Debug) -> Self {
        let mut constant = String::new();
        for letter in format!("{variant:?}").chars() {
            constant.extend((letter.is_uppercase() && !constant.is_empty()).then_some('_'));
            constant.push(letter.to_ascii_uppercase());
        }
        self.text(&format!("const {name} = {constant};\n"))
    }

    fn text(mut self, text: &str) -> Self {
        self.0.push_str(text);
        self
    }

    /// What every kernel starts with.
    fn new(threads: usize, subgroup: usize, units: Option<Units>) -> Self {
        let source = match units {
            Some(Units { side, exact, .. }) => {
                let mut source = Self("enable f16;\nenable wgpu_cooperative_matrix;\n".into());
                for (name, parameters) in [("Left", "f16, A"), ("Right", "f16, B"), ("Sums", "f32, C")] {
                    _ = writeln!(source.0, "alias {name} = coop_mat{side}x{side}<{parameters}>;");
                }
                source.flag("EXACT", exact).text(files!("halves"))
            }
            None => Self::default(),
        };
        source
            .numbers([("THREADS", threads), ("SUBGROUP", subgroup), ("SIDE", units.map_or(0, |u| u.side))])
            .text(if subgroup > 1 { files!("subgroups") } else { files!("solo") })
            .text(files!("common"))
    }

    fn plain() -> Self {
        Self::new(THREADS, 1, None)
    }

    fn tiled(Tile { threads, height, width, step, units }: Tile) -> Self {
        Self::new(threads, units.map_or(1, |units| units.subgroup), units)
            .numbers([("HEIGHT", height), ("WIDTH", width), ("STEP", step)])
            .text(if units.is_some() { files!("tile_units") } else { files!("tile_plain") })
    }
}

impl Kernel {
    /// Its entry point, and its own file.
    pub fn entry(self) -> &'static str {
        match self {
            Self::Gather => "gather",
            Self::Reduce => "reduce",
            Self::Tally => "tally",
            Self::Sparse => "sparse",
            Self::Moments(_) => "moments",
            Self::Softmax(_) => "softmax",
            Self::Gradient { .. } => "gradient",
            Self::Batch { .. } => "batch",
            Self::Scatter { .. } => "scatter",
            Self::Project { .. } => "project",
        }
    }

    /// What the counters call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Gradient { subgroup: 2.., .. } => "gradient_subgroup",
            Self::Scatter { tile: Tile { units: Some(_), .. }, .. } => "scatter_units",
            Self::Project { tile: Tile { units: Some(_), .. }, .. } => "project_units",
            Self::Batch { .. } => "batch_units",
            _ => self.entry(),
        }
    }

    pub fn is_on_units(self) -> bool {
        self.name().ends_with("_units")
    }

    pub fn source(self) -> String {
        let source = match self {
            Self::Gather => Source::plain().text(files!("gather")),
            Self::Reduce => Source::plain().text(files!("stage" "reduce")),
            Self::Sparse => Source::plain().text(files!("sparse")),
            Self::Tally => Source::plain().text(files!("stage" "tally")),
            Self::Moments(measure) => {
                Source::plain().choice("MEASURE", measure).text(files!("stage" "moments"))
            }
            Self::Softmax(output) => Source::plain().choice("OUTPUT", output).text(files!("stage" "softmax")),
            Self::Gradient { threads, team, models, subgroup, link } => Source::new(threads, subgroup, None)
                .numbers([("TEAM", team), ("MODELS", models)])
                .choice("LOSS", link)
                .text(files!("stage" "link" "gradient")),
            Self::Batch { threads, columns, step, units, link } => {
                Source::new(threads, units.subgroup, Some(units))
                    .numbers([("COLUMNS", columns), ("STEP", step)])
                    .choice("LOSS", link)
                    .text(files!("stage" "link" "batch"))
            }
            Self::Scatter { tile, product, diagonal } => Source::tiled(tile)
                .choice("PRODUCT", product)
                .flag("DIAGONAL", diagonal)
                .text(files!("stage" "scatter")),
            Self::Project { tile, output, link } => Source::tiled(tile)
                .choice("OUTPUT", output)
                .choice("LOSS", link)
                .text(files!("stage" "link" "project")),
        };
        source.0
    }
}
