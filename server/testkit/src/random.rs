//! Models with seeded weights.

use crate::tiny::{Layer, Matrix};
use crate::{Shape, TinyModel, vocabulary};

/// The deviation of printable tokens' logits: a few likely tokens, and a long tail.
const LOGIT_DEVIATION: f32 = 2.5;
/// Makes attention sharp enough that a wrong position changes the output.
const QUERY_KEY_GAIN: f32 = 1.5;

impl TinyModel {
    /// A model whose every weight matters, and whose greedy text is varied, printable and endless.
    pub fn random(seed: u64) -> Self {
        Self::random_with(Shape::default(), seed)
    }

    pub fn random_with(shape: Shape, seed: u64) -> Self {
        Self::seeded(shape, seed, 1.0)
    }

    /// A model that heeds little but the last token, so its greedy text soon goes round in a
    /// circle. Its margins are narrow enough for a repeat penalty of 1.3 to break out.
    pub fn looping(seed: u64) -> Self {
        Self::seeded(Shape::default(), seed, 0.001)
    }

    /// `layer_gain` is how much each layer adds to the stream, next to the embedding.
    fn seeded(shape: Shape, seed: u64, layer_gain: f32) -> Self {
        let Shape { width, hidden_width, heads, kv_heads, head_size, .. } = shape;
        let mut random = Random(seed);
        let rows = vocabulary::tokens().len() + shape.padding;
        let logit_gain = LOGIT_DEVIATION / (width as f32).sqrt();
        let output = Matrix::new(rows, width, |id, _| {
            random.next() * logit_gain * if vocabulary::is_printable(id) { 1.0 } else { 0.05 }
        });
        let (embedding, output) = if shape.tied {
            (output, None)
        } else {
            (Matrix::new(rows, width, |_, _| random.next()), Some(output))
        };
        let layer = |_| Layer {
            attention_norm: random.norm(width),
            query: random.matrix(heads * head_size, width, QUERY_KEY_GAIN),
            key: random.matrix(kv_heads * head_size, width, QUERY_KEY_GAIN),
            value: random.matrix(kv_heads * head_size, width, 1.0),
            attention_output: random.matrix(width, heads * head_size, layer_gain),
            feed_forward_norm: random.norm(width),
            gate: random.matrix(hidden_width, width, 1.0),
            up: random.matrix(hidden_width, width, 1.0),
            down: random.matrix(width, hidden_width, layer_gain),
        };
        let layers = (0..shape.layers).map(layer).collect();
        Self { shape, embedding, layers, output_norm: random.norm(width), output }
    }
}

/// `SplitMix64`, spelled out so that no library's next version changes a model.
pub(crate) struct Random(pub u64);

impl Random {
    /// Seeded by the name's FNV-1a hash, as in `compat/oracles/seeded.py`.
    pub fn named(name: &str) -> Self {
        let mix = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3);
        Self(name.bytes().fold(0xCBF2_9CE4_8422_2325, mix))
    }

    fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let bits = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        bits ^ (bits >> 31)
    }

    /// Uniform, with mean 0 and deviation 1.
    pub fn next(&mut self) -> f32 {
        ((self.bits() >> 40) as f32 / (1 << 23) as f32 - 1.0) * 3f32.sqrt()
    }

    pub fn fill(&mut self, bytes: &mut [u8]) {
        let (words, rest) = bytes.as_chunks_mut();
        words.fill_with(|| self.bits().to_le_bytes());
        rest.fill_with(|| self.bits() as u8);
    }

    /// A matrix that multiplies the size of its input by `gain`.
    pub fn matrix(&mut self, rows: usize, columns: usize, gain: f32) -> Matrix {
        let scale = gain / (columns as f32).sqrt();
        Matrix::new(rows, columns, |_, _| self.next() * scale)
    }

    /// Weights from 0.5 to 1.5 in sixteenths, which every float type holds exactly.
    pub fn norm(&mut self, width: usize) -> Matrix {
        Matrix::new(1, width, |_, _| 1.0 + (self.next() * 4.5).round() / 16.0)
    }
}
