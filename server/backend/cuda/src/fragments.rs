//! From a tensor to the order in which tensor cores take it. `kernels/fragments.cu` has the layout.

use penstock_backend::tensor::{Block, Format, NONLINEAR_LEVELS, QUANT_BLOCK};
use penstock_backend::{DType, Tensor};

use crate::packing::{float_kind, kernel_format, multiplier_bytes, multipliers_of};
use crate::parameters::{CHUNK, Kind, MMA_ROWS, Multipliers, WARP};

/// The columns that one `mma` takes.
const STEP: usize = 16;
/// Four bytes for each row of a panel.
const MULTIPLIER_BYTES: usize = 4 * MMA_ROWS;

/// A type of weights, as far as a kernel must know it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    F16,
    BF16,
    Quantized(Format),
}

/// The tensors whose rows make some panels.
#[derive(Clone)]
pub enum Rows {
    Plain(Tensor),
    /// A panel has a row of the gate and the same row of the up matrix in turn, so that one thread
    /// ends with both sums.
    GateAndUp([Tensor; 2]),
}

impl Rows {
    pub fn tensors(&self) -> &[Tensor] {
        match self {
            Self::Plain(tensor) => std::slice::from_ref(tensor),
            Self::GateAndUp(both) => both,
        }
    }

    /// The rows that a panel has of each tensor.
    pub fn per_panel(&self) -> usize {
        MMA_ROWS / self.tensors().len()
    }

    pub fn panels(&self) -> usize {
        self.tensors()[0].rows().div_ceil(self.per_panel())
    }
}

impl Encoding {
    /// `None` for F32, which tensor cores would round.
    pub fn of(tensor: &Tensor) -> Option<Self> {
        match tensor.dtype() {
            // Tensor cores take the columns in order, and GPTQ itself decodes to F16.
            _ if tensor.is_reordered() => Some(Self::F16),
            DType::F16 => Some(Self::F16),
            DType::BF16 => Some(Self::BF16),
            _ => kernel_format(tensor).map(Self::Quantized),
        }
    }

    /// The float type of both operands.
    pub fn operand(self) -> Kind {
        if self == Self::F16 { Kind::F16 } else { Kind::BF16 }
    }

    pub fn bits(self) -> usize {
        if let Self::Quantized(format) = self { format.bits } else { 16 }
    }

    pub fn constants(self) -> Vec<(&'static str, i32)> {
        let format = if let Self::Quantized(format) = self { Some(format) } else { None };
        let of = |read: fn(Format) -> i32| format.map_or(0, read);
        let levels = format.map_or(NONLINEAR_LEVELS, |it| it.levels);
        let levels = levels.as_chunks().0;
        let levels = ["LEVELS_A", "LEVELS_B", "LEVELS_C", "LEVELS_D"].into_iter().zip(levels);
        let constants = [
            ("BITS", self.bits() as i32),
            ("OPERAND", self.operand() as i32),
            ("BIAS", of(|it| it.bias)),
            ("IS_NONLINEAR", of(|it| it.nonlinear.into())),
            ("ELEMENT", of(|it| it.element as i32)),
            ("HAS_ZERO_POINT", of(|it| it.has_zero_point.into())),
            ("MULTIPLIERS", of(|it| multipliers_of(&it) as i32)),
            ("HAS_MINIMUM", of(|it| it.has_minimum.into())),
            ("FACTOR", of(|it| float_kind(it.scale_type) as i32)),
            ("SPAN_COLUMNS", format.map_or(CHUNK, |it| it.span) as i32),
        ];
        constants
            .into_iter()
            .chain(levels.map(|(name, &it)| (name, i32::from_le_bytes(it))))
            .collect()
    }

    /// The codes and multipliers of one chunk of one panel.
    fn record_bytes(self) -> usize {
        let has_multipliers = matches!(self, Self::Quantized(it) if it.multipliers > 0);
        MMA_ROWS * CHUNK * self.bits() / 8 + usize::from(has_multipliers) * MULTIPLIER_BYTES
    }

    /// The factors that so many chunks of one panel need.
    fn factor_bytes(self, chunks: usize) -> usize {
        let Self::Quantized(format) = self else { return 0 };
        (chunks * CHUNK).div_ceil(format.span) * MMA_ROWS * row_factor_bytes(&format)
    }

    /// What one chunk of one panel takes in shared memory.
    pub fn staged_bytes(self) -> usize {
        (self.record_bytes() + self.factor_bytes(1)).next_multiple_of(128)
    }

