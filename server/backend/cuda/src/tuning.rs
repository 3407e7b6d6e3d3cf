//! What decides which kernels run on one GPU.

use penstock_backend::Tensor;

use crate::driver::Traits;
use crate::fragments::Encoding;
use crate::kernels::KernelSet;
use crate::tiles::{Shape, Tile, Tiling};

#[derive(Debug, Clone, Copy)]
pub struct Tuning {
    pub kernels: KernelSet,
    pub traits: Traits,
    /// The tile for every product, in place of the one that suits it.
    pub tile: Option<Tile>,
}

impl Tuning {
    /// `None` where the simple kernels multiply.
    pub fn encoding(&self, tensor: &Tensor) -> Option<Encoding> {
        Encoding::of(tensor).filter(|_| self.kernels == KernelSet::Tuned)
    }

    /// Those that products may take.
    pub fn tiles(&self) -> Vec<Tile> {
        self.tile.map_or(Tile::USUAL.to_vec(), |tile| vec![tile])
    }

    pub fn tiling(&self, shape: Shape, items: usize) -> Tiling {
        let multiprocessors = self.traits.multiprocessors;
        let tile = self.tile.unwrap_or_else(|| Tile::choose(shape, items, multiprocessors));
        tile.tiling(shape, items.div_ceil(tile.items()), Some(multiprocessors))
    }

    /// For `rows` that each pick `used` of `count` experts. It has room for half as many again as
    /// an expert gets on average.
    pub fn expert_tile(&self, encoding: Encoding, [rows, used, count]: [usize; 3]) -> Tile {
        let likely = (3 * rows * used).div_ceil(2 * count).min(rows);
        self.tile.unwrap_or_else(|| Tile::holding(likely, encoding))
    }
}
