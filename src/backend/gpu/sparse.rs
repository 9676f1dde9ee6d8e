//! The two products of sparse rows: the dispatches of `shaders/sparse.wgsl`.

use super::band::Level;
use super::job::{Call, Grid, Job, READ};
use super::kernel::{Kernel, THREADS};
use super::layout::QUAD;
use super::params::{self, Piece};
use super::scratch::{Role, Window};
use crate::error::Result;

/// Multiplies the lines of a call's band by `dense`, whose rows have this many quads, into the buffer of `role`.
pub fn multiply(
    job: &mut Job<'_>,
    (call, levels): (&Call, &[Level]),
    (mut dense, quads): (Window, usize),
    role: Role,
) -> Result<Window> {
    // No sparse rows are streamed, so these are free.
    let between = [Role::SlotA, Role::SlotB].into_iter().cycle().take(levels.len() - 1);
    for (level, role) in levels.iter().zip(between.chain([role])) {
        let out = job.window(role, level.lines * quads * QUAD)?;
        let params = params::Sparse { starts: level.starts, pairs: level.pairs, quads: quads as u32 };
        let piece = Piece { end_row: level.lines as u32, ..Piece::default() };
        let call = Call {
            piece,
            tables: call.x.clone(),
            input: Some(dense),
            output: Some(out.clone()),
            ..Call::default()
        };
        let grid = Grid { items: 1, run: (2 * THREADS).div_ceil(quads), cost: 128 * READ * quads };
        job.run(Kernel::Sparse, params, &call, grid, None)?;
        dense = out;
    }
    Ok(dense)
}
