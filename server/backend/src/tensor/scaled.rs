//! Codes whose scales are arrays of their own, as safetensors checkpoints have them.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::blocks::Block;
use super::dtype::{DType, QUANT_BLOCK};
use super::field::{Field, Number};
use super::format::{Element, Format, is_e4m3_nan};
use super::storage::checksum;

const WIDEST_SPAN: usize = 256;
const HALF_BLOCK: usize = QUANT_BLOCK / 2;

/// The arrays of a matrix: `value = (code - zero point) * scale * whole scale + minimum`.
#[derive(Clone)]
pub struct Parts {
    pub codes: Field,
    pub scales: Field,
    /// One for each scale.
    pub offsets: Option<(Offset, Field)>,
    pub whole_scale: Option<WholeScale>,
    /// The group of each column, where it is written out.
    pub groups: Option<Field>,
    /// Whether those may be out of order, which GPTQ calls act-order.
    pub is_reordered: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Offset {
    Minimum,
    /// Unsigned ones count as the codes do, and signed ones from the middle of the codes.
    ZeroPoint,
    /// GPTQ's first version takes one from each zero point, by one subtraction for each 32 bits.
    LoweredZeroPoint,
}

/// NVFP4's one number for a whole matrix.
#[derive(Clone)]
pub struct WholeScale {
    pub number: Field,
    pub divides: bool,
}

impl WholeScale {
    pub(super) fn of(scale: Option<&Self>) -> f32 {
        let Some(Self { number, divides }) = scale else { return 1.0 };
        let number = number.all().next().unwrap_or(f32::NAN);
        if *divides { 1.0 / number } else { number }
    }

    pub(super) fn check(scale: Option<&Self>) -> Result<(), String> {
        let fault = || "its global scale is not finite; the file is damaged".into();
        Self::of(scale).is_finite().then_some(()).ok_or_else(fault)
    }

    pub(super) fn copied(&self) -> Self {
        Self { number: self.number.copied(), ..*self }
    }
}

impl Parts {
    pub fn new(codes: Field, scales: Field) -> Self {
        Self { codes, scales, offsets: None, whole_scale: None, groups: None, is_reordered: false }
    }

    fn map(&self, change: impl Fn(&Field) -> Field) -> Self {
        let whole = |it: &WholeScale| WholeScale { number: change(&it.number), ..*it };
        Self {
            codes: change(&self.codes),
            scales: change(&self.scales),
            offsets: self.offsets.as_ref().map(|(kind, field)| (*kind, change(field))),
            whole_scale: self.whole_scale.as_ref().map(whole),
            groups: self.groups.as_ref().map(&change),
            is_reordered: self.is_reordered,
        }
    }

    fn fields(&self) -> impl Iterator<Item = &Field> {
        let others = [self.offsets.as_ref().map(|it| &it.1), self.groups.as_ref()];
        let whole = self.whole_scale.as_ref().map(|it| &it.number);
        [&self.codes, &self.scales].into_iter().chain(others.into_iter().flatten()).chain(whole)
    }
}

/// The columns, sorted by their groups. `None` if they are in order.
pub type ColumnOrder = Option<Arc<[u32]>>;

pub(super) struct Scaled {
    pub dtype: DType,
    pub shape: [usize; 2],
    parts: Parts,
    /// How codes are read.
    base: Format,
    /// `None` if the scales do not fall on blocks, so that it can only be decoded.
    pub format: Option<Format>,
    order: OnceLock<Result<ColumnOrder, String>>,
}

impl Scaled {
    pub fn new(dtype: DType, shape: [usize; 2], mut parts: Parts) -> Result<Self, String> {
        let (Parts { codes, scales, offsets, groups, .. }, [rows, columns]) = (&parts, shape);
        let fits_scales = |it: &Field| it.covers(shape) && it.repeats() == scales.repeats();
        let fits = rows > 0
            && columns > 0
            && codes.covers(shape)
            && codes.repeats() == [1, 1]
            && scales.covers(shape)
            && offsets.as_ref().is_none_or(|(kind, it)| {
                let in_words = it.number.bits() <= 8 && it.size().is_multiple_of(4);
                fits_scales(it) && (*kind != Offset::LoweredZeroPoint || in_words)
            })
            && groups.as_ref().is_none_or(|it| it.counts() == [1, columns]);
        let base = Format::of(dtype).filter(|it| fits && it.bits == codes.number.bits());
        let Some(mut base) = base else {
            return Err(format!("its codes and scales do not make {rows} x {columns} in {dtype}"));
        };
        if let Some((kind, _)) = offsets {
            (base.bias, base.has_minimum) = (0, true);
            base.has_zero_point = *kind != Offset::Minimum;
        }
        parts.is_reordered &= parts.groups.is_some() && parts.scales.repeats()[1] < columns;
        let format = blocked(dtype, base, &parts, columns);
        Ok(Self { dtype, shape, parts, base, format, order: OnceLock::new() })
    }

