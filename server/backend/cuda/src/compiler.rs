//! From a kernel's source to what the driver loads. Any number of threads may ask at once.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError};

use penstock_backend::Error;

use crate::driver::HOPPER;
use crate::image_cache::{ImageCache, Key};
use crate::nvrtc::{Failure, Nvrtc, Output};

/// Ampere's, the first with `cp.async` and with `mma` on bf16.
pub const LEAST_CAPABILITY: i32 = 80;
/// Left to itself, the compiler would fuse differently in each kernel.
const COMMON_OPTIONS: [&str; 2] = ["--std=c++17", "--fmad=false"];

type Image = Result<Arc<[u8]>, Error>;

/// Machine code for a compute capability such as 90, compiled once and then kept on disk. For a GPU
/// that is newer than NVRTC it is PTX, which the driver translates.
pub fn image_for(capability: i32, source: &str, options: &[String]) -> Image {
    static IMAGES: LazyLock<Mutex<HashMap<Key, Arc<OnceLock<Image>>>>> =
        LazyLock::new(Mutex::default);
    static CACHE: LazyLock<Option<ImageCache>> = LazyLock::new(ImageCache::find);

    let (nvrtc, architecture) = (Nvrtc::get()?, architecture_of(capability));
    let (size, all_options) = (nvrtc.file_bytes.to_string(), complete(&architecture, options));
    let parts = [&nvrtc.version, &size, source].into_iter();
    let key = Key::new(parts.chain(all_options.iter().map(String::as_str)));

    let read_or_compile = || {
        if let Some(image) = CACHE.as_ref().and_then(|cache| cache.read(&key)) {
            return Ok(image.into());
        }
        let image = match nvrtc.compile(source, &all_options, Output::Cubin) {
            Err(Failure { is_unknown_option: true, .. }) if capability > LEAST_CAPABILITY => {
                compile(&format!("compute_{LEAST_CAPABILITY}"), source, options)?
            }
            outcome => outcome.map_err(|failure| failure.error)?,
        };
        if let Some(cache) = CACHE.as_ref() {
            cache.write(&key, &image);
        }
        Ok(image.into())
    };
    let mut images = IMAGES.lock().unwrap_or_else(PoisonError::into_inner);
    let image = images.entry(key.clone()).or_default().clone();
    drop(images);
    image.get_or_init(read_or_compile).clone()
}

/// Hopper's own instructions need the suffix.
fn architecture_of(capability: i32) -> String {
    format!("sm_{capability}{}", if capability == HOPPER { "a" } else { "" })
}

/// Compiles with no cache: a cubin for an architecture such as `sm_90a`, and PTX, with a zero at its
/// end, for one such as `compute_80`.
pub fn compile(architecture: &str, source: &str, options: &[String]) -> Result<Vec<u8>, Error> {
    let output = if architecture.starts_with("compute_") { Output::Ptx } else { Output::Cubin };
    let compiled = Nvrtc::get()?.compile(source, &complete(architecture, options), output);
    compiled.map_err(|failure| failure.error)
}

fn complete(architecture: &str, options: &[String]) -> Vec<String> {
    let common = COMMON_OPTIONS.map(String::from);
    [&[format!("--gpu-architecture={architecture}")], &common[..], options].concat()
}
