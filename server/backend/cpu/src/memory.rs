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

/// Floats on cache lines and huge pages of their own. A product writes a few numbers to each of many
/// rows, and on small pages each row would miss the TLB.
#[derive(Default)]
pub struct Floats(Option<MmapMut>);

impl Floats {
    pub fn new(len: usize, purpose: &'static str) -> Result<Self, Error> {
        reserve(len.saturating_mul(size_of::<f32>()), purpose).map(|map| Self(Some(map)))
    }

    pub fn all(&self) -> &[f32] {
        // SAFETY: any bits are a float. A mapping starts on a page, so no byte comes before them.
        unsafe { self.0.as_deref().unwrap_or_default().align_to() }.1
    }

    /// The first `len`. If there were fewer, their values are lost.
    pub fn first(&mut self, len: usize) -> &mut [f32] {
        if self.all().len() < len {
            *self =
                Self::new(len, "a step's activations").unwrap_or_else(|error| panic!("{error}"));
        }
        // SAFETY: as in `all`.
        &mut unsafe { self.0.as_deref_mut().unwrap_or_default().align_to_mut() }.1[..len]
    }
}
