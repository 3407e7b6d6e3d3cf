//! From a tensor of any type to the four arrays that `kernels/weights.cu` reads.

use penstock_backend::tensor::{Block, Element, Format, NONLINEAR_LEVELS, QUANT_BLOCK};
use penstock_backend::{DType, Tensor};

use crate::driver::Address;
use crate::parameters::{Kind, Multipliers, PANEL};

/// The columns in a unit of floats.
const FLOAT_UNIT: usize = 8;
const WIDE: usize = 16;
/// The form of multipliers that `weights.cu` adds.
const E4M3_EACH_HALF: u32 = 4;

/// Wide, narrow, multipliers and factors.
pub type Arrays<T> = [T; 4];

#[derive(Clone, Copy)]
pub struct Layout {
    kind: Kind,
    format: Option<Format>,
    multipliers: Multipliers,
    units: usize,
    /// Whether each block gets F32 factors of its own, in place of ones that the kernels cannot read.
    widens_factors: bool,
    /// The bytes of one part of each array, and how many a row has.
    parts: Arrays<(usize, usize)>,
}

pub fn float_kind(dtype: DType) -> Kind {
    match dtype {
        DType::F16 => Kind::F16,
        DType::BF16 => Kind::BF16,
        DType::E8M0 => Kind::Bits8,
        _ => Kind::F32,
    }
}

/// A tensor's format as all kernels have it: with no codebook, and a table's levels around 128.
pub fn kernel_format(tensor: &Tensor) -> Option<Format> {
    let format = Format { codebook: None, ..tensor.format()? };
    if !format.nonlinear {
        return Some(format);
    }
    let levels = format.levels.map(|level| (i32::from(level) + 128 - format.bias) as u8);
    Some(Format { bias: 128, levels, ..format })
}

/// The simple products take as floats what their integers cannot hold.
fn is_decoded(tensor: &Tensor) -> bool {
    tensor.is_reordered() || tensor.format().is_some_and(|it| !it.has_whole_levels())
}

/// Whether the simple products hold it as integers.
pub fn has_codes(tensor: &Tensor) -> bool {
    tensor.format().is_some() && !is_decoded(tensor)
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
        if is_decoded(tensor) {
            return Self::of(&tensor.decoded(DType::F32));
        }
        let Some(mut format) = kernel_format(tensor) else {
            let units = tensor.columns().div_ceil(FLOAT_UNIT);
            let wide = units * FLOAT_UNIT * tensor.dtype().block().1 / WIDE;
            let (kind, parts) =
                (float_kind(tensor.dtype()), [(WIDE, wide), (0, 0), (0, 0), (0, 0)]);
            let (format, multipliers) = (None, Multipliers::None);
            return Self { kind, format, multipliers, units, widens_factors: false, parts };
        };
        let widens_factors = format.element == Element::E2M1
            || format.has_zero_point
            || !tensor.columns().is_multiple_of(format.span);
        if widens_factors {
            (format.span, format.scale_type) = (QUANT_BLOCK, DType::F32);
        }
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
        Self { kind, format: Some(format), multipliers, units, widens_factors, parts }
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
        let form = match self.format {
            Some(Format { element: Element::E2M1, multipliers: 2, .. }) => E4M3_EACH_HALF,
            _ => self.multipliers as u32,
        };
        let levels = self.format.map_or(NONLINEAR_LEVELS, |it| it.levels);
        let words = [&shape[..], &[self.kind as u32, form], &factors, &[0]].concat();
        (arrays.into_iter().flat_map(u64::to_le_bytes))
            .chain(levels.map(|level| level ^ 0x80))
            .chain(words.into_iter().flat_map(u32::to_le_bytes))
            .collect()
    }

    /// The arrays of `tensor`, which may be a slice that starts a panel.
    pub fn pack(&self, tensor: &Tensor) -> Arrays<Vec<u8>> {
        if is_decoded(tensor) {
            return self.pack(&tensor.decoded(DType::F32));
        }
        let widened = tensor.format().filter(|_| self.widens_factors);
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
                        let block = widened.map_or(block, |it| with_f32_factors(block, &it));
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
            put(3, &block.scale[..format.scale_bytes()]);
            if format.has_minimum {
                put(3, &block.minimum[..format.scale_bytes()]);
            }
        }
    }
}

fn with_f32_factors(block: Block, format: &Format) -> Block {
    let unmultiplied = Block::plain(block.codes, &block.scale, &block.minimum);
    let (scale, minimum) = unmultiplied.factors(&Format { multipliers: 0, ..*format }, 0);
    Block { scale: scale.to_le_bytes(), minimum: minimum.to_le_bytes(), ..block }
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