    fn with(&self, shape: [usize; 2], change: impl Fn(&Field) -> Field) -> Self {
        Self::new(self.dtype, shape, self.parts.map(change)).expect("every part changed alike")
    }

    pub fn transposed(&self) -> Option<Self> {
        let ([rows, columns], flip) = (self.shape, |it: &Field| it.clone().transposed());
        self.parts.groups.is_none().then(|| self.with([columns, rows], flip))
    }

    pub fn copied(&self) -> Self {
        self.with(self.shape, Field::copied)
    }

    pub fn size(&self) -> usize {
        self.parts.fields().map(Field::size).sum()
    }

    pub fn release(&self, rows: &Range<usize>) {
        self.parts.fields().for_each(|field| field.release(rows.clone()));
    }

    pub fn is_reordered(&self) -> bool {
        self.parts.is_reordered
    }

    /// Judges the scales and the groups, once.
    pub fn checked_order(&self) -> &Result<ColumnOrder, String> {
        self.order.get_or_init(|| {
            WholeScale::check(self.parts.whole_scale.as_ref())?;
            if !self.parts.scales.all().all(f32::is_finite) {
                return Err("one of its scales is not finite; the file is damaged".into());
            }
            let groups: Vec<_> = self.parts.groups.iter().flat_map(Field::all).collect();
            let groups: Vec<_> = groups.into_iter().map(|group| group as i64).collect();
            // compressed-tensors writes -1 where it has made no order.
            if groups.iter().all(|&group| group == -1) {
                return Ok(None);
            }
            let mut order: Vec<u32> = (0..groups.len() as u32).collect();
            order.sort_by_key(|&column| groups[column as usize]);
            let size = self.parts.scales.repeats()[1];
            let sorted = order.iter().map(|&column| groups[column as usize]);
            if !sorted.eq((0..order.len()).map(|at| (at / size) as i64)) {
                return Err(format!("its g_idx does not give each group {size} columns"));
            }
            if !order.is_sorted() && !self.is_reordered() {
                return Err("its g_idx is out of order, but desc_act is not set".into());
            }
            Ok((!order.is_sorted()).then(|| order.into()))
        })
    }

    fn order(&self) -> Option<&[u32]> {
        self.is_reordered().then(|| self.checked_order().as_ref().ok()?.as_deref())?
    }

    /// The bytes of a row's codes, in the order of the columns.
    pub fn packed_row(&self, row: usize) -> Vec<u8> {
        let (codes, columns) = (&self.parts.codes, self.shape[1]);
        let (run, bits) = (codes.run(row, columns), self.base.bits);
        let join = |pair: &[u8]| pair.iter().rev().fold(0, |byte: u8, code| byte << 4 | code);
        let unpacked = || codes.codes(row, columns).chunks(8 / bits).map(join).collect();
        run.map_or_else(unpacked, <[u8]>::to_vec)
    }

    pub fn row_checksum(&self, row: usize) -> u64 {
        let (scales, offsets) = self.factors(row);
        let whole = WholeScale::of(self.parts.whole_scale.as_ref());
        let floats = scales.into_iter().chain(offsets).chain([whole]);
        let bytes: Vec<_> = floats.flat_map(f32::to_le_bytes).collect();
        checksum(&self.packed_row(row)).rotate_left(1) ^ checksum(&bytes)
    }

    /// For each group of a row: its scale, and any minimum or minus its zero point.
    fn factors(&self, row: usize) -> (Vec<f32>, Vec<f32>) {
        let Parts { scales, offsets, .. } = &self.parts;
        let (count, bits) = (self.shape[1].div_ceil(scales.repeats()[1]), self.base.bits);
        let offsets = match offsets {
            None => Vec::new(),
            Some((Offset::Minimum, minima)) => minima.floats(row, count).collect(),
            Some((Offset::ZeroPoint, zeros)) => {
                let middle = if zeros.number == Number::I8 { 1 << (bits - 1) } else { 0 };
                zeros.floats(row, count).map(|zero| -zero - middle as f32).collect()
            }
            Some((Offset::LoweredZeroPoint, zeros)) => {
                let (words, bits) = (zeros.bytes().as_chunks().0, zeros.number.bits());
                let mask = (1 << bits) - 1;
                let zero = |at: usize| {
                    let word = u32::from_le_bytes(words[at * bits / 32]);
                    -((word.wrapping_add(u32::MAX / mask) >> (at * bits % 32) & mask) as f32)
                };
                zeros.places(row, count).map(zero).collect()
            }
        };
        (scales.floats(row, count).collect(), offsets)
    }

