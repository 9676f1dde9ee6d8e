//! The shaders, and the structs that they share with the host. `shaders/common.wgsl` explains the fields.

use bytemuck::{Pod, Zeroable};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kernel {
    Moments,
    Scatter,
    Project,
    Loss,
    Curvature,
    Gradient,
    GradientSubgroup,
    Reduce,
}

macro_rules! compose {
    ($($file:literal),+) => {
        concat!(include_str!("../../../shaders/common.wgsl"), $(include_str!(concat!("../../../shaders/", $file, ".wgsl"))),+)
    };
}

impl Kernel {
    /// The entry point and the source.
    pub fn shader(self) -> (&'static str, &'static str) {
        match self {
            Self::Moments => ("moments", compose!("weights", "moments")),
            Self::Scatter => ("scatter", compose!("weights", "scatter")),
            Self::Project => ("project", compose!("project")),
            Self::Loss => ("loss", compose!("link", "loss")),
            Self::Curvature => ("curvature", compose!("link", "loss")),
            Self::Gradient => ("gradient", compose!("link", "gradient", "team_memory")),
            Self::GradientSubgroup => ("gradient_subgroup", compose!("link", "gradient", "team_subgroup")),
            Self::Reduce => ("reduce", compose!("reduce")),
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Params {
    pub first_row: u32,
    pub end_row: u32,
    pub run: u32,
    pub first_item: u32,
    pub x_row: u32,
    pub aux_row: u32,
    pub info_row: u32,
    pub stride: u32,
    pub aux_stride: u32,
    pub across: u32,
    pub down: u32,
    pub tiles: u32,
    pub tiles_across: u32,
    pub mode: u32,
    pub count: u32,
    pub offset: u32,
    pub has_rows: u32,
    pub label_bits: u32,
    pub groups: u32,
    pub classes: u32,
    pub targets: u32,
    pub pairs: u32,
    pub pair_count: u32,
    pub width: u32,
    pub loss: u32,
    pub zero: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Row {
    pub weight: f32,
    pub cell: u32,
}
