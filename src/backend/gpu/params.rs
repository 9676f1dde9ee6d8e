//! The structs that the host shares with the shaders, which explain their fields.

use bytemuck::{Pod, Zeroable};

macro_rules! shared {
    ($($name:ident { $($field:ident: $kind:ty),+ })+) => {$(
        #[repr(C)]
        #[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
        pub struct $name { $(pub $field: $kind),+ }

        #[cfg(test)]
        impl $name {
            /// Each field's name, offset and type.
            pub const FIELDS: &[(&str, usize, &str)] =
                &[$((stringify!($field), std::mem::offset_of!($name, $field), stringify!($kind))),+];
        }
    )+};
}

shared! {
    Piece {
        first_row: u32, end_row: u32, run: u32, first_item: u32, x_row: u32, info_row: u32, quads: u32,
        has_rows: u32, label_bits: u32, groups: u32, classes: u32, targets: u32, serial: u32, zero: u32
    }
    Row { weight: f32, cell: u32 }
    Done { serials: u32, misshapen: u32, not_finite: u32 }
    Batch { x_gain: f32, residual_gain: f32 }
    Gather {
        source_start: u32, source_pitch: u32, out_start: u32, out_pitch: u32, width: u32, columns: u32,
        row_list: u32, column_list: u32, frame: u32, as_integers: u32, keeps_nan: u32, format: u32
    }
    Gradient { group_quads: u32 }
    Moments { across: u32, tiles: u32, least: f32, most: f32 }
    Project { first_quad: u32, end_quad: u32, value_quads: u32, x_gain: f32 }
    Reduce { count: u32, quads: u32, across: u32, slots: u32, start: u32 }
    Scatter {
        tiles: u32, tiles_across: u32, value_quads: u32, width: u32, pairs: u32, pair_count: u32, a_gain: f32,
        b_gain: f32
    }
    Softmax { pitch: u32, width: u32, team: u32 }
    Sparse { starts: u32, pairs: u32, quads: u32 }
    Tally { pitch: u32, width: u32, classes: u32, across: u32, tiles: u32 }
}
