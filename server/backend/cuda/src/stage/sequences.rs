//! Moving keys and values: between blocks, and to and from the host. An exported position holds
//! each GPU's layers in turn, of which a stage fills or reads `bytes_per_token` from `offset`.

use penstock_backend::{BlockCopy, BlockId, Error, KvImport, KvRange};

use super::Stage;
use crate::driver::Address;

impl Stage {
    fn block(&self, block: BlockId) -> Address {
        self.cache.address() + u64::from(block) * self.program.cache.block_bytes as u64
    }

    /// An idle stream reports nothing, so this makes the card itself answer.
    pub fn check_device(&self) -> Result<(), Error> {
        self.gpu.read(self.weights.address(), &mut [0; 4])
    }

    pub fn copy_block(&self, BlockCopy { from, to }: BlockCopy) -> Result<(), Error> {
        match self.program.cache.block_bytes {
            bytes if bytes == 0 || from == to => Ok(()),
            bytes => self.gpu.copy(self.block(to), self.block(from), bytes),
        }
    }

    /// It waits for the GPU.
    pub fn export(
        &self,
        range: &KvRange,
        out: &mut [u8],
        [offset, stride]: [usize; 2],
    ) -> Result<(), Error> {
        let mut image = vec![0; self.program.cache.block_bytes];
        for ((block, slot), position) in range.places().zip(out.chunks_mut(stride)) {
            self.gpu.read(self.block(block), &mut image)?;
            let mut at = offset;
            for range in self.program.cache.ranges(slot) {
                position[at..at + range.len()].copy_from_slice(&image[range.clone()]);
                at += range.len();
            }
        }
        Ok(())
    }

    /// It waits for the GPU.
    pub fn import(&self, import: &KvImport, [offset, stride]: [usize; 2]) -> Result<(), Error> {
        for ((block, slot), position) in
            import.range.places().zip(import.bytes(stride).chunks(stride))
        {
            let mut at = offset;
            for range in self.program.cache.ranges(slot) {
                let to = self.block(block) + range.start as u64;
                self.gpu.write(to, &position[at..at + range.len()])?;
                at += range.len();
            }
        }
        Ok(())
    }
}
