//! Compiled kernels on a GPU.

use std::ffi::CStr;
use std::sync::Arc;

use cudarc::driver::{result, sys};
use penstock_backend::Error;

use super::context::Context;

pub struct Module {
    context: Arc<Context>,
    handle: sys::CUmodule,
}

/// A kernel, with the dynamic shared memory that each of its blocks takes.
#[derive(Clone, Copy)]
pub struct Function {
    pub(super) handle: sys::CUfunction,
    pub(super) shared_bytes: u32,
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

    pub fn function(&self, name: &CStr, shared_bytes: usize) -> Result<Function, Error> {
        use sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES as MOST;
        // SAFETY: the module is loaded, and the function is its own.
        let handle = self.context.call(|| unsafe {
            let handle = result::module::get_function(self.handle, name.into())?;
            if shared_bytes > 0 {
                result::function::set_function_attribute(handle, MOST, shared_bytes as i32)?;
            }
            Ok(handle)
        })?;
        Ok(Function { handle, shared_bytes: shared_bytes as u32 })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: whoever launched its kernels has waited for them.
        let _ = self.context.call(|| unsafe { result::module::unload(self.handle) });
    }
}
