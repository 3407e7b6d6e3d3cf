//! Quantized matrices made of random bits, which is far quicker than rounding floats.

use half::f16;

use crate::GgufTensor;
use crate::random::Random;

/// A quantized type.
pub struct Blocks {
    type_number: u32,
    weights: usize,
    bytes: usize,
    /// Where each f16 scale lies, and its value for weights of deviation 1 when all the other bits
    /// are random.
    scales: &'static [(usize, f32)],
    /// A code that has no opposite, and that quantizers therefore never write.
    unused_byte: Option<u8>,
}

pub const Q4_0: Blocks = Blocks {
    type_number: 2,
    weights: 32,
    bytes: 18,
    scales: &[(0, 1.0 / 4.64)],
    unused_byte: None,
};
pub const Q8_0: Blocks = Blocks {
    type_number: 8,
    weights: 32,
    bytes: 34,
    scales: &[(0, 1.0 / 73.5)],
    unused_byte: Some(0x80),
};
pub const Q4_K: Blocks = Blocks {
    type_number: 12,
    weights: 256,
    bytes: 144,
    scales: &[(0, 1.0 / 258.0), (2, 7.5 / 258.0)],
    unused_byte: None,
};
pub const Q6_K: Blocks = Blocks {
    type_number: 14,
    weights: 256,
    bytes: 210,
    scales: &[(208, 1.0 / 1367.0)],
    unused_byte: None,
};

impl Blocks {
    /// Weights of mean 0. `shape` ends with the columns.
    pub fn random(&self, random: &mut Random, shape: &[usize], deviation: f32) -> GgufTensor {
        let columns = shape[shape.len() - 1];
        assert!(columns.is_multiple_of(self.weights), "a row is a whole number of blocks");
        let mut bytes = vec![0; shape.iter().product::<usize>() / self.weights * self.bytes];
        random.fill(&mut bytes);
        if let Some(unused) = self.unused_byte {
            for byte in &mut bytes {
                *byte = if *byte == unused { 0 } else { *byte };
            }
        }
        for &(at, scale) in self.scales {
            let [low, high] = f16::from_f32(scale * deviation).to_le_bytes();
            // The codes of Q4_0 average -1/2, which random signs cancel.
            let sign = if self.type_number == Q4_0.type_number { 0x80 } else { 0 };
            for block in bytes.chunks_exact_mut(self.bytes) {
                (block[at], block[at + 1]) = (low, high | block[at + 1] & sign);
            }
        }
        let dimensions = shape.iter().rev().map(|&size| size as u64).collect();
        GgufTensor { dimensions, type_number: self.type_number, bytes }
    }
}
