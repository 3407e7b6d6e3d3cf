//! An allocator for a test binary, which tells how much memory a piece of code took.

#![allow(unsafe_code, reason = "an allocator cannot be written without it")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local! {
    /// The bytes that this thread holds, and the most that it has held.
    static BYTES: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

/// Counts for each thread alone, so that tests can run side by side.
pub struct ThreadAllocations;

impl ThreadAllocations {
    /// The result of `work`, and the most bytes that it held at once on this thread.
    pub fn peak<T>(work: impl FnOnce() -> T) -> (T, usize) {
        BYTES.set((0, 0));
        let result = work();
        (result, BYTES.get().1 as usize)
    }

    /// What this thread has allocated and not freed since [`Self::peak`] began.
    pub fn held() -> isize {
        BYTES.get().0
    }
}

fn count(change: isize) {
    let (held, peak) = BYTES.get();
    BYTES.set((held + change, peak.max(held + change)));
}

// SAFETY: every call goes on to the system's allocator unchanged, and counting allocates nothing.
unsafe impl GlobalAlloc for ThreadAllocations {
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
