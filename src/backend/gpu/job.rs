//! One pass in the making: its inputs, its dispatches, and the totals that come back.

use std::sync::Arc;

use bytemuck::Pod;
use wgpu::Buffer;

use super::band::Band;
use super::context::BINDINGS;
use super::failure::{NOT_FINITE, failure, lost, misshapen};
use super::kernel::{Kernel, THREADS};
use super::layout::QUAD;
use super::params::{self, Done, Piece};
use super::scratch::{ALIGN, Mapping, Role, Scratch, Window};
use super::settings::Fault;
use super::totals::{Total, Totals};
use super::workspace::{DISPATCHES, Workspace};
use crate::error::Result;
use crate::parts::steps;

/// Workgroups along one side of a dispatch; WebGPU allows 65,535.
const GRID: usize = 1 << 15;
/// Enough workgroups to fill a large card twice.
const WORKGROUPS: usize = 1024;
/// Reading a value takes as long as this many multiply-adds.
pub const READ: usize = 32;

/// Where [`Job::input`] put something.
#[derive(Clone, Copy)]
pub struct Input {
    offset: usize,
    size: usize,
}

/// The buffers of a kernel, and the piece of rows that it works on.
#[derive(Clone, Default)]
pub struct Call {
    pub piece: Piece,
    pub x: Option<Window>,
    /// How `x` is laid out, if the rows are sparse.
    pub band: Option<Arc<Band>>,
    pub rows: Option<Window>,
    pub tables: Option<Window>,
    /// Bindings 6, 7 and 8, which each kernel names for itself.
    pub input: Option<Window>,
    pub output: Option<Window>,
    pub values: Option<Window>,
}

/// How a kernel covers the rows of a piece: a workgroup for each item and run of rows.
#[derive(Clone, Copy)]
pub struct Grid {
    pub items: usize,
    pub run: usize,
    /// Multiply-adds for one item and row.
    pub cost: usize,
}

impl Grid {
    /// With runs of whole steps: up to `longest` rows where that leaves enough workgroups, and no less than a quarter
    /// of `usual`.
    pub fn new(
        rows: usize,
        items: usize,
        step: usize,
        (usual, longest): (usize, usize),
        cost: usize,
    ) -> Self {
        let run = (rows * items / WORKGROUPS).clamp(usual / 4, longest);
        Self { items, run: (run / step).max(1) * step, cost }
    }
}

/// A result on its way to the host.
pub struct Reading {
    buffer: Buffer,
    bytes: usize,
    serials: u32,
    mapping: Mapping,
}

pub struct Job<'j> {
    pub space: &'j Workspace,
    pub scratch: &'j mut Scratch,
    inputs: Vec<u8>,
    total_bytes: usize,
    encoder: Option<wgpu::CommandEncoder>,
    /// Dispatches that are not in the encoder yet.
    dispatches: Vec<(wgpu::ComputePipeline, wgpu::BindGroup, [u32; 2])>,
    /// The parameters and the multiply-adds of all since the last submission.
    params: Vec<u8>,
    cost: u64,
}

impl<'j> Job<'j> {
    pub fn new(space: &'j Workspace, scratch: &'j mut Scratch) -> Self {
        let (inputs, dispatches, params) = (vec![0; ALIGN], Vec::new(), Vec::new());
        Self { space, scratch, inputs, total_bytes: 0, encoder: None, dispatches, params, cost: 0 }
    }

    /// The multiply-adds of one submission: about a tenth of a second on a slow card of its kind. macOS ends those that
    /// take a few tenths.
    fn most_cost(&self) -> u64 {
        if self.space.context.adapter().kind == "discrete" { 1 << 37 } else { 1 << 34 }
    }

    /// Adds to what [`Job::start`] sends, and returns its place and its zeroed words.
    pub fn input(&mut self, words: usize) -> (Input, &mut [[u8; 4]]) {
        let input = Input { offset: self.inputs.len(), size: (4 * words).max(QUAD) };
        self.inputs.resize((input.offset + input.size).next_multiple_of(ALIGN), 0);
        (input, &mut self.inputs[input.offset..].as_chunks_mut().0[..words])
    }

    /// Adds to what [`Job::start`] clears and [`Job::finish`] reads.
    pub fn total(&mut self, items: usize, quads: usize) -> Total {
        // Small results get more slots, up to 64 KiB of them.
        let slots = ((self.space.work / 4).min(64 << 10) / (items * quads * 2 * QUAD).max(1)).clamp(1, 16);
        let total = Total { offset: self.total_bytes, items, quads, slots };
        self.total_bytes += total.bytes();
        total
    }

    pub fn start(&mut self) -> Result<()> {
        let inputs = self.window(Role::Inputs, self.inputs.len())?;
        self.space.context.queue.write_buffer(&inputs.buffer, 0, &std::mem::take(&mut self.inputs));
        let totals = self.window(Role::Totals, self.total_bytes.max(QUAD))?;
        self.encoder().clear_buffer(&totals.buffer, 0, Some(totals.size as u64));
        Ok(())
    }

