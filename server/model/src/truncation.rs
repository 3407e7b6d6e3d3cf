//! Survives a mapped file that is cut short.
//!
//! Reading past a file's new end raises SIGBUS, which would kill the process. The handler puts zeros
//! in place of the lost pages and notes it, so that the reader goes on and is then told.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::io;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

const MAX_MAPPINGS: usize = 4096;

/// A handler may take no lock, so this is a fixed table of atomics. A `start` of 0 is free.
static MAPPINGS: [Mapping; MAX_MAPPINGS] = [const {
    Mapping {
        start: AtomicUsize::new(0),
        end: AtomicUsize::new(0),
        was_cut: AtomicBool::new(false),
    }
}; MAX_MAPPINGS];
/// The handler that was there before, and the size of a page.
static INSTALLED: OnceLock<(libc::sigaction, usize)> = OnceLock::new();

struct Mapping {
    start: AtomicUsize,
    end: AtomicUsize,
    was_cut: AtomicBool,
}

/// Protects one mapping, and must be dropped before it is unmapped.
pub(crate) struct TruncationGuard(&'static Mapping);

impl TruncationGuard {
    pub fn new(map: &memmap2::Mmap) -> io::Result<Self> {
        INSTALLED.get_or_init(install);
        let start = map.as_ptr().addr();
        let claim = |it: &&Mapping| it.start.compare_exchange(0, start, SeqCst, SeqCst).is_ok();
        let mapping = MAPPINGS.iter().find(claim);
        let mapping = mapping.ok_or_else(|| io::Error::other("too many model files are open"))?;
        mapping.was_cut.store(false, SeqCst);
        mapping.end.store(start + map.len(), SeqCst);
        Ok(Self(mapping))
    }

    /// Whether some of the mapping now reads as zeros. A disk's fault has the same effect.
    pub fn was_cut(&self) -> bool {
        self.0.was_cut.load(SeqCst)
    }
}

impl Drop for TruncationGuard {
    fn drop(&mut self) {
        self.0.end.store(0, SeqCst);
        self.0.start.store(0, SeqCst);
    }
}

fn install() -> (libc::sigaction, usize) {
    // SAFETY: zeros are a valid `sigaction`, and the handler has the signature that the flags name.
    unsafe {
        let [mut action, mut previous] = std::mem::zeroed::<[libc::sigaction; 2]>();
        action.sa_sigaction = on_bus_error as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGBUS, &raw const action, &raw mut previous);
        (previous, libc::sysconf(libc::_SC_PAGESIZE) as usize)
    }
}

extern "C" fn on_bus_error(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // Until it is known, the fault repeats.
    let Some((previous, page_size)) = INSTALLED.get() else { return };
    // SAFETY: the kernel passes a valid `info`.
    let address = unsafe { (*info).si_addr() };
    let holds =
        |it: &&Mapping| (it.start.load(SeqCst)..it.end.load(SeqCst)).contains(&address.addr());
    if let Some(mapping) = MAPPINGS.iter().find(holds) {
        mapping.was_cut.store(true, SeqCst);
        let page = address.map_addr(|address| address - address % page_size);
        let length = mapping.end.load(SeqCst) - page.addr();
        let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANON;
        // SAFETY: the range lies in a mapping that the faulting code is borrowing, and stays readable.
        if unsafe { libc::mmap(page, length, libc::PROT_READ, flags, -1, 0) } != libc::MAP_FAILED {
            return;
        }
    }
    // SAFETY: it puts back what was there, which then gets the fault as it repeats.
    unsafe { libc::sigaction(libc::SIGBUS, previous, std::ptr::null_mut()) };
}
