//! Moving keys and values on one GPU: between blocks, and between blocks and a staging buffer.

use penstock_backend::{BlockCopy, BlockId, Error, KV_BLOCK_TOKENS, KvPool, StateId};

use super::Stage;
use crate::driver::Address;
use crate::kernels::Kernel;
use crate::parameters::THREADS;

/// Positions in a staging buffer, as `kernels/transfer.cu` takes them.
#[derive(Clone, Copy)]
pub struct Staged {
    pub numbers: Address,
    pub starts: Address,
    pub places: Address,
    pub positions: usize,
    pub is_export: bool,
}

#[repr(C)]
struct Transfer {
    cache: Address,
    staged: Address,
    starts: Address,
    places: Address,
    arrays: i32,
    positions: i32,
    is_export: i32,
}

impl Stage {
    fn block(&self, pool: KvPool, block: BlockId) -> Address {
        let bytes = self.program.caches[pool as usize].block_bytes;
        self.caches[pool as usize].address() + u64::from(block) * bytes as u64
    }

    /// Where this GPU's part of a recurrent state starts.
    pub fn state(&self, place: StateId) -> Address {
        self.states.address() + u64::from(place) * self.program.state_bytes as u64
    }

    /// An idle stream reports nothing, so this makes the card itself answer.
    pub fn check_device(&self) -> Result<(), Error> {
        self.gpu.read(self.weights.address(), &mut [0_u8; 4])
    }

    pub fn copy_block(&self, BlockCopy { pool, from, to }: BlockCopy) -> Result<(), Error> {
        match self.program.caches[pool as usize].block_bytes {
            bytes if bytes == 0 || from == to => Ok(()),
            bytes => self.gpu.copy(self.block(pool, to), self.block(pool, from), bytes),
        }
    }

    pub fn transfer(&self, pool: KvPool, staged: Staged) -> Result<(), Error> {
        let arrays = self.program.caches[pool as usize].arrays();
        let transfer = Transfer {
            cache: self.block(pool, 0),
            staged: staged.numbers,
            starts: staged.starts,
            places: staged.places,
            arrays: arrays as i32,
            positions: staged.positions as i32,
            is_export: staged.is_export.into(),
        };
        let grid = [arrays, staged.positions.div_ceil(KV_BLOCK_TOKENS), 1];
        self.launch(Kernel::TransferKv, grid, THREADS, transfer)
    }
}
