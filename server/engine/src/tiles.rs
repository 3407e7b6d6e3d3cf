//! Which of a sequence's rows are a picture's. Only these say so: no token does, whatever its id.

use std::ops::Range;
use std::sync::Arc;

use penstock_backend::graph::Place;
use penstock_picture::{Digest, Size};

/// Within one engine, tiles with equal ids have equal embeddings.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct TileId {
    pub picture: Digest,
    /// Among the tiles of the picture's layout.
    pub index: usize,
    pub rows: usize,
}

/// A tile in a sequence. A sequence's tiles are in order, and its first and last tokens are in none.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PlacedTile {
    pub id: Arc<TileId>,
    pub start: usize,
    /// As in [`Tile`](penstock_model::Tile).
    pub grid: Option<Size>,
}

impl PlacedTile {
    pub(crate) fn end(&self) -> usize {
        self.start + self.id.rows
    }

    pub(crate) fn rows(&self) -> Range<usize> {
        self.start..self.end()
    }

    /// How many more rows it has than it takes positions in a rotation.
    fn surplus(&self) -> usize {
        self.grid.map_or(0, |grid| self.id.rows - grid.width.max(grid.height))
    }
}

/// Whether a sequence of `length` tokens can have these tiles.
pub fn fit(tiles: &[PlacedTile], length: usize) -> bool {
    let mut free = 1;
    tiles.iter().all(|PlacedTile { id, start, grid }| {
        let is_after = *start >= std::mem::replace(&mut free, start.saturating_add(id.rows));
        is_after && free < length && id.rows > 0 && grid.is_none_or(|it| it.area() == id.rows)
    })
}

/// The index of the first tile that has a row at `position` or later.
pub fn first_from(tiles: &[PlacedTile], position: usize) -> usize {
    tiles.partition_point(|tile| tile.end() <= position)
}

pub fn at(tiles: &[PlacedTile], position: usize) -> Option<&PlacedTile> {
    tiles.get(first_from(tiles, position)).filter(|tile| tile.start <= position)
}

/// `tokens` without the rows of `tiles`.
pub fn text(tiles: &[PlacedTile], tokens: &[u32]) -> Vec<u32> {
    let (mut text, mut next) = (Vec::new(), 0);
    for tile in tiles {
        text.extend(&tokens[next..tile.start]);
        next = tile.end();
    }
    text.extend(&tokens[next..]);
    text
}

/// What rotations take `positions` to be. It is empty where each is its own.
pub fn places(tiles: &[PlacedTile], positions: Range<usize>) -> Vec<Place> {
    if !tiles.iter().any(|tile| tile.grid.is_some() && tile.start < positions.end) {
        return Vec::new();
    }
    let (mut ahead, mut surplus) = (tiles.iter().peekable(), 0);
    let place = |position| {
        while let Some(passed) = ahead.next_if(|tile| tile.end() <= position) {
            surplus += passed.surplus();
        }
        match ahead.peek() {
            Some(&&PlacedTile { start, grid: Some(grid), .. }) if start <= position => {
                let (first, row) = (start - surplus, position - start);
                [first, first + row / grid.width, first + row % grid.width]
            }
            _ => [position - surplus; 3],
        }
    };
    positions.map(place).collect()
}

/// For a sequence that loses the tokens at `dropped`, which split no tile.
pub fn shift(tiles: &mut Vec<PlacedTile>, dropped: &Range<usize>) {
    tiles.retain(|tile| !dropped.contains(&tile.start));
    for tile in tiles.iter_mut().filter(|tile| tile.start >= dropped.end) {
        tile.start -= dropped.len();
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// The only tile of the picture with the number `picture`.
    pub fn tile(picture: u8, start: usize, rows: usize) -> PlacedTile {
        let mut digest = [0; 32];
        digest[31] = picture;
        let id = Arc::new(TileId { picture: Digest(digest), index: 0, rows });
        PlacedTile { id, start, grid: None }
    }

    #[test]
    fn a_grid_takes_as_many_positions_as_its_longer_side() {
        let grid = |start, width, height| PlacedTile {
            grid: Some(Size::new(width, height)),
            ..tile(0, start, width * height)
        };
        let tiles = [grid(1, 3, 2), grid(8, 1, 2)];
        let first = [[1, 1, 1], [1, 1, 2], [1, 1, 3], [1, 2, 1], [1, 2, 2], [1, 2, 3]];
        let all = [&[[0; 3]], &first[..], &[[4; 3], [5, 5, 5], [5, 6, 5], [7; 3]]].concat();
        for start in 0..11 {
            assert_eq!(places(&tiles, start..11), all[start..]);
        }
        assert!(places(&tiles, 0..1).is_empty() && places(&[tile(0, 1, 6)], 0..11).is_empty());
    }

    #[test]
    fn tiles_lie_in_order_between_the_first_token_and_the_last() {
        assert!(fit(&[tile(0, 1, 2), tile(0, 3, 2)], 6));
        let flat = PlacedTile { grid: Some(Size::new(0, 2)), ..tile(0, 1, 2) };
        for wrong in [tile(0, 0, 2), tile(0, 4, 2), tile(0, 1, 0), tile(0, 1, usize::MAX), flat] {
            assert!(!fit(&[wrong], 6));
        }
        assert!(!fit(&[tile(0, 1, 2), tile(0, 2, 2)], 6));
    }
}
