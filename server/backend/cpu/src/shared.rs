//! Mutable data that the tasks of one parallel loop divide among themselves.

use std::marker::PhantomData;

pub struct SharedSlice<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: it hands each thread a part of its own, as `split_at_mut` would.
unsafe impl<T: Send> Sync for SharedSlice<'_, T> {}

impl<'a, T> SharedSlice<'a, T> {
    pub fn new(slice: &'a mut [T]) -> Self {
        Self { start: slice.as_mut_ptr(), len: slice.len(), borrow: PhantomData }
    }

    /// # Safety
    /// Parts that are in use at the same time must not overlap.
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn part(&self, start: usize, len: usize) -> &mut [T] {
        assert!(start <= self.len && len <= self.len - start);
        // SAFETY: the part is in bounds, and the caller vouches that it is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(start), len) }
    }

    /// # Safety
    /// No [`part`](Self::part) that is in use may overlap it.
    pub unsafe fn read(&self, start: usize, len: usize) -> &[T] {
        assert!(start <= self.len && len <= self.len - start);
        // SAFETY: the items are in bounds, and the caller vouches that nothing writes them.
        unsafe { std::slice::from_raw_parts(self.start.add(start), len) }
    }

    /// The items from `start`, if any. Its parts must not overlap those of `self` either.
    pub fn after(&self, start: usize) -> Self {
        let start = start.min(self.len);
        Self { start: self.start.wrapping_add(start), len: self.len - start, borrow: PhantomData }
    }
}

/// The first `len` items of a scratch buffer, which grows if it must. They may hold old values.
pub fn scratch<T: Clone + Default>(buffer: &mut Vec<T>, len: usize) -> &mut [T] {
    if buffer.len() < len {
        buffer.resize(len, T::default());
    }
    &mut buffer[..len]
}