    /// A row, with its columns sorted by their groups.
    pub fn row(&self, row: usize) -> ScaledRow {
        let Parts { codes, scales: stored, whole_scale, .. } = &self.parts;
        let mut codes = codes.codes(row, self.shape[1]);
        if let Some(order) = self.order() {
            codes = order.iter().map(|&column| codes[column as usize]).collect();
        }
        codes.resize(codes.len().next_multiple_of(QUANT_BLOCK), 0);
        let (mut scales, offsets) = self.factors(row);
        // Kernels read FP8's NaN as a number, so the scales carry it.
        let add = |found, &code| found | is_e4m3_nan(code);
        if self.base.element == Element::E4M3 && codes.iter().fold(false, add) {
            scales.fill(f32::NAN);
        }
        let is_fp4 = self.base.element == Element::E2M1 && stored.number.bits() == 8;
        ScaledRow {
            format: self.format.unwrap_or(self.base),
            group: stored.repeats()[1],
            whole: WholeScale::of(whole_scale.as_ref()),
            scale_bytes: if is_fp4 { stored.codes(row, scales.len()) } else { Vec::new() },
            codes,
            scales,
            offsets,
        }
    }

    pub fn decode_row(&self, row: usize, out: &mut [f32]) {
        let ScaledRow { format, group, whole, codes, scales, offsets, .. } = self.row(row);
        let order = self.order();
        for (index, codes) in codes[..self.shape[1]].chunks(group).enumerate() {
            let scale = whole * format.unit() * scales[index];
            let offset = offsets.get(index).copied().unwrap_or(0.0);
            for (at, &code) in (index * group..).zip(codes) {
                let column = order.map_or(at, |order| order[at] as usize);
                out[column] = Block::value(&format, code, scale, offset);
            }
        }
    }
}

/// The format of blocks that hold the matrix exactly.
fn blocked(dtype: DType, base: Format, parts: &Parts, columns: usize) -> Option<Format> {
    let (number, group) = (parts.scales.number, parts.scales.repeats()[1]);
    let has_blocks = columns.is_multiple_of(QUANT_BLOCK) || !base.has_whole_levels();
    let is_plain = parts.whole_scale.is_none();
    let scale_type = match number {
        Number::Float(DType::E8M0) | Number::E4M3 => DType::BF16,
        Number::Float(dtype) => dtype,
        _ => DType::F32,
    };
    let (fits, span, scale_type) = match dtype {
        DType::NVFP4 => {
            (number == Number::E4M3 && group.is_multiple_of(HALF_BLOCK), base.span, base.scale_type)
        }
        DType::MXFP4 => {
            let fits = number == Number::Float(DType::E8M0) && group == base.span;
            (fits && is_plain, base.span, base.scale_type)
        }
        DType::Int4 | DType::Int8 | DType::FP8 if group >= columns => {
            (is_plain, WIDEST_SPAN, scale_type)
        }
        _ => {
            let span = WIDEST_SPAN.min(1 << group.trailing_zeros());
            (is_plain && span >= QUANT_BLOCK, span, scale_type)
        }
    };
    let takes_offsets = base.element == Element::Integer || parts.offsets.is_none();
    (fits && has_blocks && takes_offsets).then_some(Format { span, scale_type, ..base })
}

pub(super) struct ScaledRow {
    format: Format,
    group: usize,
    whole: f32,
    /// Whole blocks.
    codes: Vec<u8>,
    scales: Vec<f32>,
    /// FP4's scales as they are stored.
    scale_bytes: Vec<u8>,
    offsets: Vec<f32>,
}

impl ScaledRow {
    pub fn block(&self, index: usize) -> Block {
        let (codes, group) = (self.codes.as_chunks().0[index], index * QUANT_BLOCK / self.group);
        let stored = |float| self.format.scale_type.float_bytes(float);
        match (self.format.element, self.format.multipliers) {
            (Element::E2M1, 0) => Block::plain(codes, &self.scale_bytes[group..=group], &[]),
            (Element::E2M1, _) => Block {
                multipliers: [2 * index, 2 * index + 1]
                    .map(|half| self.scale_bytes[half * HALF_BLOCK / self.group].cast_signed()),
                ..Block::plain(codes, &stored(self.whole), &[])
            },
            _ => {
                let minimum = self.offsets.get(group).copied().unwrap_or(0.0);
                Block::plain(codes, &stored(self.scales[group]), &stored(minimum))
            }
        }
    }
}
