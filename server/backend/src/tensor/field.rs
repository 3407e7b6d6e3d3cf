//! One array of a quantized matrix, such as its codes or its scales, read where the file has it.

use std::ops::Range;
use std::sync::Arc;

use super::dtype::DType;
use super::format::e4m3;
use super::storage::{Region, TensorBytes};

/// The type of a field's numbers. Two `U4` share a byte, the first in its low half.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Number {
    Float(DType),
    E4M3,
    U4,
    U8,
    I8,
    I32,
}

impl Number {
    pub fn bits(self) -> usize {
        match self {
            Self::Float(dtype) => 8 * dtype.block().1,
            Self::U4 => 4,
            Self::E4M3 | Self::U8 | Self::I8 => 8,
            Self::I32 => 32,
        }
    }
}

/// How a field's numbers follow each other.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Order {
    /// Row after row.
    Rows,
    /// Likewise, but of every eight columns the even ones come first, as in AWQ.
    EvenFirst,
    /// Row after row of 32-bit words, each with several rows of one column, as in GPTQ.
    Words,
}

#[derive(Clone, Copy)]
struct Axis {
    count: usize,
    /// The matrix's rows or columns that share one number.
    repeat: usize,
    /// The logarithm of the neighbours that lie together, and the numbers between such runs.
    run: u32,
    stride: usize,
    is_even_first: bool,
}

impl Axis {
    #[inline]
    fn offset(&self, index: usize) -> usize {
        let within = index & ((1 << self.run) - 1);
        let within = if self.is_even_first { within / 2 + within % 2 * 4 } else { within };
        (index >> self.run) * self.stride + within
    }
}

#[derive(Clone)]
pub struct Field {
    region: Region,
    pub(super) number: Number,
    axes: [Axis; 2],
}

impl Field {
    /// Checks that `storage` holds `rows` x `columns` numbers from `offset`.
    pub fn new(
        number: Number,
        order: Order,
        [rows, columns]: [usize; 2],
        storage: Arc<dyn TensorBytes>,
        offset: usize,
    ) -> Result<Self, String> {
        let per_word = (32 / number.bits()).max(1);
        let is_whole = match order {
            Order::Rows => true,
            Order::EvenFirst => columns.is_multiple_of(8),
            Order::Words => rows.is_multiple_of(per_word),
        };
        let bits = rows.checked_mul(columns).and_then(|count| count.checked_mul(number.bits()));
        let Some(bits) = bits.filter(|&bits| bits > 0 && is_whole) else {
            return Err(format!("{rows} x {columns} is no shape for {number:?}"));
        };
        let along =
            |count, run, stride| Axis { count, repeat: 1, run, stride, is_even_first: false };
        let axes = match order {
            Order::Rows => [along(rows, 0, columns), along(columns, 0, 1)],
            Order::EvenFirst => {
                [along(rows, 0, columns), Axis { is_even_first: true, ..along(columns, 3, 8) }]
            }
            Order::Words => {
                [along(rows, per_word.ilog2(), columns * per_word), along(columns, 0, per_word)]
            }
        };
        Ok(Self { region: Region::new(storage, offset, bits.div_ceil(8))?, number, axes })
    }

    #[must_use]
    pub fn transposed(mut self) -> Self {
        self.axes.reverse();
        self
    }

    /// Each number stands for so many rows and columns of the matrix.
    #[must_use]
    pub fn repeated(mut self, [rows, columns]: [usize; 2]) -> Self {
        (self.axes[0].repeat, self.axes[1].repeat) = (rows.max(1), columns.max(1));
        self
    }

    /// Its rows and columns.
    pub fn counts(&self) -> [usize; 2] {
        self.axes.map(|axis| axis.count)
    }

    pub(super) fn repeats(&self) -> [usize; 2] {
        self.axes.map(|axis| axis.repeat)
    }

    pub(super) fn covers(&self, shape: [usize; 2]) -> bool {
        self.axes.iter().zip(shape).all(|(axis, size)| size.div_ceil(axis.repeat) <= axis.count)
    }

    /// Where the first `count` numbers for one of the matrix's rows are.
    #[inline]
    pub(super) fn places(&self, row: usize, count: usize) -> impl Iterator<Item = usize> + use<> {
        let [down, across] = self.axes;
        let start = down.offset(row / down.repeat);
        (0..count).map(move |column| start + across.offset(column))
    }

    /// The bytes of those numbers, if they lie together.
    pub(super) fn run(&self, row: usize, count: usize) -> Option<&[u8]> {
        let ([down, across], bits) = (self.axes, self.number.bits());
        let start = down.offset(row / down.repeat) * bits;
        let is_run =
            across.run == 0 && across.stride == 1 && (start | (count * bits)).is_multiple_of(8);
        is_run.then(|| &self.bytes()[start / 8..][..count * bits / 8])
    }

    /// Those numbers as bytes. A signed one is raised by 128.
    pub(super) fn codes(&self, row: usize, count: usize) -> Vec<u8> {
        let (bytes, places) = (self.bytes(), self.places(row, count));
        let flip = if self.number == Number::I8 { 0x80 } else { 0 };
        match (self.number, self.run(row, count)) {
            (Number::U4, Some(run)) => run.iter().flat_map(|it| [it & 15, it >> 4]).collect(),
            (Number::U4, None) => places.map(|at| bytes[at / 2] >> (at % 2 * 4) & 15).collect(),
            (_, Some(run)) => run.iter().map(|byte| byte ^ flip).collect(),
            (_, None) => places.map(|at| bytes[at] ^ flip).collect(),
        }
    }

    pub(super) fn floats(&self, row: usize, count: usize) -> impl Iterator<Item = f32> {
        let (bytes, number) = (self.bytes(), self.number);
        self.places(row, count).map(move |at| read(number, bytes, at))
    }

    /// Every number, in the file's order.
    pub(super) fn all(&self) -> impl Iterator<Item = f32> {
        let (bytes, number, [rows, columns]) = (self.bytes(), self.number, self.counts());
        (0..rows * columns).map(move |at| read(number, bytes, at))
    }

    pub(super) fn bytes(&self) -> &[u8] {
        self.region.bytes()
    }

    pub(super) fn size(&self) -> usize {
        self.region.size()
    }

    pub(super) fn copied(&self) -> Self {
        Self { region: Region::owning(self.bytes().to_vec()), ..*self }
    }

    /// Lets go of at least the pages that hold these rows of the matrix.
    pub(super) fn release(&self, rows: Range<usize>) {
        let ([down, across], bits) = (self.axes, self.number.bits());
        let is_by_rows = down.run == 0 && down.stride == across.count && across.stride == 1;
        let (first, end) = (rows.start / down.repeat, rows.end.div_ceil(down.repeat));
        let bytes = |row: usize| (row * down.stride * bits / 8).min(self.size());
        self.region.release(if is_by_rows { bytes(first)..bytes(end) } else { 0..self.size() });
    }
}

#[inline]
fn read(number: Number, bytes: &[u8], at: usize) -> f32 {
    match number {
        Number::Float(dtype) => dtype.float(&bytes[at * dtype.block().1..]),
        Number::E4M3 => e4m3(bytes[at]),
        Number::U4 => (bytes[at / 2] >> (at % 2 * 4) & 15).into(),
        Number::U8 => bytes[at].into(),
        Number::I8 => bytes[at].cast_signed().into(),
        Number::I32 => i32::from_le_bytes(bytes.as_chunks().0[at]) as f32,
    }
}
