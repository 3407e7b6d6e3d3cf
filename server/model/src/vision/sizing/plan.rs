use std::fmt::Debug;
use std::ops::RangeInclusive;

use penstock_picture::{Size, resize_cost};

/// The most embeddings that a picture can be given.
pub const MOST_EMBEDDINGS: usize = 16_384;
/// More than the list of tiles takes.
const TILES_BYTES: usize = 64 << 10;

pub trait Sizing: Debug + Send + Sync {
    /// Takes `bounds` in place of any earlier ones.
    fn bound(&mut self, bounds: Bounds) -> Result<(), String>;

    /// With the next, in embeddings.
    fn most_in_tile(&self) -> usize;

    fn most_in_picture(&self) -> usize {
        self.most_in_tile()
    }

    /// The error goes on from "the picture has 3 x 900 pixels, and".
    fn plan(&self, size: Size) -> Result<Plan, String>;
}

/// On the embeddings of one picture. Where the two conflict, `max` holds.
#[derive(Debug, Clone, Copy, Default)]
pub struct Bounds {
    pub min: Option<usize>,
    pub max: Option<usize>,
}

impl Bounds {
    /// `counts` goes from the fewest embeddings that a picture can have, to the most.
    pub fn check(self, counts: RangeInclusive<usize>, highest_max: usize) -> Result<(), String> {
        let within = |end: &str, bound: Option<usize>, least: usize, most: usize| match bound {
            Some(bound) if !(least..=most).contains(&bound) => Err(format!(
                "--image-{end}-tokens must be from {least} to {most} for this model, but is {bound}"
            )),
            _ => Ok(()),
        };
        within("max", self.max, *counts.start(), highest_max)?;
        within("min", self.min, 0, self.max.unwrap_or(usize::MAX).min(*counts.end()))
    }
}

/// What is done with a picture's pixels.
pub struct Plan {
    /// It is resized to each in turn. If the last is not that of a tile, it is cut into tiles, and a
    /// small copy of the whole follows them.
    pub sizes: Vec<Size>,
    pub tile: Size,
    /// The text for the tiles that come before the whole picture, with a placeholder for each.
    pub labels: String,
}

impl Plan {
    pub fn whole(size: Size) -> Self {
        Self { sizes: vec![size], tile: size, labels: String::new() }
    }

    /// The most memory that it takes, beside a picture of this `size`.
    pub fn cost(&self, size: Size) -> usize {
        let (mut from, mut held, mut most) = (size, 0, 0);
        for &to in self.sizes.iter().chain([&self.tile]) {
            if to != from {
                most = most.max(held + resize_cost(from, to));
                (from, held) = (to, to.bytes());
            }
        }
        most + TILES_BYTES
    }
}
