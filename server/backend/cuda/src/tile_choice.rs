//! Which tile suits a product, and whether its slices are summed apart.

use crate::driver::Traits;
use crate::parameters::{MMA_ITEMS, MMA_ROWS};
use crate::tiles::{Shape, Tile, Tiling};

/// More would leave Hopper's L2 cache, and their buffer would take from the KV cache.
const MOST_PARTIAL_BYTES: usize = 32 << 20;

/// The smallest that holds `items`, or else the largest.
pub fn holding(tiles: &[Tile], items: usize) -> Tile {
    tiles.iter().copied().find(|tile| tile.items() >= items).unwrap_or(tiles[tiles.len() - 1])
}

/// Partial sums are sized for multiples of eight items, so those between split as the next does.
pub fn choose(tiles: &[Tile], shape: Shape, items: usize, traits: Traits) -> Tiling {
    let whole = |tile: Tile| Tiling { tile, groups: items.div_ceil(tile.items()), splits: 1 };
    let split = |tile| Tiling { splits: shape.slices(), ..whole(tile) };
    // Whether nearly every multiprocessor gets a block.
    let fills = |tile| 16 * whole(tile).tasks(shape) >= 15 * traits.multiprocessors;
    match holding(tiles, items) {
        tile @ Tile::Few { .. } => whole(tile),
        fitting @ Tile::Many { .. } => {
            let tile = if fills(fitting) { fitting } else { holding(tiles, items.min(64)) };
            if fills(tile) { whole(tile) } else { split(tile) }
        }
        Tile::Warpgroups { .. } => {
            let items = items.next_multiple_of(MMA_ITEMS);
            let all = tiles.iter().flat_map(|&tile| [whole(tile), split(tile)]);
            let all = all.filter(|it| it.partial_bytes(shape) <= MOST_PARTIAL_BYTES);
            let timed = all.filter_map(|it| Some((nanoseconds(it, shape, items, traits)?, it)));
            timed.min_by_key(|(time, _)| *time).expect("there is such a tile").1
        }
    }
}

/// How long a product by warpgroups should take, and how long its multiprocessors would if memory
/// kept up. The numbers are fitted to the trial's sweep on an H100.
fn nanoseconds(tiling: Tiling, shape: Shape, items: usize, traits: Traits) -> Option<[usize; 2]> {
    const WEIGHT_BYTES_EACH: usize = 2800;
    const PARTIAL_BYTES_EACH: usize = 1500;
    const JOINING: usize = 4500;
    const LONG_ROUNDS: usize = 4;
    let Tile::Warpgroups { items: tile_items, warpgroups, blocks } = tiling.tile else {
        return None;
    };
    let widening = if shape.encoding.bits() == 16 { 45 } else { 85 };
    let chunk = 60 + warpgroups * (widening + 11 * tile_items / 20);
    // Copies cannot come faster, and blocks that share a multiprocessor have fewer stages.
    let copying = 100 + 100 * blocks;
    let rounds = tiling.tasks(shape).div_ceil(traits.multiprocessors);
    let each_chunk = (rounds * chunk).max(rounds.div_ceil(blocks) * copying);
    let (busy, joining) = if tiling.splits > 1 {
        let partial_bytes = 4 * tiling.splits * items * shape.panels * MMA_ROWS;
        (shape.slice_chunks() * each_chunk, JOINING + partial_bytes / PARTIAL_BYTES_EACH)
    } else {
        let finishing = 2000 + 15 * tile_items * warpgroups;
        let all = shape.chunks * each_chunk + rounds * finishing;
        // A long product is held back by the card's power, which idle multiprocessors leave to others.
        let places = rounds * traits.multiprocessors;
        (if rounds > LONG_ROUNDS { all * tiling.tasks(shape) / places } else { all }, 0)
    };
    Some([busy.max(shape.bytes() / WEIGHT_BYTES_EACH) + joining, busy])
}
