//! The shape of an attention operation.

use std::num::NonZeroUsize;

/// Which two numbers of a head rotate together.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RopePairs {
    /// `2i` and `2i + 1`, as in GGUF's Llama.
    Adjacent,
    /// `i` and `i + n`, for `n` frequencies, as in Hugging Face checkpoints.
    Halves,
}

/// Rotary position embedding: pair `i` turns by `position * frequencies[i]` radians.
#[derive(Debug, Clone, PartialEq)]
pub struct Rope {
    pub pairs: RopePairs,
    /// Numbers of a head beyond twice as many do not turn.
    pub frequencies: Vec<f64>,
    /// Multiplies the numbers that turn, in queries and keys alike.
    pub magnitude: f64,
}

impl Rope {
    /// The unscaled frequencies for the first `dimensions` numbers of each head.
    pub fn new(pairs: RopePairs, dimensions: usize, base: f32) -> Self {
        let frequency = |i| libm::pow(base.into(), -2.0 * i as f64 / dimensions as f64);
        Self { pairs, frequencies: (0..dimensions / 2).map(frequency).collect(), magnitude: 1.0 }
    }

    /// The cosine and the sine for each pair at `position`, times the magnitude.
    pub fn turns(&self, position: usize) -> impl Iterator<Item = [f32; 2]> {
        self.frequencies.iter().map(move |frequency| {
            let (sine, cosine) = libm::sincos(position as f64 * frequency);
            [cosine, sine].map(|part| (part * self.magnitude) as f32)
        })
    }
}

/// Causal self-attention with grouped heads.
#[derive(Debug, Clone, PartialEq)]
pub struct Attention {
    pub heads: usize,
    pub kv_heads: usize,
    pub head_size: usize,
    pub rope: Rope,
    /// Multiplies each score.
    pub scale: f32,
    /// How many positions a token sees, its own included. When absent, all before it.
    pub window: Option<NonZeroUsize>,
}

impl Attention {
    /// With no window, and a scale of `1 / sqrt(head_size)`.
    pub fn new(heads: usize, kv_heads: usize, head_size: usize, rope: Rope) -> Self {
        let scale = 1.0 / (head_size as f32).sqrt();
        Self { heads, kv_heads, head_size, rope, scale, window: None }
    }

    /// The first position that a token at `position` sees.
    pub fn first_seen(&self, position: usize) -> usize {
        self.window.map_or(0, |window| (position + 1).saturating_sub(window.get()))
    }
}
