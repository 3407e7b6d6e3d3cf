//! What a run keeps for all of its rows. Every other value exists for one band of rows at a time.

use crate::memory::Floats;
use penstock_backend::Error;

/// Keys that attention takes at a time. Their scores and a panel of queries share the first-level
/// cache. Changing it changes the bits.
pub const SEGMENT: usize = 96;

/// The numbers that are kept for each row, in the widest layer.
#[derive(Clone, Copy, Default)]
pub struct Widths {
    /// The query, or what attention made of it, and then the values that outlive the attention.
    pub carried: usize,
    /// Of the keys, and of the values too.
    pub keys: usize,
}

impl Widths {
    pub fn numbers(self, rows: usize) -> usize {
        rows.next_multiple_of(SEGMENT).saturating_mul(self.carried + 2 * self.keys)
    }
}

pub struct Activations {
    pub rows: usize,
    pub widths: Widths,
    numbers: Floats,
}

impl Activations {
    pub fn new(widths: Widths, rows: usize) -> Result<Self, Error> {
        let numbers = Floats::new(widths.numbers(rows), "a picture's activations")?;
        Ok(Self { rows, widths, numbers })
    }

    pub fn padded_rows(&self) -> usize {
        self.rows.next_multiple_of(SEGMENT)
    }

    /// The carried rows, the keys and the values.
    pub fn parts(&mut self) -> [&mut [f32]; 3] {
        let rows = self.padded_rows();
        let all = self.numbers.first(self.widths.numbers(self.rows));
        let (carried, rest) = all.split_at_mut(rows * self.widths.carried);
        let (keys, values) = rest.split_at_mut(rows * self.widths.keys);
        [carried, keys, values]
    }
}