    /// The sizes of a panel's records and of its factors.
    pub fn panel_bytes(self, columns: usize) -> [usize; 2] {
        let chunks = columns.div_ceil(CHUNK);
        [chunks * self.record_bytes(), self.factor_bytes(chunks)]
    }

    /// The records and the factors of whole panels.
    pub fn pack(self, rows: &Rows) -> [Vec<u8>; 2] {
        let sizes = self.panel_bytes(rows.tensors()[0].columns());
        let [mut records, mut factors] = sizes.map(|bytes| vec![0; bytes * rows.panels()]);
        for (which, tensor) in rows.tensors().iter().enumerate() {
            let decoded = tensor.is_reordered().then(|| tensor.decoded(DType::F16));
            let tensor = decoded.as_ref().unwrap_or(tensor);
            for row in 0..tensor.rows() {
                let (panel, line) =
                    (row / rows.per_panel(), row % rows.per_panel() * rows.tensors().len() + which);
                let mut packer = RowPacker {
                    records: records[panel * sizes[0]..].as_chunks_mut().0,
                    factors: &mut factors[panel * sizes[1]..],
                    record_words: self.record_bytes() / 4,
                    group: line / 2,
                    half: line % 2,
                };
                match self {
                    Self::Quantized(format) => tensor
                        .blocks(row)
                        .enumerate()
                        .for_each(|(unit, block)| packer.put_block(&format, unit, &block)),
                    _ => packer.put_floats(&tensor.row(row)),
                }
            }
        }
        [records, factors]
    }
}

fn row_factor_bytes(format: &Format) -> usize {
    (1 + usize::from(format.has_minimum)) * format.scale_type.block().1
}

/// Writes row `2 * group + half` of a panel.
struct RowPacker<'a> {
    records: &'a mut [[u8; 4]],
    factors: &'a mut [u8],
    record_words: usize,
    group: usize,
    half: usize,
}

impl RowPacker<'_> {
    /// For an even column: its record's first word, its step there, and the lane and the register
    /// that hold it and the next column.
    fn place(&self, column: usize) -> [usize; 4] {
        let (lane, register) = (4 * self.group + column % 8 / 2, column % STEP / 8 * 2 + self.half);
        [column / CHUNK * self.record_words, column % CHUNK / STEP, lane, register]
    }

    fn add(&mut self, word: usize, bits: u32) {
        self.records[word] = (u32::from_le_bytes(self.records[word]) | bits).to_le_bytes();
    }

    fn put_floats(&mut self, row: &[u8]) {
        let (pairs, odd) = row.as_chunks();
        let last = odd.first_chunk().map(|&[low, high]| [low, high, 0, 0]);
        for (index, pair) in pairs.iter().copied().chain(last).enumerate() {
            let [record, step, lane, register] = self.place(2 * index);
            self.records[record + 4 * (step * WARP + lane) + register] = pair;
        }
    }

    fn put_block(&mut self, format: &Format, unit: usize, block: &Block) {
        for (index, &pair) in block.codes.as_chunks().0.iter().enumerate() {
            self.put_codes(format.bits, unit * QUANT_BLOCK + 2 * index, pair.map(u32::from));
        }
        let row = 2 * self.group + self.half;
        if multipliers_of(format) != Multipliers::None {
            let word = (unit / 2 + 1) * self.record_words - MULTIPLIER_BYTES / 4 + row;
            let pair = u16::from_le_bytes(multiplier_bytes(format, block));
            self.add(word, u32::from(pair) << (unit % 2 * 16));
        }
        let at = (unit * QUANT_BLOCK / format.span * MMA_ROWS + row) * row_factor_bytes(format);
        let factors =
            self.factors[at..][..row_factor_bytes(format)].chunks_mut(format.scale_bytes());
        for (to, float) in factors.zip([block.scale, block.minimum]) {
            to.copy_from_slice(&float[..to.len()]);
        }
    }

    fn put_codes(&mut self, bits: usize, column: usize, [first, second]: [u32; 2]) {
        let [mut plane, step, lane, register] = self.place(column);
        if bits == 8 {
            let word = plane + 4 * (step / 2 * WARP + lane) + step % 2 * 2;
            self.add(word, first << (8 * register));
            return self.add(word + 1, second << (8 * register));
        }
        let mut pair = first | second << 16;
        for width in [4, 2, 1].into_iter().filter(|width| bits & width != 0) {
            let (bit, mask) = ((4 * step + register) * width, 0x1_0001 * ((1 << width) - 1));
            self.add(plane + lane * width + bit / 16, (pair & mask) << (bit % 16));
            (plane, pair) = (plane + WARP * width, pair >> width);
        }
    }
}
