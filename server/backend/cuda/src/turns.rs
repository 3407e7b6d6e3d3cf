//! The cosines and sines of a rotation. Those of a prompt would take the host a twentieth of the time
//! that a GPU needs to read it, so they are kept.

use penstock_backend::Rope;

pub struct Turns {
    pub rope: Rope,
    /// By position. Empty where it has not been asked for.
    known: Vec<Box<[u32]>>,
}

impl Turns {
    pub fn new(rope: Rope) -> Self {
        Self { rope, known: Vec::new() }
    }

    /// The words for each position.
    pub fn width(&self) -> usize {
        2 * self.rope.frequencies.len()
    }

    /// The bits of `[pair][cosine, sine]`.
    pub fn at(&mut self, position: usize) -> &[u32] {
        self.known.resize(self.known.len().max(position + 1), Box::default());
        if self.known[position].is_empty() {
            self.known[position] = self.rope.turns(position).flatten().map(f32::to_bits).collect();
        }
        &self.known[position]
    }
}
