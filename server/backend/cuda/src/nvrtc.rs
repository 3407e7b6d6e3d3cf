//! NVIDIA's run-time compiler, in the newest version whose machine code the driver loads.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use libloading::Library;
use penstock_backend::Error;

use crate::driver::driver_version;

/// The major versions that compile the kernels, best first. A driver takes its own and older ones.
const VERSIONS: [c_int; 2] = [13, 12];
/// `NVRTC_ERROR_INVALID_OPTION`.
const INVALID_OPTION: c_int = 5;

type Program = *mut c_void;
type Texts = *const *const c_char;
type Version = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
type Create =
    unsafe extern "C" fn(*mut Program, *const c_char, *const c_char, c_int, Texts, Texts) -> c_int;
type Compile = unsafe extern "C" fn(Program, c_int, Texts) -> c_int;
type Measure = unsafe extern "C" fn(Program, *mut usize) -> c_int;
type Fetch = unsafe extern "C" fn(Program, *mut u8) -> c_int;
type Destroy = unsafe extern "C" fn(*mut Program) -> c_int;

#[derive(Clone, Copy)]
pub enum Output {
    Cubin,
    /// Text, with a zero at its end.
    Ptx,
}

pub struct Failure {
    /// An architecture that is newer than NVRTC is one such option.
    pub is_unknown_option: bool,
    pub error: Error,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { is_unknown_option: false, error }
    }
}

pub struct Nvrtc {
    library: Library,
    _builtins: Option<Library>,
    /// Such as `12.9`.
    pub version: String,
    /// NVRTC does not give its patch level, so its file's size tells those apart.
    pub file_bytes: u64,
}

