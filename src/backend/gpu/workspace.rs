//! One call's memory on the device: the account that holds it to its budget, and the scratch space of its passes.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use wgpu::{Buffer, BufferUsages};

use super::context::Context;
use super::failure::{failure, lock};
use super::layout::{Layout, QUAD, ROW};
use super::scratch::{ALIGN, Role, Scratch};
use super::settings::{Fault, Settings};
use crate::backend::exclusively;
use crate::error::Result;

/// Dispatches per submission. Each has two blocks of parameters.
pub const DISPATCHES: usize = 256;
/// The most scratch memory that stays on a context between calls.
const IDLE_BYTES: usize = 640 << 20;

/// Bytes on the device.
pub type Account = Arc<AtomicUsize>;

/// A buffer that counts against an account while it lives.
pub struct Held {
    pub buffer: Buffer,
    account: Account,
}

impl Drop for Held {
    fn drop(&mut self) {
        self.account.fetch_sub(self.buffer.size() as usize, Ordering::Relaxed);
    }
}

pub struct Workspace {
    pub context: Arc<Context>,
    pub settings: Settings,
    /// Bytes in each large scratch buffer.
    pub work: usize,
    x_bytes: usize,
    /// This call's own bytes, and those of X, which other calls may share.
    pub own: Account,
    of_x: Account,
    scratch: Mutex<Option<Scratch>>,
}

impl Workspace {
    pub fn new(
        context: &Arc<Context>,
        settings: &Settings,
        (layout, rows): (&Layout, usize),
        of_x: &Account,
    ) -> Arc<Self> {
        let (work, x_bytes) = (layout.work, rows * (layout.quads * QUAD + ROW));
        let (context, settings, of_x) = (context.clone(), settings.clone(), of_x.clone());
        Arc::new(Self {
            context,
            settings,
            work,
            x_bytes,
            own: Account::default(),
            of_x,
            scratch: Mutex::default(),
        })
    }

    fn bytes_held(&self) -> usize {
        self.own.load(Ordering::Relaxed) + self.of_x.load(Ordering::Relaxed)
    }

    /// Whether the budget holds X, the scratch space, and some `more` bytes that depend on those of X.
    pub fn has_room(&self, more: impl Fn(usize) -> usize) -> bool {
        let holds = |budget: usize| self.x_bytes + more(self.x_bytes) + 8 * self.work <= budget - budget / 8;
        self.settings.budget.or(self.context.budget).is_none_or(holds)
    }

    pub fn host_buffer(&self, bytes: usize, usage: BufferUsages) -> Result<Buffer> {
        self.settings.count(|counters| counters.buffers += 1);
        self.context.buffer(bytes, usage)
    }

    pub fn hold(&self, bytes: usize, account: &Account) -> Result<Held> {
        Ok(Held { buffer: self.device_buffer(bytes, account)?, account: account.clone() })
    }

    fn device_buffer(&self, bytes: usize, account: &Account) -> Result<Buffer> {
        self.charge(bytes, account)?;
        let usage =
            BufferUsages::STORAGE | BufferUsages::UNIFORM | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        self.host_buffer(bytes, usage).inspect_err(|_| _ = account.fetch_sub(bytes, Ordering::Relaxed))
    }

    fn charge(&self, bytes: usize, account: &Account) -> Result<()> {
        account.fetch_add(bytes, Ordering::Relaxed);
        let total = self.bytes_held();
        let problem = match (self.settings.budget.or(self.context.budget), self.settings.fault) {
            (Some(budget), _) if total > budget => {
                format!("this call needs at least {total} bytes, and the memory budget is {budget}")
            }
            (_, Some(Fault::Capacity(capacity))) if total > capacity => "Out of Memory".into(),
            _ => {
                self.settings.count(|counters| counters.peak_bytes = counters.peak_bytes.max(total as u64));
                return Ok(());
            }
        };
        account.fetch_sub(bytes, Ordering::Relaxed);
        Err(failure(problem))
    }

    /// The buffer of a role, replaced by a larger one if it holds fewer than `bytes`.
    pub fn reserve(&self, scratch: &mut Scratch, role: Role, bytes: usize) -> Result<Buffer> {
        let slot = &mut scratch.buffers[role as usize];
        if let Some(buffer) = slot.as_ref().filter(|buffer| buffer.size() >= bytes as u64) {
            return Ok(buffer.clone());
        }
        let least = match role {
            Role::Params => DISPATCHES * 2 * ALIGN,
            Role::Done | Role::Spare => ALIGN,
            Role::Values | Role::Parts => self.work,
            Role::View => self.work / 4,
            _ => self.work.min(1 << 20),
        };
        let bytes = bytes.max(least).next_multiple_of(ALIGN);
        let buffer = if matches!(role, Role::ReadA | Role::ReadB) {
            self.host_buffer(bytes, BufferUsages::MAP_READ | BufferUsages::COPY_DST)?
        } else {
            self.own.fetch_sub(slot.take().map_or(0, |old| old.size() as usize), Ordering::Relaxed);
            self.device_buffer(bytes, &self.own)?
        };
        Ok(slot.insert(buffer).clone())
    }

    /// Lends the scratch space to one pass at a time, so that memory does not grow with the threads.
    /// After a failure its state is unknown, so it is dropped.
    pub fn with_scratch<T: Send>(&self, pass: impl FnOnce(&mut Scratch) -> Result<T> + Send) -> Result<T> {
        exclusively(&self.scratch, |slot| {
            let result = self.context.guard(|| {
                let scratch = slot.get_or_insert_with(|| self.adopt_scratch());
                // All at once, so that a solver's later passes create nothing.
                use Role::*;
                for role in [Params, Done, Spare, Inputs, Totals, Values, View, Parts, ReadA] {
                    self.reserve(scratch, role, 0)?;
                }
                pass(scratch)
            });
            if let Some(failed) = slot.take_if(|_| result.is_err()) {
                self.own.fetch_sub(failed.device_bytes(), Ordering::Relaxed);
            }
            result
        })?
    }

    fn adopt_scratch(&self) -> Scratch {
        let mut idle = lock(&self.context.idle);
        let found = idle.iter().rposition(|scratch| scratch.work == self.work);
        match found.filter(|&i| self.charge(idle[i].device_bytes(), &self.own).is_ok()) {
            Some(i) => idle.remove(i),
            None => Scratch { work: self.work, ..Scratch::default() },
        }
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        if let Some(mut scratch) = lock(&self.scratch).take() {
            // What one large request made grow is not kept for the next call.
            let usual = (scratch.work + 2 * ALIGN) as u64;
            for (role, buffer) in scratch.buffers.iter_mut().enumerate().skip(Role::Inputs as usize) {
                let is_large = [Role::Values as usize, Role::Parts as usize].contains(&role);
                buffer.take_if(|buffer| buffer.size() > if is_large { usual } else { usual.min(64 << 20) });
            }
            let mut idle = lock(&self.context.idle);
            idle.push(scratch);
            while idle.len() > 16 || idle.iter().map(Scratch::device_bytes).sum::<usize>() > IDLE_BYTES {
                idle.remove(0);
            }
        }
    }
}
