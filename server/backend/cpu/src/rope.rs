//! The rotations of a step's rows, computed once for all layers that share them.

use penstock_backend::{Batch, Place, Rope, RopePairs};

pub struct Rotations {
    rope: Rope,
    /// `[row][cosines, sines][pair]`.
    table: Vec<f32>,
}

impl Rotations {
    pub fn new(rope: Rope) -> Self {
        Self { rope, table: Vec::new() }
    }

    pub fn is_for(&self, rope: &Rope) -> bool {
        self.rope == *rope
    }

    pub fn prepare(&mut self, batch: &Batch) {
        let chunks = batch.chunks.iter();
        self.prepare_at(chunks.flat_map(|chunk| (0..chunk.rows.len()).map(|row| chunk.place(row))));
    }

    /// For one row at each of `places`.
    pub fn prepare_at(&mut self, places: impl Iterator<Item = Place>) {
        let pairs = self.rope.frequencies.len();
        self.table.clear();
        for place in places {
            let row = self.table.len();
            self.table.resize(row + 2 * pairs, 0.0);
            for (pair, turn) in self.rope.turns_at(place).enumerate() {
                [self.table[row + pair], self.table[row + pairs + pair]] = turn;
            }
        }
    }

    /// Writes `head`, turned for the position of the batch's `row`, to `out`.
    pub fn rotate(&self, row: usize, head: &[f32], out: &mut [f32]) {
        let pairs = self.rope.frequencies.len();
        let (cosines, sines) = self.table[row * 2 * pairs..][..2 * pairs].split_at(pairs);
        let angles = cosines.iter().zip(sines);
        let turn = |[a, b]: [f32; 2], (cosine, sine): (&f32, &f32)| {
            [a * cosine - b * sine, a * sine + b * cosine]
        };
        out[..head.len()].copy_from_slice(head);
        match self.rope.pairs {
            RopePairs::Adjacent => {
                for (pair, angle) in out.as_chunks_mut().0.iter_mut().zip(angles) {
                    *pair = turn(*pair, angle);
                }
            }
            RopePairs::Halves => {
                let (firsts, seconds) = out.split_at_mut(pairs);
                for ((a, b), angle) in firsts.iter_mut().zip(seconds).zip(angles) {
                    [*a, *b] = turn([*a, *b], angle);
                }
            }
        }
    }
}
