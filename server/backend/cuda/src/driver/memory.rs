//! Memory on a GPU, and on the host beside it. None grows, so none can run out after the start.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::Arc;

use cudarc::driver::{result, sys};
use penstock_backend::Error;

use super::context::Address;
use super::stream::Gpu;

pub struct Buffer {
    gpu: Arc<Gpu>,
    address: Address,
    bytes: usize,
}

fn lack(purpose: &'static str, bytes: usize) -> impl Fn(Error) -> Error {
    move |cause| Error::Memory { purpose, bytes, cause: cause.to_string() }
}

impl Buffer {
    pub fn new(gpu: &Arc<Gpu>, purpose: &'static str, bytes: usize) -> Result<Self, Error> {
        // SAFETY: the host never reads the memory as a Rust value.
        let allocate = || gpu.context.call(|| unsafe { result::malloc_sync(bytes) });
        let address = if bytes == 0 { 0 } else { allocate().map_err(lack(purpose, bytes))? };
        Ok(Self { gpu: gpu.clone(), address, bytes })
    }

    pub fn address(&self) -> Address {
        self.address
    }

    /// The address, for a use of so many bytes. A buffer that was sized wrongly stops here, and
    /// does not spoil its neighbour.
    #[track_caller]
    pub fn holding(&self, bytes: usize) -> Address {
        assert!(bytes <= self.bytes, "{bytes} bytes do not fit a buffer of {}", self.bytes);
        self.address
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.bytes > 0 {
            let _ = self.gpu.finish();
            // SAFETY: no queued work is left that could use it.
            let _ = self.gpu.context.call(|| unsafe { result::free_sync(self.address) });
        }
    }
}

/// Words of host memory that any GPU can copy while the host goes on.
pub struct Pinned {
    gpu: Arc<Gpu>,
    start: *mut c_void,
    words: usize,
}

// SAFETY: it owns its memory.
unsafe impl Send for Pinned {}

impl Pinned {
    pub fn new(gpu: &Arc<Gpu>, words: usize) -> Result<Self, Error> {
        let (bytes, flags) = (4 * words.max(1), sys::CU_MEMHOSTALLOC_PORTABLE);
        // SAFETY: the memory is zeroed before it is read.
        let start = gpu.context.call(|| unsafe { result::malloc_host(bytes, flags) });
        let start = start.map_err(lack("copies to and from the GPU", bytes))?;
        // SAFETY: that much was allocated.
        unsafe { start.cast::<u8>().write_bytes(0, bytes) };
        Ok(Self { gpu: gpu.clone(), start, words })
    }

    pub fn words(&mut self) -> &mut [u32] {
        // SAFETY: the words are initialized, and whoever queues a copy keeps away until it is done.
        unsafe { std::slice::from_raw_parts_mut(self.start.cast(), self.words) }
    }

    /// The bytes of some words alone, since others may be part of a queued copy.
    pub fn bytes(&mut self, words: Range<usize>) -> &mut [u8] {
        assert!(words.start <= words.end && words.end <= self.words);
        // SAFETY: as above, and the range is within `self`.
        unsafe {
            std::slice::from_raw_parts_mut(
                self.start.byte_add(4 * words.start).cast(),
                4 * words.len(),
            )
        }
    }

    /// Queues a copy of some words.
    ///
    /// # Safety
    /// They must be neither changed nor dropped until the stream has passed the copy.
    pub unsafe fn upload(&self, gpu: &Gpu, to: Address, words: Range<usize>) -> Result<(), Error> {
        assert!(words.end <= self.words);
        // SAFETY: the range is within `self`, for whose life the caller vouches.
        let copy = || unsafe {
            sys::cuMemcpyHtoDAsync_v2(
                to,
                self.start.byte_add(4 * words.start),
                4 * words.len(),
                gpu.stream,
            )
        };
        if words.is_empty() { Ok(()) } else { gpu.context.call(|| copy().result()) }
    }

    /// Queues a copy to word `at`.
    ///
    /// # Safety
    /// The words must be neither read nor dropped until the stream has passed the copy.
    pub unsafe fn download(
        &mut self,
        gpu: &Gpu,
        at: usize,
        from: Address,
        words: usize,
    ) -> Result<(), Error> {
        assert!(at + words <= self.words);
        // SAFETY: the range is within `self`, for whose life the caller vouches.
        let copy = || unsafe {
            sys::cuMemcpyDtoHAsync_v2(self.start.byte_add(4 * at), from, 4 * words, gpu.stream)
        };
        if words == 0 { Ok(()) } else { gpu.context.call(|| copy().result()) }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: nothing else has the memory.
        let _ = self.gpu.context.call(|| unsafe { result::free_host(self.start) });
    }
}
