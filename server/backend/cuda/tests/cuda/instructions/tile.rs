//! The operands of one `mma`, as matrices of bits.

use std::array::from_fn;

use fastrand::Rng;

use super::layouts;
use super::numbers::{F32, Family, Format};
use crate::probe::Card;

/// By column, then by row.
pub type Sums = [[u32; 16]; 8];

#[derive(Clone, Copy, Default)]
pub struct Tile {
    /// By row.
    pub a: [[u32; 16]; 16],
    /// By column.
    pub b: [[u32; 16]; 8],
    pub sums: Sums,
}

impl Tile {
    pub fn draw(format: Format, family: Family, rng: &mut Rng) -> Self {
        Self {
            a: from_fn(|_| from_fn(|_| format.draw(family, rng))),
            b: from_fn(|_| from_fn(|_| format.draw(family, rng))),
            sums: from_fn(|_| from_fn(|_| F32.draw_addend(family, rng))),
        }
    }

    fn words_of(&self, lane: usize) -> impl Iterator<Item = u32> {
        let a = move |value| {
            let at = layouts::a(lane, value);
            self.a[at % 16][at / 16]
        };
        let b = move |value| {
            let at = layouts::b(lane, value);
            self.b[at % 8][at / 8]
        };
        let sums = (0..4).map(move |value| self.sums.as_flattened()[layouts::sums(lane, value)]);
        let a = (0..4).map(move |word| a(2 * word) | a(2 * word + 1) << 16);
        a.chain((0..2).map(move |word| b(2 * word) | b(2 * word + 1) << 16)).chain(sums)
    }
}

/// The results, with NaN's payload taken off.
pub fn multiply(card: &Card, format: Format, tiles: &[Tile]) -> Vec<Sums> {
    let lanes = tiles.iter().flat_map(|tile| (0..32).flat_map(|lane| tile.words_of(lane)));
    let kernel = card.kernel(&format!("probe_mma_{}", format.name), &[]);
    let output = kernel.run([tiles.len(), 32], &lanes.collect::<Vec<_>>(), 128 * tiles.len());
    let arrange = |words: &[u32]| {
        let mut sums = Sums::default();
        for (at, &word) in words.iter().enumerate() {
            sums.as_flattened_mut()[layouts::sums(at / 4, at % 4)] = F32.without_payload(word);
        }
        sums
    };
    output.chunks(128).map(arrange).collect()
}
