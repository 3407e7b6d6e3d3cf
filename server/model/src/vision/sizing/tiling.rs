//! `SmolVLM`'s: every picture is given one longest edge, and is stretched to whole tiles.

use std::fmt::Write;

use penstock_picture::Size;

use super::plan::{Bounds, MOST_EMBEDDINGS, Plan, Sizing};

pub const TILE_MARK: &str = "<fake_token_around_image>";
pub const TILE_PLACEHOLDER: &str = "<image>";

/// The processor's own limit, in pixels.
const LONGEST_EDGE: usize = 4096;
/// The rows, and the columns, that have tokens of their own.
const LABELLED: usize = 6;
/// A bound on what a number in a file can make of one picture.
const MOST_TILES: usize = 1 << 10;

#[derive(Debug)]
pub struct Tiling {
    /// With the next, in pixels.
    pub side: usize,
    pub longest_edge: usize,
    pub splits: bool,
    pub embeddings_per_tile: usize,
    pub bounds: Bounds,
}

impl Tiling {
    /// The most tiles along a side of a picture with this longest edge.
    fn across(&self, edge: usize) -> usize {
        if self.splits { edge.next_multiple_of(2).min(LONGEST_EDGE).div_ceil(self.side) } else { 1 }
    }

    fn most_across(&self) -> usize {
        self.across(self.longest_edge.max(LABELLED * self.side))
    }

    fn embeddings(&self, tiles: Size) -> usize {
        let with_whole = if tiles.area() == 1 { 1 } else { tiles.area() + 1 };
        with_whole * self.embeddings_per_tile
    }

    /// The picture with this longest edge, and the tiles that it then takes.
    fn scaled(&self, size: Size, edge: usize) -> (Size, Size) {
        let mut size = with_longest(size, edge, |short| short.next_multiple_of(2));
        if size.width.max(size.height) > LONGEST_EDGE {
            size = with_longest(size, LONGEST_EDGE, |short| short);
        }
        if !self.splits {
            return (size, Size::new(1, 1));
        }
        let long = size.width.max(size.height).next_multiple_of(self.side);
        let Size { width, height } = with_longest(size, long, |short| short);
        (size, Size::new(width.div_ceil(self.side), height.div_ceil(self.side)))
    }
}

/// Of the same shape. `round` has the last word on the shorter side.
fn with_longest(size: Size, long: usize, round: fn(usize) -> usize) -> Size {
    let aspect = size.width as f64 / size.height as f64;
    if size.width >= size.height {
        Size::new(long, round((long as f64 / aspect) as usize).max(1))
    } else {
        Size::new(round((long as f64 * aspect) as usize).max(1), long)
    }
}

impl Sizing for Tiling {
    fn bound(&mut self, bounds: Bounds) -> Result<(), String> {
        let (fewest, across) = (self.embeddings_per_tile, self.most_across());
        if across * across > MOST_TILES {
            return Err(format!("would cut a picture into more than {MOST_TILES} tiles"));
        }
        let most = self.embeddings(Size::new(across, across));
        bounds.check(fewest..=most, most.max(MOST_EMBEDDINGS))?;
        self.bounds = bounds;
        Ok(())
    }

    fn most_in_tile(&self) -> usize {
        self.embeddings_per_tile
    }

    fn most_in_picture(&self) -> usize {
        let Bounds { min, max } = self.bounds;
        let across =
            if min.is_some() { self.most_across() } else { self.across(self.longest_edge) };
        self.embeddings(Size::new(across, across)).min(max.unwrap_or(usize::MAX))
    }

    fn plan(&self, size: Size) -> Result<Plan, String> {
        let (mut scaled, mut tiles) = self.scaled(size, self.longest_edge);
        let (mut across, Bounds { min, max }) = (self.across(self.longest_edge), self.bounds);
        // An odd edge would be rounded up, into one more tile.
        let spanning = |across: usize| self.scaled(size, (across * self.side) & !1);
        while min.is_some_and(|min| self.embeddings(tiles) < min) && across < self.most_across() {
            across += 1;
            (scaled, tiles) = spanning(across);
        }
        while max.is_some_and(|max| self.embeddings(tiles) > max) && across > 1 {
            across -= 1;
            (scaled, tiles) = spanning(across);
        }

        let mut labels = String::new();
        if tiles.area() > 1 {
            for row in 1..=tiles.height {
                for column in 1..=tiles.width {
                    let _ = write!(labels, "{TILE_MARK}<row_{row}_col_{column}>{TILE_PLACEHOLDER}");
                }
                labels.push('\n');
            }
            labels.push('\n');
        }
        let stretched = Size::new(tiles.width * self.side, tiles.height * self.side);
        Ok(Plan { sizes: vec![scaled, stretched], tile: Size::new(self.side, self.side), labels })
    }
}
