//! The buffers that passes reuse, and the account that holds a call to its memory budget.

use std::sync::atomic::{AtomicUsize, Ordering};

use wgpu::{Buffer, BufferUsages};

use super::backend::Gpu;
use super::context::{Mapping, failure, lock};
use crate::backend::exclusively;
use crate::error::Result;

/// A multiple of every adapter's alignment for the offset of a binding.
pub const ALIGN: usize = 256;
/// Dispatches per submission.
pub const DISPATCHES: usize = 256;
/// The most scratch memory that stays on a context between calls.
const IDLE_BYTES: usize = 384 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Params,
    /// The count of finished workgroups.
    Done,
    /// Fills a writable binding that a kernel does not use.
    Spare,
    /// Coefficients and tables.
    Inputs,
    Totals,
    /// Decision values, then residuals.
    Values,
    /// Curvature weights.
    Weights,
    /// Rows as mapped by a view.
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

#[derive(Default)]
pub struct Scratch {
    /// The size of the large buffers, unless one row needed more.
    work: usize,
    buffers: [Option<Buffer>; Role::ReadB as usize + 1],
    /// The upload ring, oldest first. Each is mapped, or will be.
    pub ring: std::collections::VecDeque<(Buffer, Option<Mapping>)>,
}

impl Scratch {
    fn device_bytes(&self) -> usize {
        self.buffers[..Role::ReadA as usize].iter().flatten().map(|buffer| buffer.size() as usize).sum()
    }

    /// The buffer of a role, replaced by a larger one if it holds fewer than `bytes`.
    pub fn reserve(&mut self, gpu: &Gpu<'_>, role: Role, bytes: usize) -> Result<Buffer> {
        let slot = &mut self.buffers[role as usize];
        if let Some(buffer) = slot.as_ref().filter(|buffer| buffer.size() >= bytes as u64) {
            return Ok(buffer.clone());
        }
        let least = match role {
            Role::Params => DISPATCHES * ALIGN,
            Role::Done | Role::Spare => ALIGN,
            Role::Values | Role::Weights | Role::View | Role::Parts => self.work,
            _ => self.work.min(1 << 20),
        };
        let bytes = bytes.max(least).next_multiple_of(ALIGN);
        let buffer = if matches!(role, Role::ReadA | Role::ReadB) {
            gpu.host_buffer(bytes, BufferUsages::MAP_READ | BufferUsages::COPY_DST)?
        } else {
            gpu.held.fetch_sub(slot.take().map_or(0, |old| old.size() as usize), Ordering::Relaxed);
            gpu.device_buffer(bytes, &gpu.held)?
        };
        Ok(slot.insert(buffer).clone())
    }
}

impl Gpu<'_> {
    pub(super) fn host_buffer(&self, bytes: usize, usage: BufferUsages) -> Result<Buffer> {
        self.settings.count(|counters| counters.buffers += 1);
        self.context.buffer(bytes, usage)
    }

    /// A new buffer, charged to `account`: this call's or its matrix's.
    pub(super) fn device_buffer(&self, bytes: usize, account: &AtomicUsize) -> Result<Buffer> {
        self.charge(bytes, account)?;
        let usage =
            BufferUsages::STORAGE | BufferUsages::UNIFORM | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        self.host_buffer(bytes, usage).inspect_err(|_| _ = account.fetch_sub(bytes, Ordering::Relaxed))
    }

    pub(super) fn bytes_held(&self) -> usize {
        self.held.load(Ordering::Relaxed) + self.matrix.held.load(Ordering::Relaxed)
    }

    fn charge(&self, bytes: usize, account: &AtomicUsize) -> Result<()> {
        account.fetch_add(bytes, Ordering::Relaxed);
        let total = self.bytes_held();
        let problem = match (self.settings.budget, self.settings.capacity) {
            (Some(budget), _) if total > budget => {
                format!("this call needs at least {total} bytes, and the memory budget is {budget}")
            }
            (_, Some(capacity)) if total > capacity => "Out of Memory".into(),
            _ => {
                self.settings.count(|counters| counters.peak_bytes = counters.peak_bytes.max(total as u64));
                return Ok(());
            }
        };
        account.fetch_sub(bytes, Ordering::Relaxed);
        Err(failure(problem))
    }

    /// Lends the call's scratch space to one pass at a time, so that memory does not grow with the threads.
    /// After a failure its state is unknown, so it is dropped.
    pub(super) fn with_scratch<T: Send>(
        &self,
        pass: impl FnOnce(&mut Scratch) -> Result<T> + Send,
    ) -> Result<T> {
        exclusively(&self.scratch, |slot| {
            let result = self.context.guard(|| {
                let scratch = slot.get_or_insert_with(|| self.adopt_scratch());
                // All at once, so that a solver's later passes create nothing.
                use Role::*;
                for role in [Params, Done, Spare, Inputs, Totals, Values, Weights, View, Parts, ReadA] {
                    scratch.reserve(self, role, 0)?;
                }
                pass(scratch)
            });
            if let Some(failed) = slot.take_if(|_| result.is_err()) {
                self.held.fetch_sub(failed.device_bytes(), Ordering::Relaxed);
            }
            result
        })?
    }

    fn adopt_scratch(&self) -> Scratch {
        let (work, mut idle) = (self.matrix.layout.work, lock(&self.context.idle));
        let found = idle.iter().rposition(|scratch| scratch.work == work);
        match found.filter(|&i| self.charge(idle[i].device_bytes(), &self.held).is_ok()) {
            Some(i) => idle.remove(i),
            None => Scratch { work, ..Scratch::default() },
        }
    }
}

impl Drop for Gpu<'_> {
    fn drop(&mut self) {
        if let Some(mut scratch) = lock(&self.scratch).take() {
            // What one large request made grow is not kept for the next call.
            let usual = (scratch.work + 2 * ALIGN) as u64;
            for buffer in &mut scratch.buffers[Role::Inputs as usize..] {
                buffer.take_if(|buffer| buffer.size() > usual);
            }
            let mut idle = lock(&self.context.idle);
            idle.push(scratch);
            while idle.len() > 16 || idle.iter().map(Scratch::device_bytes).sum::<usize>() > IDLE_BYTES {
                idle.remove(0);
            }
        }
    }
}
