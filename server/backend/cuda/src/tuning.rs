//! What decides which kernels run on one GPU.

use penstock_backend::Tensor;

use crate::driver::{Traits, driver_version};
use crate::fragments::Encoding;
use crate::kernels::KernelSet;
use crate::tile_choice;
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

    /// Whether a kernel starts while those before it still run. Graphs can record that from CUDA 12.3.
    pub fn overlaps(&self) -> bool {
        self.kernels == KernelSet::Tuned
            && self.traits.is_hopper()
            && driver_version() >= Some((12, 3))
    }

    /// Those that a product of one matrix may take, from the smallest.
    pub fn tiles(&self, encoding: Encoding) -> Vec<Tile> {
        let usual = Tile::usual(self.traits, false).into_iter().filter(|it| it.suits(encoding));
        self.tile.map_or_else(|| usual.collect(), |tile| vec![tile])
    }

    pub fn expert_tiles(&self) -> Vec<Tile> {
        let forced = self.tile.filter(|tile| tile.can_gather());
        forced.map_or_else(|| Tile::usual(self.traits, true), |tile| vec![tile])
    }

    pub fn tiling(&self, shape: Shape, items: usize) -> Tiling {
        tile_choice::choose(&self.tiles(shape.encoding), shape, items, self.traits)
    }

    /// For `rows` that each pick `used` of `count` experts. It has room for half as many again as
    /// an expert gets on average.
    pub fn expert_tile(&self, [rows, used, count]: [usize; 3]) -> Tile {
        let likely = (3 * rows * used).div_ceil(2 * count).min(rows);
        tile_choice::holding(&self.expert_tiles(), likely)
    }
}
