//! The places for recurrent states, each as the graph lays it out.

use std::ops::Range;

use memmap2::MmapMut;

use crate::memory::reserve;
use crate::shared::SharedSlice;
use penstock_backend::{Error, Graph, KvCapacity, StateId, StateImport, StateRange};

pub struct States {
    bytes: MmapMut,
    state_bytes: usize,
}

impl States {
    /// The memory that they take once every place has been used.
    pub fn bytes(graph: &Graph, capacity: KvCapacity) -> usize {
        graph.state_bytes().saturating_mul(capacity.states)
    }

    pub fn new(graph: &Graph, capacity: KvCapacity) -> Result<Self, Error> {
        let bytes = reserve(Self::bytes(graph, capacity), "recurrent states")?;
        Ok(Self { bytes, state_bytes: graph.state_bytes() })
    }

    fn locate(&self, StateRange { state, bytes }: &StateRange) -> Range<usize> {
        let start = *state as usize * self.state_bytes;
        start + bytes.start..start + bytes.end
    }

    pub fn export(&self, range: &StateRange) -> Vec<u8> {
        self.bytes[self.locate(range)].to_vec()
    }

    pub fn import(&mut self, import: &StateImport) {
        let range = self.locate(&import.range);
        self.bytes[range].copy_from_slice(import.bytes());
    }

    /// The part of each state that starts `offset` numbers into it.
    pub fn of_operation(&mut self, offset: usize) -> OperationStates<'_> {
        // SAFETY: any bits are a float. A mapping starts on a page, so no byte comes before them.
        let (_, numbers, _) = unsafe { self.bytes.align_to_mut() };
        let stride = self.state_bytes / size_of::<f32>();
        OperationStates { numbers: SharedSlice::new(numbers), offset, stride }
    }
}

pub struct OperationStates<'a> {
    numbers: SharedSlice<'a, f32>,
    offset: usize,
    stride: usize,
}

impl OperationStates<'_> {
    /// # Safety
    /// No other thread may be writing these numbers.
    #[inline(always)]
    pub unsafe fn read(&self, state: StateId, start: usize, len: usize) -> &[f32] {
        // SAFETY: the caller's promise.
        unsafe { self.numbers.read(state as usize * self.stride + self.offset + start, len) }
    }

    /// # Safety
    /// Nothing else may be using these numbers.
    #[inline(always)]
    pub unsafe fn write(&self, state: StateId, start: usize, numbers: &[f32]) {
        let start = state as usize * self.stride + self.offset + start;
        // SAFETY: the caller's promise.
        unsafe { self.numbers.part(start, numbers.len()) }.copy_from_slice(numbers);
    }
}
