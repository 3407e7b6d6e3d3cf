//! From the kernels' source to what the driver loads.

use std::ffi::{CStr, CString};
use std::sync::Arc;

use cudarc::nvrtc::result::{self, NvrtcError};
use cudarc::nvrtc::sys;
use penstock_backend::Error;

/// The compute capability that PTX is made for.
const PTX_CAPABILITY: i32 = 80;

/// Machine code for a compute capability such as 90. For a GPU that is newer than NVRTC it is PTX,
/// which the driver translates.
pub fn image_for(capability: i32, source: &str, options: &[String]) -> Result<Arc<[u8]>, Error> {
    let program = Program::new(source)?;
    match program.compile(&format!("sm_{capability}"), options) {
        Err(NvrtcError(sys::nvrtcResult::NVRTC_ERROR_INVALID_OPTION))
            if capability > PTX_CAPABILITY =>
        {
            Ok(compile_to_ptx(source, options)?.into_bytes_with_nul().into())
        }
        outcome => {
            Ok(outcome.and_then(|()| program.cubin()).map_err(|it| program.explain(it))?.into())
        }
    }
}

/// For compute capability 8.0 and later.
pub fn compile_to_ptx(source: &str, options: &[String]) -> Result<CString, Error> {
    let program = Program::new(source)?;
    let compiled = program.compile(&format!("compute_{PTX_CAPABILITY}"), options);
    // SAFETY: the program is alive.
    let ptx = compiled.and_then(|()| unsafe { result::get_ptx(program.handle) });
    // SAFETY: NVRTC ends its text with a zero.
    Ok(unsafe { CStr::from_ptr(ptx.map_err(|error| program.explain(error))?.as_ptr()).into() })
}

struct Program {
    handle: sys::nvrtcProgram,
    _source: CString,
}

impl Program {
    fn new(source: &str) -> Result<Self, Error> {
        // SAFETY: loading NVIDIA's library runs only its own initializers.
        if !unsafe { sys::is_culib_present() } {
            return Err(Error::Device(
                "libnvrtc.so.12 cannot be loaded; use the CUDA image, or put NVRTC 12.8 or later \
                 on LD_LIBRARY_PATH"
                    .into(),
            ));
        }
        let source = CString::new(source).expect("the source is text");
        let handle = result::create_program(&source, Some(c"kernels.cu"));
        let handle = handle.map_err(|error| Error::Device(format!("NVRTC: {error}")))?;
        Ok(Self { handle, _source: source })
    }

    fn compile(&self, architecture: &str, own: &[String]) -> Result<(), NvrtcError> {
        // Left to itself, the compiler would fuse differently in each kernel.
        let options =
            [&format!("--gpu-architecture={architecture}"), "--std=c++17", "--fmad=false"];
        let options: Vec<&str> =
            options.into_iter().chain(own.iter().map(String::as_str)).collect();
        // SAFETY: the program is alive.
        unsafe { result::compile_program(self.handle, &options) }
    }

    fn cubin(&self) -> Result<Vec<u8>, NvrtcError> {
        let mut size = 0;
        // SAFETY: the program is alive, and the image has the size that NVRTC asked for.
        unsafe {
            sys::nvrtcGetCUBINSize(self.handle, &raw mut size).result()?;
            let mut image = vec![0_u8; size];
            sys::nvrtcGetCUBIN(self.handle, image.as_mut_ptr().cast()).result().map(|()| image)
        }
    }

    fn explain(&self, NvrtcError(code): NvrtcError) -> Error {
        // SAFETY: the program is alive.
        let log = unsafe { result::get_program_log(self.handle) }.unwrap_or_default();
        let log: Vec<u8> =
            log.into_iter().map(|byte| byte as u8).filter(|&byte| byte != 0).collect();
        let log = String::from_utf8_lossy(&log);
        Error::Device(format!("NVRTC cannot compile the kernels ({code:?}): {log}"))
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: nothing else has the handle.
        let _ = unsafe { result::destroy_program(self.handle) };
    }
}
