//! The bytes of a model's tokens, which stay with whoever read them.

pub trait Pieces: Send + Sync {
    fn count(&self) -> usize;

    /// A token's bytes, even a control token's. An unknown id has none.
    fn piece(&self, token: u32) -> &[u8];
}

impl Pieces for Vec<Vec<u8>> {
    fn count(&self) -> usize {
        self.len()
    }

    fn piece(&self, token: u32) -> &[u8] {
        self.get(token as usize).map_or(&[], Vec::as_slice)
    }
}