impl Nvrtc {
    pub fn get() -> Result<&'static Self, Error> {
        static LOADED: LazyLock<Result<Nvrtc, Error>> = LazyLock::new(Nvrtc::find);
        LOADED.as_ref().map_err(Error::clone)
    }

    fn find() -> Result<Self, Error> {
        // With no driver, kernels can still be compiled.
        let driver = driver_version();
        let is_taken = |major: &c_int| driver.is_none_or(|(newest, _)| *major <= newest);
        let (mut causes, mut wanted) = (Vec::new(), Vec::new());
        for major in VERSIONS.into_iter().filter(is_taken) {
            match Self::open(&format!("libnvrtc.so.{major}")) {
                Ok(nvrtc) => return Ok(nvrtc),
                Err(error) => causes.push(cause_of(&error)),
            }
            wanted.push(major.to_string());
        }
        let driver = driver
            .map(|(major, minor)| format!("the driver is for CUDA {major}.{minor}, and "))
            .unwrap_or_default();
        Err(Error::Device(if wanted.is_empty() {
            format!("{driver}the kernels need CUDA 12 or later; update NVIDIA's driver")
        } else {
            let (wanted, causes) = (wanted.join(" or "), causes.join("; "));
            format!(
                "{driver}NVRTC {wanted} cannot be loaded ({causes}); use the CUDA image, or put \
                 its folder on LD_LIBRARY_PATH"
            )
        }))
    }

    fn open(name: &str) -> Result<Self, libloading::Error> {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: loading NVIDIA's library runs only its own initializers, and this is its signature.
        let (library, function) = unsafe {
            let library = Library::new(name)?;
            let function = *library.get::<Version>("nvrtcVersion")?;
            function(&raw mut major, &raw mut minor);
            (library, function)
        };
        let (version, file) = (format!("{major}.{minor}"), file_of(function as *const c_void));
        // NVRTC 12 asks the loader for this by name alone, which finds one that is loaded already.
        let builtins = file.as_ref().and_then(|file| {
            let path = file.with_file_name(format!("libnvrtc-builtins.so.{version}"));
            // SAFETY: as above.
            unsafe { Library::new(path) }.ok()
        });
        let file_bytes = file.and_then(|file| file.metadata().ok()).map_or(0, |it| it.len());
        Ok(Self { library, _builtins: builtins, version, file_bytes })
    }

    /// Any number of threads may compile at once.
    pub fn compile(
        &self,
        source: &str,
        options: &[String],
        output: Output,
    ) -> Result<Vec<u8>, Failure> {
        let text = |text: &str| CString::new(text).expect("sources and options are text");
        let (source, texts) = (text(source), options.iter().map(|it| text(it)).collect::<Vec<_>>());
        let pointers: Vec<_> = texts.iter().map(|option| option.as_ptr()).collect();
        let create: Create = self.function("nvrtcCreateProgram")?;
        let compile: Compile = self.function("nvrtcCompileProgram")?;
        let destroy: Destroy = self.function("nvrtcDestroyProgram")?;

        let (mut program, name) = (null_mut(), c"kernels.cu".as_ptr());
        // SAFETY: the texts outlive the program.
        let code = unsafe {
            match create(&raw mut program, source.as_ptr(), name, 0, null(), null()) {
                0 => compile(program, pointers.len() as c_int, pointers.as_ptr()),
                code => code,
            }
        };
        let outcome = match (code, output) {
            (0, Output::Cubin) => self.fetch(program, "CUBIN").map_err(Failure::from),
            (0, Output::Ptx) => self.fetch(program, "PTX").map_err(Failure::from),
            _ => Err(self.explain(program, code, options)),
        };
        // SAFETY: nothing else has the program, and NVRTC refuses a null one.
        unsafe { destroy(&raw mut program) };
        outcome
    }

    fn explain(&self, program: Program, code: c_int, options: &[String]) -> Failure {
        let log = self.fetch(program, "ProgramLog").unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let log = log.trim_end_matches(['\0', '\n']);
        let is_incomplete = log.contains("libnvrtc-builtins");
        let way_out = if is_incomplete { " It belongs beside libnvrtc." } else { "" };
        let (version, options) = (&self.version, options.join(" "));
        let error = Error::Device(format!(
            "NVRTC {version} cannot compile a kernel (error {code}, with {options}): {log}{way_out}"
        ));
        Failure { is_unknown_option: code == INVALID_OPTION, error }
    }

    fn fetch(&self, program: Program, part: &str) -> Result<Vec<u8>, Error> {
        let measure: Measure = self.function(&format!("nvrtcGet{part}Size"))?;
        let fetch: Fetch = self.function(&format!("nvrtcGet{part}"))?;
        let mut size = 0;
        // SAFETY: the program is alive or null, and the bytes are as many as NVRTC asked for.
        let bytes = unsafe {
            let mut bytes = (measure(program, &raw mut size) == 0).then(|| vec![0; size]);
            bytes.take_if(|bytes| size > 0 && fetch(program, bytes.as_mut_ptr()) == 0)
        };
        bytes.ok_or_else(|| Error::Device(format!("NVRTC {} gave no {part}", self.version)))
    }

    fn function<F: Copy>(&self, name: &str) -> Result<F, Error> {
        // SAFETY: each caller gives NVRTC's signature, and the library is never unloaded.
        let function = unsafe { self.library.get::<F>(name) }.map(|symbol| *symbol);
        function.map_err(|it| Error::Device(format!("NVRTC {}: {}", self.version, cause_of(&it))))
    }
}

/// The library that holds an address, with links resolved.
fn file_of(address: *const c_void) -> Option<PathBuf> {
    // SAFETY: zeros are a valid `Dl_info`, whose name lives as long as the library.
    let name = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address, &raw mut info) != 0).then(|| CStr::from_ptr(info.dli_fname))?
    };
    Path::new(OsStr::from_bytes(name.to_bytes())).canonicalize().ok()
}

/// The loader's own words, which name the file.
fn cause_of(error: &libloading::Error) -> String {
    std::error::Error::source(error).map_or_else(|| error.to_string(), ToString::to_string)
}
