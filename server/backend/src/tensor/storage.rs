//! The bytes behind tensors.

use std::ops::Range;
use std::sync::Arc;

/// The storage behind tensors, usually a mapped file.
pub trait TensorBytes: Send + Sync {
    fn bytes(&self) -> &[u8];

    /// A hint that the back end has copied `range`, so its pages need not stay in memory. The bytes
    /// must remain readable.
    fn release(&self, _range: Range<usize>) {}
}

impl TensorBytes for Vec<u8> {
    fn bytes(&self) -> &[u8] {
        self
    }
}

/// Tells whether bytes have changed, at the speed of reading them. It stops no forger.
pub fn checksum(bytes: &[u8]) -> u64 {
    twox_hash::XxHash3_64::oneshot(bytes)
}

/// Bytes that a storage is known to hold.
#[derive(Clone)]
pub(super) struct Region {
    storage: Arc<dyn TensorBytes>,
    range: Range<usize>,
}

impl Region {
    pub fn new(storage: Arc<dyn TensorBytes>, offset: usize, size: usize) -> Result<Self, String> {
        let stored = storage.bytes().len();
        match offset.checked_add(size).filter(|&end| end <= stored) {
            Some(end) => Ok(Self { storage, range: offset..end }),
            None => Err(format!("needs {size} bytes from {offset}, but only {stored} exist")),
        }
    }

    pub fn owning(bytes: Vec<u8>) -> Self {
        Self { range: 0..bytes.len(), storage: Arc::new(bytes) }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.storage.bytes()[self.range.clone()]
    }

    /// The storage, and where byte `at` is in it.
    pub fn locate(&self, at: usize) -> (Arc<dyn TensorBytes>, usize) {
        (self.storage.clone(), self.range.start + at)
    }

    pub fn size(&self) -> usize {
        self.range.len()
    }

    pub fn release(&self, part: Range<usize>) {
        self.storage.release(self.range.start + part.start..self.range.start + part.end);
    }
}
