//! Compiled kernels on a GPU.

use std::ffi::CStr;
use std::sync::Arc;

use cudarc::driver::{result, sys};
use penstock_backend::Error;

use super::context::{Context, Traits};

pub struct Module {
    context: Arc<Context>,
    handle: sys::CUmodule,
}

/// A kernel, with the dynamic shared memory that each of its blocks takes.
#[derive(Clone, Copy)]
pub struct Function {
    pub(super) handle: sys::CUfunction,
    pub(super) shared_bytes: u32,
    /// Whether it may start before earlier kernels end. It then waits for them itself.
    pub(super) overlaps: bool,
}

// SAFETY: as for `Context`.
unsafe impl Send for Module {}
// SAFETY: likewise.
unsafe impl Send for Function {}

impl Function {
    /// For a block with only so many of the threads that it was sized for.
    pub fn with_share(self, threads: usize, most: usize) -> Self {
        Self { shared_bytes: self.shared_bytes * threads as u32 / most as u32, ..self }
    }

    /// Blocks that start early crowd the first multiprocessors that have room, and the others then
    /// idle. So a kernel that has shared memory takes enough to keep its `blocks` apart.
    pub fn spread(self, blocks: usize, traits: Traits) -> Self {
        let is_crowding = self.overlaps && self.shared_bytes > 0;
        let least = if is_crowding { spreading_bytes(blocks, traits) as u32 } else { 0 };
        Self { shared_bytes: self.shared_bytes.max(least), ..self }
    }

    /// It then starts only once earlier kernels have ended.
    pub fn in_turn(self) -> Self {
        Self { overlaps: false, ..self }
    }
}

/// The least shared memory with which no multiprocessor takes more than its share of so many blocks.
fn spreading_bytes(blocks: usize, traits: Traits) -> usize {
    traits.shared_bytes_each(blocks.div_ceil(traits.multiprocessors).clamp(1, 16) + 1) + 1
}

impl Module {
    /// # Safety
    /// NVRTC must have made the image.
    pub unsafe fn load(context: &Arc<Context>, image: &[u8]) -> Result<Self, Error> {
        // SAFETY: the caller vouches for the image.
        let handle =
            context.call(|| unsafe { result::module::load_data(image.as_ptr().cast()) })?;
        Ok(Self { context: context.clone(), handle })
    }

    /// Those that each thread starts with.
    pub fn registers(&self, function: Function) -> Result<usize, Error> {
        let (mut count, wanted) = (0, sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_NUM_REGS);
        // SAFETY: the module is loaded, and the driver writes one int.
        self.context.call(|| unsafe {
            sys::cuFuncGetAttribute(&raw mut count, wanted, function.handle).result()
        })?;
        Ok(count as usize)
    }

    pub fn function(
        &self,
        name: &CStr,
        shared_bytes: usize,
        overlaps: bool,
    ) -> Result<Function, Error> {
        use sys::CUfunction_attribute::{
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES as MOST,
            CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT as SHARE,
        };
        let most = shared_bytes.max(spreading_bytes(1, self.context.traits()?));
        // SAFETY: the module is loaded, and the function is its own.
        let handle = self.context.call(|| unsafe {
            let handle = result::module::get_function(self.handle, name.into())?;
            if shared_bytes > 0 {
                result::function::set_function_attribute(handle, MOST, most as i32)?;
            }
            // Kernels share a multiprocessor only if they divide its cache alike.
            if overlaps {
                result::function::set_function_attribute(handle, SHARE, 100)?;
            }
            Ok(handle)
        })?;
        Ok(Function { handle, shared_bytes: shared_bytes as u32, overlaps })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: whoever launched its kernels has waited for them.
        let _ = self.context.call(|| unsafe { result::module::unload(self.handle) });
    }
}