    /// The first `size` bytes of a scratch buffer.
    pub fn window(&mut self, role: Role, size: usize) -> Result<Window> {
        Ok(Window { buffer: self.space.reserve(self.scratch, role, size)?, offset: 0, size })
    }

    pub fn bind(&mut self, input: Input) -> Result<Option<Window>> {
        Ok(Some(self.window(Role::Inputs, 0)?.part(input.offset, input.size)))
    }

    /// Runs a kernel over the rows of a piece. With a `total`, each workgroup's results are added to that of its item.
    pub fn run(
        &mut self,
        kernel: Kernel,
        params: impl Pod,
        call: &Call,
        grid: Grid,
        total: Option<Total>,
    ) -> Result<()> {
        let quads = total.map_or(0, |total| total.quads);
        let by_cost = (self.most_cost() / (grid.run * grid.cost).max(1) as u64).min(1 << 30) as usize;
        let workgroups = by_cost.min(self.space.work / (quads * QUAD).max(1)).max(1);
        // Items are taken a few at a time if four runs of all of them would be too many.
        for items in
            steps(0..grid.items, (workgroups / 4).clamp(1, GRID).min((GRID * 16 / quads.max(1)).max(1)))
        {
            for rows in steps(0..call.piece.end_row as usize, grid.run * (workgroups / items.len()).min(GRID))
            {
                let (runs, mut call) = (rows.len().div_ceil(grid.run), call.clone());
                let piece = &mut call.piece;
                (piece.first_row, piece.end_row) = (rows.start as u32, rows.end as u32);
                (piece.run, piece.first_item) = (grid.run as u32, items.start as u32);
                if total.is_some() {
                    call.output = Some(self.window(Role::Parts, runs * items.len() * quads * QUAD)?);
                }
                let cost = (items.len() * grid.cost) as u64 * rows.len() as u64;
                self.dispatch(kernel, bytemuck::bytes_of(&params), &call, [items.len(), runs], cost)?;
                if let Some(total) = total {
                    self.reduce(call.output, runs, total.of(items.clone()))?;
                }
            }
        }
        Ok(())
    }

    /// Adds one result for each item to a total.
    pub fn add(&mut self, results: &Window, total: Total) -> Result<()> {
        let bytes = total.quads * QUAD;
        steps(0..total.items, (GRID * 16 / total.quads).max(1).next_multiple_of(ALIGN / QUAD)).try_for_each(
            |items| {
                self.reduce(Some(results.part(items.start * bytes, items.len() * bytes)), 1, total.of(items))
            },
        )
    }

    fn reduce(&mut self, input: Option<Window>, parts: usize, total: Total) -> Result<()> {
        let (output, skip) = self.window(Role::Totals, 0)?.part(total.offset, total.bytes()).aligned();
        let (quads, lanes) = (total.items * total.quads, (parts / 4).next_power_of_two().min(THREADS / 8));
        let params = params::Reduce {
            count: parts as u32,
            quads: quads as u32,
            across: (THREADS / lanes) as u32,
            slots: total.slots as u32,
            start: skip / 4,
        };
        let (call, grid) =
            (Call { input, output: Some(output), ..Call::default() }, quads.div_ceil(THREADS / lanes));
        let grid = [grid, parts.div_ceil(lanes).min(total.slots)];
        self.dispatch(Kernel::Reduce, bytemuck::bytes_of(&params), &call, grid, 0)
    }

    fn dispatch(
        &mut self,
        kernel: Kernel,
        params: &[u8],
        call: &Call,
        grid: [usize; 2],
        cost: u64,
    ) -> Result<()> {
        let is_full = self.params.len() == DISPATCHES * 2 * ALIGN || self.cost + cost > self.most_cost();
        if is_full && !self.params.is_empty() {
            self.submit()?;
        }
        let (context, at) = (&self.space.context, self.params.len());
        let pipeline = context.pipeline(kernel, &self.space.settings)?;
        self.scratch.dispatches = self.scratch.dispatches.wrapping_add(1);
        let piece = Piece { serial: self.scratch.dispatches << 1 | 1, ..call.piece };
        self.scratch.serials =
            self.scratch.serials.wrapping_add(piece.serial.wrapping_mul((grid[0] * grid[1]) as u32));
        for block in [bytemuck::bytes_of(&piece), params] {
            self.params.extend(block);
            self.params.resize(self.params.len().next_multiple_of(ALIGN), 0);
        }
        let (blocks, done) = (self.window(Role::Params, 0)?, self.window(Role::Done, QUAD)?);
        let (unread, unwritten) = (self.window(Role::Inputs, QUAD)?, self.window(Role::Spare, QUAD)?);
        let [x, rows, tables, input] =
            [&call.x, &call.rows, &call.tables, &call.input].map(|window| window.as_ref().unwrap_or(&unread));
        let [output, values] =
            [&call.output, &call.values].map(|window| window.as_ref().unwrap_or(&unwritten));
        let [piece, params] = [at, at + ALIGN].map(|at| blocks.part(at, ALIGN));
        let windows = [&piece, &params, &done, x, rows, tables, input, output, values];
        let (most, largest) =
            (context.binding_limit(), windows.iter().fold(0, |m, window| window.size.max(m)));
        if largest > most {
            return Err(failure(format!(
                "this call needs a binding of {largest} bytes; the device allows {most}"
            )));
        }
        let entries: [_; BINDINGS] = std::array::from_fn(|i| {
            let (offset, size) = (windows[i].offset as u64, wgpu::BufferSize::new(windows[i].size as u64));
            let binding = wgpu::BufferBinding { buffer: &windows[i].buffer, offset, size };
            wgpu::BindGroupEntry { binding: i as u32, resource: wgpu::BindingResource::Buffer(binding) }
        });
        let bindings = wgpu::BindGroupDescriptor { label: None, layout: context.layout(), entries: &entries };
        self.dispatches.push((
            pipeline,
            context.device.create_bind_group(&bindings),
            grid.map(|side| side as u32),
        ));
        self.cost += cost;
        self.space.settings.count(|counters| *counters.dispatches.entry(kernel.name()).or_default() += 1);
        Ok(())
    }

