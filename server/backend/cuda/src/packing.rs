//! From a tensor of any type to the four arrays that `kernels/weights.cu` reads.

use penstock_backend::tensor::{Block, Format, NONLINEAR_LEVELS, QUANT_BLOCK};
use penstock_backend::{DType, Tensor};

use crate::driver::Address;
use crate::parameters::{Kind, Multipliers, PANEL};

/// The columns in a unit of floats.
const FLOAT_UNIT: usize = 8;
const WIDE: usize = 16;

/// Wide, narrow, multipliers and factors.
pub type Arrays<T> = [T; 4];

#[derive(Clone, Copy)]
pub struct Layout {
    kind: Kind,
    format: Option<Format>,
    multipliers: Multipliers,
    units: usize,
    /// The bytes of one part of each array, and how many a row has.
    parts: Arrays<(usize, usize)>,
}

pub fn float_kind(dtype: DType) -> Kind {
    match dtype {
        DType::F16 => Kind::F16,
        DType::BF16 => Kind::BF16,
        _ => Kind::F32,
    }
}

pub fn multipliers_of(format: &Format) -> Multipliers {
    match (format.multipliers, format.has_minimum) {
        (0, _) => Multipliers::None,
        (1, _) => Multipliers::ScaleAndMinimum,
        (_, false) => Multipliers::EachHalf,
        (_, true) => Multipliers::Nibbles,
    }
}

pub fn multiplier_bytes(format: &Format, block: &Block) -> [u8; 2] {
    let (scales, minima) = (block.multipliers, block.minimum_multipliers);
    match multipliers_of(format) {
        Multipliers::None | Multipliers::ScaleAndMinimum => [scales[0] as u8, minima[0] as u8],
        Multipliers::EachHalf => scales.map(|by| by as u8),
        Multipliers::Nibbles => [0, 1].map(|i| scales[i] as u8 | (-minima[i] as u8) << 4),
    }
}

impl Layout {
    pub fn of(tensor: &Tensor) -> Self {
        let Some(format) = tensor.format() else {
            let units = tensor.columns().div_ceil(FLOAT_UNIT);
            let wide = units * FLOAT_UNIT * tensor.dtype().block().1 / WIDE;
            let (kind, parts) =
                (float_kind(tensor.dtype()), [(WIDE, wide), (0, 0), (0, 0), (0, 0)]);
            return Self { kind, format: None, multipliers: Multipliers::None, units, parts };
        };
        let kind = match format.bits {
            _ if format.nonlinear => Kind::Levels4,
            2 => Kind::Bits2,
            3 => Kind::Bits3,
            4 => Kind::Bits4,
            5 => Kind::Bits5,
            6 => Kind::Bits6,
            _ => Kind::Bits8,
        };
        let multipliers = multipliers_of(&format);
        let (units, spans) = (tensor.columns() / QUANT_BLOCK, tensor.columns() / format.span);
        let parts = [
            (WIDE, units * (format.bits / 4)),
            (4, units * (format.bits % 4)),
            (2, if multipliers == Multipliers::None { 0 } else { units }),
            (format.scale_type.block().1, spans * (1 + usize::from(format.has_minimum))),
        ];
        Self { kind, format: Some(format), multipliers, units, parts }
    }

    /// The size of each array, for so many rows.
    pub fn bytes(&self, rows: usize) -> Arrays<usize> {
        self.parts.map(|(size, count)| rows.next_multiple_of(PANEL) * size * count)
    }

    /// The kernels' `Matrix`.
    pub fn describe(&self, tensor: &Tensor, arrays: Arrays<Address>) -> Vec<u8> {
        let factors = self.format.map_or([0; 4], |format| {
            // The kernels multiply signed bytes.
            let bias = format.bias - if format.nonlinear || format.bits == 8 { 128 } else { 0 };
            let (kind, shift) =
                (float_kind(format.scale_type), (format.span / QUANT_BLOCK).ilog2());
            [kind as u32, shift, format.has_minimum.into(), (bias as f32).to_bits()]
        });
        let shape = [tensor.rows(), tensor.columns(), self.units].map(|size| size as u32);
        let words =
            [&shape[..], &[self.kind as u32, self.multipliers as u32], &factors, &[0]].concat();
        (arrays.into_iter().flat_map(u64::to_le_bytes))
            .chain(NONLINEAR_LEVELS.map(|level| level ^ 0x80))
            .chain(words.into_iter().flat_map(u32::to_le_bytes))
            .collect()
    }

    /// The arrays of `tensor`, which may be a slice that starts a panel.
    pub fn pack(&self, tensor: &Tensor) -> Arrays<Vec<u8>> {
        let mut arrays = self.bytes(tensor.rows()).map(|bytes| vec![0; bytes]);
        for row in 0..tensor.rows() {
            let mut next =
                self.parts.map(|(size, count)| (row / PANEL * count * PANEL + row % PANEL) * size);
            let mut put = |array: usize, part: &[u8]| {
                arrays[array][next[array]..next[array] + part.len()].copy_from_slice(part);
                next[array] += PANEL * self.parts[array].0;
            };
            match self.format {
                None => tensor.row(row).chunks(WIDE).for_each(|part| put(0, part)),
                Some(format) => {
                    for (unit, block) in tensor.blocks(row).enumerate() {
                        self.pack_unit(&format, unit, &block, &mut put);
                    }
                }
            }
        }
        arrays
    }

    fn pack_unit(
        &self,
        format: &Format,
        unit: usize,
        block: &Block,
        put: &mut impl FnMut(usize, &[u8]),
    ) {
        if format.bits == 8 {
            block.codes.map(|code| code ^ 0x80).chunks(WIDE).for_each(|part| put(0, part));
        }
        let mut shift = 0;
        for (array, width) in [(0, 4), (1, 2), (1, 1)] {
            if format.bits & width != 0 {
                let field = field(&block.codes, shift, width);
                field[..4 * width].chunks(self.parts[array].0).for_each(|part| put(array, part));
                shift += width;
            }
        }
        if self.multipliers != Multipliers::None {
            put(2, &multiplier_bytes(format, block));
        }
        if (unit * QUANT_BLOCK).is_multiple_of(format.span) {
            put(3, block.scale);
            if format.has_minimum {
                put(3, block.minimum);
            }
        }
    }
}

/// `width` bits of each code, from bit `shift`, in the first `width` words.
fn field(codes: &[u8; QUANT_BLOCK], shift: usize, width: usize) -> [u8; WIDE] {
    let (mut words, mask) = ([0_u32; 4], 0x0101_0101 * ((1 << width) - 1));
    for (j, four) in codes.as_chunks().0.iter().enumerate() {
        words[j % width] |= (u32::from_le_bytes(*four) >> shift & mask) << (j / width * width);
    }
    let mut bytes = [0; WIDE];
    bytes.copy_from_slice(words.map(u32::to_le_bytes).as_flattened());
    bytes
}
