//! The cosines and sines of a rotation. Those of a prompt would take the host a twentieth of the time
//! that a GPU needs to read it, so they are kept.

use std::borrow::Cow;

use penstock_backend::{Place, Rope};

/// Those of 131,072 positions, for heads of 128. Beyond them, attention takes far longer than they do.
const MOST_KEPT_WORDS: usize = 16 << 20;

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

    /// Adds a row's words. Each pair has those of the position along its axis, so they are kept too.
    pub fn write(&mut self, place: Place, words: &mut Vec<u32>) {
        let start = words.len();
        words.extend_from_slice(&self.at(place[0]));
        for axis in (1..place.len()).filter(|&axis| place[axis] != place[0]) {
            let (axes, along) = (self.rope.axes.clone(), self.at(place[axis]));
            for pair in (0..axes.len()).filter(|&pair| usize::from(axes[pair]) == axis) {
                words[start + 2 * pair..][..2].copy_from_slice(&along[2 * pair..][..2]);
            }
        }
    }

    /// The bits of `[pair][cosine, sine]`.
    pub fn at(&mut self, position: usize) -> Cow<'_, [u32]> {
        let bits = || self.rope.turns(position).flatten().map(f32::to_bits);
        if position >= MOST_KEPT_WORDS.checked_div(self.width()).unwrap_or(0) {
            return bits().collect();
        }
        self.known.resize(self.known.len().max(position + 1), Box::default());
        if self.known[position].is_empty() {
            self.known[position] = bits().collect();
        }
        Cow::Borrowed(&self.known[position])
    }
}
