//! Bytes that are reserved from a caller's share for as long as they exist.

use axum::body::Bytes;
use penstock_budget::{Refusal, Reservation, Share};

pub struct Buffer {
    bytes: Vec<u8>,
    memory: Reservation,
}

impl Buffer {
    pub fn new(share: &Share) -> Self {
        Self::of(Vec::new(), share.reservation())
    }

    pub fn of(bytes: Vec<u8>, memory: Reservation) -> Self {
        Self { bytes, memory }
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The most that its caller may hold.
    pub fn limit(&self) -> usize {
        self.memory.limit()
    }

    /// Makes room for so many more bytes, if that leaves `spare` bytes of the share.
    pub fn reserve(&mut self, more: usize, spare: usize) -> Result<(), Refusal> {
        let (length, capacity) = (self.bytes.len(), self.bytes.capacity());
        if length + more > capacity {
            let wanted = (length + more).max(capacity + capacity / 2);
            self.memory.try_grow_leaving(wanted - capacity, spare)?;
            self.bytes.reserve_exact(wanted - length);
        }
        Ok(())
    }

    pub fn push(&mut self, chunk: &[u8], spare: usize) -> Result<(), Refusal> {
        self.reserve(chunk.len(), spare).map(|()| self.bytes.extend_from_slice(chunk))
    }

    pub fn freeze(self) -> Bytes {
        Bytes::from_owner(self)
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
