//! An allocator that compares what the server holds with what it has reserved, at each allocation.

#![allow(unsafe_code, reason = "an allocator cannot be written without it")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::Relaxed;

use penstock_budget::Budget;

static BUDGET: OnceLock<Budget> = OnceLock::new();
static HELD: AtomicIsize = AtomicIsize::new(0);
static MOST_HELD: AtomicIsize = AtomicIsize::new(0);
static MOST_UNRESERVED: AtomicIsize = AtomicIsize::new(0);

thread_local! {
    static IS_CLIENT: Cell<bool> = const { Cell::new(false) };
}

pub struct Counting;

/// In bytes, at their worst.
pub struct Peaks {
    pub held: isize,
    pub unreserved: isize,
}

pub fn budget() -> &'static Budget {
    BUDGET.get_or_init(Budget::default)
}

/// What this thread allocates from now on is not the server's.
pub fn become_client() {
    IS_CLIENT.set(true);
}

pub fn measure<T>(work: impl FnOnce() -> T) -> (T, Peaks) {
    for count in [&HELD, &MOST_HELD, &MOST_UNRESERVED] {
        count.store(0, Relaxed);
    }
    let result = work();
    (result, Peaks { held: MOST_HELD.load(Relaxed), unreserved: MOST_UNRESERVED.load(Relaxed) })
}

fn count(change: isize) {
    if IS_CLIENT.get() {
        return;
    }
    // Another thread may free and give back between two readings, so the larger counts.
    let reserved = || BUDGET.get().map_or(0, Budget::reserved) as isize;
    let (before, held) = (reserved(), HELD.fetch_add(change, Relaxed) + change);
    if change > 0 {
        MOST_HELD.fetch_max(held, Relaxed);
        MOST_UNRESERVED.fetch_max(held - before.max(reserved()), Relaxed);
    }
}

// SAFETY: every call goes on to the system's allocator unchanged, and counting allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: likewise.
        unsafe { System.dealloc(pointer, layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(size as isize - layout.size() as isize);
        // SAFETY: likewise.
        unsafe { System.realloc(pointer, layout, size) }
    }
}
