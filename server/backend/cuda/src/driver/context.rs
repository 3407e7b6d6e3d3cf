//! A GPU's context, and what can be asked of it.

use std::ffi::CStr;

use cudarc::driver::result::{self, DriverError};
use cudarc::driver::sys;
use penstock_backend::Error;

use crate::nvml;

/// An address on a GPU. Zero is null.
pub type Address = u64;

/// The compute capability of the H100 and H200.
pub const HOPPER: i32 = 90;
/// The shared memory that the driver keeps for each block.
const DRIVERS_OWN: usize = 1 << 10;

/// The newest CUDA that the driver takes, if there is a driver.
pub fn driver_version() -> Option<(i32, i32)> {
    let mut version = 0;
    // SAFETY: loading NVIDIA's library runs only its own initializers, and the call writes one int.
    unsafe { sys::is_culib_present().then(|| sys::cuDriverGetVersion(&raw mut version)) };
    (version > 0).then_some((version / 1000, version % 1000 / 10))
}

pub fn describe(error: DriverError) -> String {
    let text = |text: Result<&CStr, _>| text.unwrap_or(c"?").to_string_lossy().into_owned();
    format!("{} ({})", text(error.error_string()), text(error.error_name()))
}

/// A hold on a GPU's primary context.
#[derive(Debug)]
pub struct Context {
    index: usize,
    device: sys::CUdevice,
    pub(super) handle: sys::CUcontext,
}

// SAFETY: the driver's handles belong to no thread, and every call makes its context current first.
unsafe impl Send for Context {}
// SAFETY: the driver locks what its calls share.
unsafe impl Sync for Context {}

/// What decides how kernels are compiled and sized for a GPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Traits {
    /// Such as 90, for 9.0.
    pub capability: i32,
    pub multiprocessors: usize,
    /// The shared memory of one of them.
    pub shared_bytes: usize,
}

impl Traits {
    /// Whether it has the instructions of `kernels/hopper.cu`. Later GPUs lack some of them.
    pub fn is_hopper(self) -> bool {
        self.capability == HOPPER
    }

    /// The shared memory of a block, if so many are to fit on a multiprocessor. Except on Hopper it is
    /// never more than consumer GPUs allow, so that one set of kernels is tested for all others.
    pub fn shared_bytes_each(self, blocks: usize) -> usize {
        let share = self.shared_bytes / blocks - DRIVERS_OWN;
        if self.is_hopper() { share } else { share.min(99 << 10) }
    }

    /// The most that one block can ask for.
    pub fn most_shared_bytes(self) -> usize {
        self.shared_bytes - DRIVERS_OWN
    }
}

impl Context {
    pub fn new(index: usize) -> Result<Self, Error> {
        let failure = |error| Error::Device(format!("CUDA{index}: {}", describe(error)));
        let device = result::device::get(index as i32).map_err(failure)?;
        let mut context = Self { index, device, handle: std::ptr::null_mut() };
        // SAFETY: the driver gave the device.
        context.handle = context.check(unsafe { result::primary_ctx::retain(device) })?;
        Ok(context)
    }

    /// Runs a call of the driver with this context current.
    pub(super) fn call<T>(
        &self,
        call: impl FnOnce() -> Result<T, DriverError>,
    ) -> Result<T, Error> {
        // SAFETY: the context is retained.
        self.check(unsafe { result::ctx::set_current(self.handle) }.and_then(|()| call()))
    }

    fn check<T>(&self, outcome: Result<T, DriverError>) -> Result<T, Error> {
        outcome.map_err(|error| {
            let is_full = error.0 == sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY;
            let others = is_full.then(|| self.others()).flatten();
            let others = others.map(|others| format!("; {others}")).unwrap_or_default();
            Error::Device(format!("CUDA{}: {}{others}", self.index, describe(error)))
        })
    }

    pub fn name(&self) -> Result<String, Error> {
        self.check(result::device::get_name(self.device))
    }

    /// The free bytes, and all.
    pub fn memory(&self) -> Result<(usize, usize), Error> {
        self.call(result::mem_get_info)
    }

    /// A clause on the other processes that use the GPU.
    pub fn others(&self) -> Option<String> {
        let mut id = [0_u8; 32];
        // SAFETY: the driver writes at most the length that it is given.
        unsafe { sys::cuDeviceGetPCIBusId(id.as_mut_ptr().cast(), 32, self.device) }
            .result()
            .ok()?;
        nvml::other_processes(CStr::from_bytes_until_nul(&id).ok()?.to_str().ok()?)
    }

    pub fn traits(&self) -> Result<Traits, Error> {
        use sys::CUdevice_attribute::{
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR as MAJOR,
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR as MINOR,
            CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR as SHARED,
            CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT as MULTIPROCESSORS,
        };
        // SAFETY: the driver gave the device.
        let read = |part| self.check(unsafe { result::device::get_attribute(self.device, part) });
        Ok(Traits {
            capability: 10 * read(MAJOR)? + read(MINOR)?,
            multiprocessors: read(MULTIPROCESSORS)? as usize,
            shared_bytes: read(SHARED)? as usize,
        })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if !self.handle.is_null() {
            // SAFETY: it was retained once.
            let _ = unsafe { result::primary_ctx::release(self.device) };
        }
    }
}
