//! Large zeroed buffers that take memory only as they are written.

use memmap2::{MmapMut, MmapOptions};

use penstock_backend::Error;

pub fn reserve(bytes: usize, purpose: &'static str) -> Result<MmapMut, Error> {
    let map = MmapOptions::new().len(bytes.max(1)).no_reserve_swap().map_anon();
    let map = map.map_err(|cause| Error::Memory { purpose, bytes, cause: cause.to_string() })?;
    // Decoding streams through all of it for each token. A kernel without huge pages is just slower.
    #[cfg(target_os = "linux")]
    let _ = map.advise(memmap2::Advice::HugePage);
    Ok(map)
}
