//! glibc keeps freed memory in an arena for each thread. Left alone, every thread that once served a
//! large request would go on holding that much.

#![allow(unsafe_code, reason = "the allocator's settings have no safe interface")]

/// By default these limits rise to 64 MiB for each arena, as large blocks are freed.
pub(crate) fn keep_arenas_small() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for (setting, bytes) in [
        (libc::M_MMAP_THRESHOLD, 4 << 20),
        (libc::M_TRIM_THRESHOLD, 8 << 20),
        // Blocks in the fast bins are not joined, so they would keep an arena from shrinking.
        (libc::M_MXFAST, 0),
    ] {
        // SAFETY: it takes two numbers, and locks the allocator itself.
        unsafe { libc::mallopt(setting, bytes) };
    }
}

/// Gives the free pages of every arena back to the system.
pub fn trim() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it touches only free blocks, under each arena's lock.
    unsafe {
        libc::malloc_trim(0);
    }
}
