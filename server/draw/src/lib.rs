//! One draw of a token, as plain data. A sampler describes it, and a back end runs it.
//!
//! The device edits the logits, keeps the `top_k` highest in order, runs the filters over that list,
//! and takes the candidate at which the running sum of weights reaches `uniform`. Each of these has
//! the arithmetic of its stage in `server/sampling`, bit for bit.

/// The longest top that is worth selecting on a device.
pub const LONGEST_TOP: usize = 256;
pub const MOST_EDITS: usize = 2048;
pub const MOST_FILTERS: usize = 6;

#[derive(Debug, Clone, PartialEq)]
pub struct Draw {
    /// Logits from this one on are padding.
    pub vocabulary_size: usize,
    /// Sorted by token, with none twice. An input that the host has not read is missing from their
    /// counts, and the device adds it.
    pub edits: Vec<Edit>,
    pub penalties: Penalties,
    /// Whether the penalties apply before the top is selected. Biases always do.
    pub penalizes_first: bool,
    pub top_k: usize,
    pub filters: Vec<Filter>,
    pub min_keep: usize,
    /// The sampler's random number for this token, in [0, 1).
    pub uniform: f64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Edit {
    pub token: u32,
    pub bias: f32,
    /// How often the token occurs in the penalties' window.
    pub count: u32,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Penalties {
    pub repeat: f32,
    pub frequency: f32,
    pub presence: f32,
}

/// A stage after top-k.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Filter {
    Penalties,
    TopP(f32),
    /// With the natural logarithm of the share.
    MinP(f32),
    Temperature(f32),
}

impl Draw {
    /// Whether its lists are within their bounds, and its tokens within a row of so many logits.
    pub fn fits(&self, logits: usize) -> bool {
        (1..=LONGEST_TOP.min(self.vocabulary_size)).contains(&self.top_k)
            && self.vocabulary_size <= logits
            && self.filters.len() <= MOST_FILTERS
            && self.edits.len() <= MOST_EDITS
            && self.edits.is_sorted_by(|a, b| a.token < b.token)
            && self.edits.last().is_none_or(|edit| (edit.token as usize) < self.vocabulary_size)
    }
}