    /// The encoder, with every dispatch so far in it.
    pub fn encoder(&mut self) -> &mut wgpu::CommandEncoder {
        let device = &self.space.context.device;
        let encoder = self.encoder.get_or_insert_with(|| device.create_command_encoder(&Default::default()));
        if !self.dispatches.is_empty() {
            let mut pass = encoder.begin_compute_pass(&Default::default());
            for (pipeline, bindings, [x, y]) in self.dispatches.drain(..) {
                pass.set_pipeline(&pipeline);
                pass.set_bind_group(0, &bindings, &[]);
                pass.dispatch_workgroups(x, y, 1);
            }
        }
        encoder
    }

    /// Gives a submission that only copies one idle workgroup, so that it too leaves proof of having run.
    fn stamp(&mut self) -> Result<()> {
        if !self.params.is_empty() {
            return Ok(());
        }
        let params = params::Reduce { across: THREADS as u32, slots: 1, ..Default::default() };
        self.dispatch(Kernel::Reduce, bytemuck::bytes_of(&params), &Call::default(), [1, 1], 0)
    }

    pub fn submit(&mut self) -> Result<wgpu::SubmissionIndex> {
        self.stamp()?;
        let (queue, settings) = (&self.space.context.queue, &self.space.settings);
        let number = settings.count(|counters| {
            counters.submissions += 1;
            counters.submissions
        });
        if settings.fault != Some(Fault::SkippedParameters(number)) {
            queue.write_buffer(&self.window(Role::Params, 0)?.buffer, 0, &self.params);
        }
        (self.params, self.cost) = Default::default();
        self.encoder();
        let encoder =
            self.encoder.take().filter(|_| settings.fault != Some(Fault::SkippedSubmission(number)));
        queue.submit(encoder.map(wgpu::CommandEncoder::finish)).ok_or_else(lost)
    }

    /// Submits everything so far, and starts to bring `source` to the host through the buffer of `role`.
    pub fn request(&mut self, source: &Window, role: Role) -> Result<Reading> {
        self.stamp()?;
        let bytes = QUAD + source.size;
        let (buffer, done) = (self.window(role, bytes)?.buffer, self.window(Role::Done, QUAD)?);
        for (from, to) in [(&done, 0), (source, QUAD)] {
            self.encoder().copy_buffer_to_buffer(
                &from.buffer,
                from.offset as u64,
                &buffer,
                to as u64,
                from.size as u64,
            );
        }
        let mapping = Mapping::after(self.submit()?, buffer.slice(..bytes as u64), wgpu::MapMode::Read);
        Ok(Reading { buffer, bytes, serials: self.scratch.serials, mapping })
    }

    pub fn read<T>(&self, reading: Reading, take: impl FnOnce(&[f32]) -> Result<T>) -> Result<T> {
        let Reading { buffer, bytes, serials, mapping } = reading;
        self.space.context.wait(mapping)?;
        self.space.settings.count(|counters| {
            counters.read_backs += 1;
            counters.read_back_bytes += bytes as u64;
        });
        let view = buffer.get_mapped_range(..bytes as u64).map_err(failure)?;
        let result = match bytemuck::pod_read_unaligned(&view[..size_of::<Done>()]) {
            Done { misshapen: 1.., .. } => Err(misshapen()),
            done if done.serials != serials => Err(failure("the driver left out part of a pass")),
            Done { not_finite: 1.., .. } => Err(NOT_FINITE),
            _ => take(bytemuck::cast_slice(&view[QUAD..])),
        };
        drop(view);
        buffer.unmap();
        result
    }

    /// Runs the pass to its end and hands over the totals.
    pub fn finish<T>(&mut self, take: impl FnOnce(Totals<'_>) -> Result<T>) -> Result<T> {
        let totals = self.window(Role::Totals, self.total_bytes.max(QUAD))?;
        let reading = self.request(&totals, Role::ReadA)?;
        self.read(reading, |words| take(Totals(words)))
    }
}
