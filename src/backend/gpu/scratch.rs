//! The buffers that passes reuse.

use std::collections::VecDeque;
use std::sync::mpsc;

use wgpu::Buffer;

/// A multiple of every adapter's alignment for the offset of a binding.
pub const ALIGN: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Params,
    /// The proof that workgroups finished.
    Done,
    /// Fills a writable binding that a kernel does not use.
    Spare,
    /// Coefficients and tables.
    Inputs,
    Totals,
    /// Decision values, then what a loss makes of them.
    Values,
    /// Rows as mapped by a view, or on their way out.
    View,
    /// Each workgroup's sums.
    Parts,
    /// Streamed rows, in turn.
    SlotA,
    SlotB,
    /// Results on their way to the host, in turn. These two are host memory.
    ReadA,
    ReadB,
}

/// Part of a buffer, in bytes.
#[derive(Clone)]
pub struct Window {
    pub buffer: Buffer,
    pub offset: usize,
    pub size: usize,
}

impl Window {
    pub fn whole(buffer: &Buffer) -> Self {
        Self { buffer: buffer.clone(), offset: 0, size: buffer.size() as usize }
    }

    pub fn part(&self, offset: usize, size: usize) -> Self {
        Self { buffer: self.buffer.clone(), offset: self.offset + offset, size }
    }

    /// The window that can be bound in its place, and the values that it starts earlier by.
    pub fn aligned(&self) -> (Self, u32) {
        let skip = self.offset % ALIGN;
        (
            Self { buffer: self.buffer.clone(), offset: self.offset - skip, size: self.size + skip },
            skip as u32 / 4,
        )
    }
}

/// A buffer on its way to being mapped.
pub struct Mapping {
    pub submission: wgpu::SubmissionIndex,
    pub result: mpsc::Receiver<Result<(), wgpu::BufferAsyncError>>,
}

impl Mapping {
    pub fn after(
        submission: wgpu::SubmissionIndex,
        slice: wgpu::BufferSlice<'_>,
        mode: wgpu::MapMode,
    ) -> Self {
        let (sender, result) = mpsc::channel();
        slice.map_async(mode, move |outcome| _ = sender.send(outcome));
        Self { submission, result }
    }
}

#[derive(Default)]
pub struct Scratch {
    /// The size of the large buffers, unless one row needed more.
    pub work: usize,
    pub buffers: [Option<Buffer>; Role::ReadB as usize + 1],
    /// The upload ring, oldest first. Each is mapped, or will be.
    pub ring: VecDeque<(Buffer, Option<Mapping>)>,
    /// Dispatches so far, and what [`Role::Done`] holds once all have finished. It is never cleared, so a stale copy of
    /// it cannot pass for a new one.
    pub dispatches: u32,
    pub serials: u32,
}

impl Scratch {
    pub fn device_bytes(&self) -> usize {
        self.buffers[..Role::ReadA as usize].iter().flatten().map(|buffer| buffer.size() as usize).sum()
    }
}
