//! Keeps the process alive when a mapped file is truncated.
//!
//! Reading past the new end raises `SIGBUS`. For an address in one of our mappings, the handler maps zeros over that
//! mapping and marks it, so the read goes on and its result is then discarded. Other faults go to the earlier handler.

use std::ffi::{c_int, c_void};
use std::io;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

/// About as many mappings as Linux allows a process.
const MOST_MAPPINGS: usize = 1 << 16;

struct Slot {
    /// 0 for a free slot.
    start: AtomicUsize,
    len: AtomicUsize,
    faulted: AtomicBool,
}

// A handler may neither lock nor allocate, hence a fixed table.
static SLOTS: [Slot; MOST_MAPPINGS] = [const {
    Slot { start: AtomicUsize::new(0), len: AtomicUsize::new(0), faulted: AtomicBool::new(false) }
}; MOST_MAPPINGS];
static EARLIER: OnceLock<libc::sigaction> = OnceLock::new();

pub(super) struct Guard(&'static Slot);

extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`; the range that is replaced is a live read-only mapping of ours; and
    // these calls are plain system calls.
    unsafe {
        let address = (*info).si_addr() as usize;
        for slot in &SLOTS {
            let (start, len) = (slot.start.load(SeqCst), slot.len.load(SeqCst));
            if start != 0 && address.wrapping_sub(start) < len {
                slot.faulted.store(true, SeqCst);
                let flags = libc::MAP_PRIVATE | libc::MAP_ANON | libc::MAP_FIXED;
                if libc::mmap(start as *mut c_void, len, libc::PROT_READ, flags, -1, 0) != libc::MAP_FAILED {
                    return;
                }
            }
        }
        // A fault happens again on return, now under the earlier handler; a signal that was sent does not.
        libc::sigaction(signal, &EARLIER.get().copied().unwrap_or(std::mem::zeroed()), std::ptr::null_mut());
        if (*info).si_code <= 0 {
            libc::raise(signal);
        }
    }
}

impl Guard {
    /// Watches `mapping`, which must be a whole mapping that outlives the guard.
    pub fn new(mapping: &[u8]) -> io::Result<Self> {
        // SAFETY: zeros are a valid `sigaction`, and `handle` has the signature that `SA_SIGINFO` calls for.
        EARLIER.get_or_init(|| unsafe {
            let (mut action, mut earlier): (libc::sigaction, libc::sigaction) = std::mem::zeroed();
            action.sa_sigaction = handle as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
            libc::sigaction(libc::SIGBUS, &action, &mut earlier);
            earlier
        });
        let claim =
            |slot: &&Slot| slot.start.compare_exchange(0, mapping.as_ptr() as usize, SeqCst, SeqCst).is_ok();
        let slot = SLOTS
            .iter()
            .find(claim)
            .ok_or_else(|| io::Error::other(format!("more than {MOST_MAPPINGS} files are open")))?;
        slot.faulted.store(false, SeqCst);
        slot.len.store(mapping.len(), SeqCst);
        Ok(Self(slot))
    }

    pub fn has_faulted(&self) -> bool {
        self.0.faulted.load(SeqCst)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.0.len.store(0, SeqCst);
        self.0.start.store(0, SeqCst);
    }
}
