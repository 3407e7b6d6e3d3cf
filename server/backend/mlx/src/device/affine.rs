//! Any quantized type in the one layout that MLX multiplies: `value = scale * code + bias`, with a
//! scale and a bias for each group, and a row's codes as one little-endian stream of bits.

use mlx_rs::error::Result;
use mlx_rs::{Array, Dtype};
use penstock_backend::tensor::{Block, Format, QUANT_BLOCK};
use penstock_backend::{DType, Tensor};

use super::arrays::from_bytes;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Layout {
    pub bits: usize,
    pub group: usize,
}

impl Layout {
    /// `None` for floats.
    pub fn of(tensor: &Tensor) -> Option<Self> {
        let format = tensor.format()?;
        Some(Self {
            bits: if format.nonlinear || has_halves(&format) { 8 } else { format.bits },
            group: if is_native(tensor) { format.span } else { QUANT_BLOCK },
        })
    }

    pub fn bytes(self, values: usize) -> usize {
        values / 8 * self.bits + values / self.group * 2 * size_of::<f32>()
    }

    /// The codes, the scales and the biases. The last two are in F32, which holds the product of a
    /// K-quant's two scales, and is the type of the activations.
    pub fn convert(self, tensor: &Tensor) -> Result<[Array; 3]> {
        let format = tensor.format().expect("a tensor with a layout is quantized");
        let (mut codes, mut scales, mut biases) = (Vec::new(), Vec::new(), Vec::new());
        let blocks = (0..tensor.rows()).flat_map(|row| tensor.blocks(row));
        for block in blocks.step_by(self.group / QUANT_BLOCK) {
            let (levels, scale, bias) =
                if has_halves(&format) { rounded(&block, &format) } else { exact(&block, &format) };
            if !is_native(tensor) {
                pack(levels, self.bits, &mut codes);
            }
            scales.extend(scale.to_le_bytes());
            biases.extend(bias.to_le_bytes());
        }
        let codes = if is_native(tensor) { tensor.bytes() } else { codes.into() };
        Ok([
            from_bytes(&codes, tensor.rows(), Dtype::Uint32)?,
            from_bytes(&scales, tensor.rows(), Dtype::Float32)?,
            from_bytes(&biases, tensor.rows(), Dtype::Float32)?,
        ])
    }
}

fn is_native(tensor: &Tensor) -> bool {
    matches!(tensor.dtype(), DType::Mlx4 | DType::Mlx8)
}

/// Whether 16 values share a scale. MLX's smallest group is 32.
fn has_halves(format: &Format) -> bool {
    format.multipliers == 2
}

type Group = ([u8; QUANT_BLOCK], f32, f32);

fn exact(block: &Block, format: &Format) -> Group {
    let (scale, minimum) = block.factors(format, 0);
    let levels = std::array::from_fn(|i| (block.step(format, i) + format.bias) as u8);
    (levels, scale, minimum - scale * format.bias as f32)
}

/// The nearest of 256 levels between the least value and the greatest.
fn rounded(block: &Block, format: &Format) -> Group {
    let mut values = [0.0; QUANT_BLOCK];
    block.decode(format, &mut values);
    let [low, high] = [f32::min, f32::max].map(|pick| values.into_iter().fold(values[0], pick));
    let scale = (high - low) / 255.0;
    // A flat block divides zero by zero, and the cast makes that level 0.
    (values.map(|value| ((value - low) / scale + 0.5) as u8), scale, low)
}

fn pack(levels: [u8; QUANT_BLOCK], bits: usize, out: &mut Vec<u8>) {
    for eight in levels.chunks_exact(8) {
        let word = eight.iter().rev().fold(0u64, |word, &level| word << bits | u64::from(level));
        out.extend_from_slice(&word.to_le_bytes()[..bits]);
    }
}
