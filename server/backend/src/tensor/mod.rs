//! Weights as a model file stores them: row after row, little-endian.

mod blocks;
mod dtype;
mod encode;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

pub use self::blocks::Block;
pub use self::dtype::{DType, Format, NONLINEAR_LEVELS, QUANT_BLOCK};
pub use self::encode::Encoding;
pub use self::encode::{farthest, finite_half, in_steps};
use crate::Error;

/// The storage behind tensors, usually a mapped file.
pub trait TensorBytes: Send + Sync {
    fn bytes(&self) -> &[u8];

    /// A hint that the back end has copied `range`, so its pages need not stay in memory. The bytes
    /// must remain readable.
    fn release(&self, _range: Range<usize>) {}
}

impl TensorBytes for Vec<u8> {
    fn bytes(&self) -> &[u8] {
        self
    }
}

/// Tells whether bytes have changed, at the speed of reading them. It stops no forger.
pub fn checksum(bytes: &[u8]) -> u64 {
    twox_hash::XxHash3_64::oneshot(bytes)
}

/// A matrix of weights, with one row for each output. A vector is one row.
#[derive(Clone)]
pub struct Tensor {
    name: Arc<str>,
    dtype: DType,
    rows: usize,
    columns: usize,
    storage: Arc<dyn TensorBytes>,
    range: Range<usize>,
    /// The scales and the minima of MLX's codes.
    factors: Option<Arc<[Self; 2]>>,
}

impl Tensor {
    /// Describes the tensor that starts at `offset`, and checks that `storage` holds all of it.
    pub fn new(
        name: &str,
        dtype: DType,
        [rows, columns]: [usize; 2],
        storage: Arc<dyn TensorBytes>,
        offset: usize,
    ) -> Result<Self, Error> {
        if matches!(dtype, DType::Mlx4 | DType::Mlx8) {
            return Err(Error::shape(name, format!("{dtype} codes need their scales and biases")));
        }
        Self::within(name, dtype, [rows, columns], storage, offset)
    }

    /// A tensor that is computed from others, in `columns` columns.
    pub fn from_f32(name: &str, columns: usize, values: &[f32]) -> Result<Self, Error> {
        let bytes: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        Self::new(name, DType::F32, [values.len() / columns.max(1), columns], Arc::new(bytes), 0)
    }

    /// The even rows, or the odd ones from 1. Files store some pairs of matrices interleaved.
    pub fn every_other_row(&self, first: usize) -> Result<Self, Error> {
        let all = self.to_f32();
        let rows = all.chunks(self.columns).skip(first).step_by(2);
        Self::from_f32(&self.name, self.columns, &rows.flatten().copied().collect::<Vec<_>>())
    }

    /// With its rows for columns.
    pub fn transposed(&self) -> Result<Self, Error> {
        let all = self.to_f32();
        let columns = (0..self.columns).flat_map(|at| all[at..].iter().step_by(self.columns));
        Self::from_f32(&self.name, self.rows, &columns.copied().collect::<Vec<_>>())
    }

    /// As [`Self::new`], for MLX's codes. `factors` are their scales and biases, one of each for every group
    /// of columns.
    pub fn with_factors(
        name: &str,
        dtype: DType,
        [rows, columns]: [usize; 2],
        storage: Arc<dyn TensorBytes>,
        offset: usize,
        factors: [Self; 2],
    ) -> Result<Self, Error> {
        let [scales, biases] = factors.each_ref().map(|it| (it.dtype, it.rows, it.columns));
        let (scale_type, _, groups) = scales;
        let fits = matches!(dtype, DType::Mlx4 | DType::Mlx8)
            && scale_type.format().is_none()
            && [scales, biases] == [(scale_type, rows, groups); 2]
            && [32, 64, 128].iter().any(|span| span * groups == columns);
        if !fits {
            let problem = format!(
                "{rows} x {columns} in {dtype} cannot have the factors {factors:?}; \
                 they must be floats of one type, for groups of 32, 64 or 128"
            );
            return Err(Error::shape(name, problem));
        }
        let codes = Self::within(name, dtype, [rows, columns], storage, offset)?;
        Ok(Self { factors: Some(Arc::new(factors)), ..codes })
    }

    fn within(
        name: &str,
        dtype: DType,
        [rows, columns]: [usize; 2],
        storage: Arc<dyn TensorBytes>,
        offset: usize,
    ) -> Result<Self, Error> {
        let size = dtype.row_bytes(columns).and_then(|row| row.checked_mul(rows));
        let Some(size) = size.filter(|&size| size > 0) else {
            return Err(Error::shape(name, format!("{rows} x {columns} is no shape for {dtype}")));
        };
        let stored = storage.bytes().len();
        let Some(end) = offset.checked_add(size).filter(|&end| end <= stored) else {
            let problem = format!("needs {size} bytes from {offset}, but only {stored} exist");
            return Err(Error::shape(name, problem));
        };
        let (name, range) = (name.into(), offset..end);
        Ok(Self { name, dtype, rows, columns, storage, range, factors: None })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn columns(&self) -> usize {
        self.columns
    }

    pub fn bytes(&self) -> &[u8] {
        &self.storage.bytes()[self.range.clone()]
    }

    pub fn row(&self, row: usize) -> &[u8] {
        let size = self.range.len() / self.rows;
        &self.bytes()[row * size..][..size]
    }

    /// Some of the rows, as a tensor on the same bytes. Files store some matrices stacked.
    #[must_use]
    pub fn slice(&self, rows: Range<usize>) -> Self {
        assert!(rows.start < rows.end && rows.end <= self.rows);
        let offset = |row| self.range.start + row * (self.range.len() / self.rows);
        let slice_both = |both: &[Self; 2]| both.each_ref().map(|it| it.slice(rows.clone()));
        let factors = self.factors.as_deref().map(slice_both).map(Arc::new);
        let range = offset(rows.start)..offset(rows.end);
        Self { rows: rows.len(), range, factors, ..self.clone() }
    }

    /// The bytes that it takes in its file.
    pub fn size(&self) -> usize {
        self.range.len() + self.factors().map(Self::size).sum::<usize>()
    }

    /// `None` for floats.
    pub fn format(&self) -> Option<Format> {
        let format = self.dtype.format()?;
        Some(self.factors().next().map_or(format, |scales| Format {
            span: self.columns / scales.columns,
            scale_type: scales.dtype,
            ..format
        }))
    }

    /// A quantized row, 32 values at a time.
    #[inline]
    pub fn blocks(&self, row: usize) -> impl Iterator<Item = Block<'_>> {
        let (dtype, bytes, count) = (self.dtype, self.row(row), self.columns / QUANT_BLOCK);
        let factors = self.factors.as_deref().map(|[scales, minima]| {
            (scales.row(row), minima.row(row), scales.dtype.block().1, count / scales.columns)
        });
        (0..count).map(move |index| {
            let mut block = Block::read(dtype, bytes, index);
            if let Some((scales, minima, size, blocks_in_group)) = factors {
                let start = index / blocks_in_group * size;
                (block.scale, block.minimum) = (&scales[start..][..size], &minima[start..][..size]);
            }
            block
        })
    }

    pub fn decode_row(&self, row: usize, out: &mut [f32]) {
        let Some(format) = self.format() else {
            let floats = self.row(row).chunks_exact(self.dtype.block().1);
            return floats.zip(out).for_each(|(bytes, out)| *out = self.dtype.float(bytes));
        };
        for (block, out) in self.blocks(row).zip(out.chunks_exact_mut(QUANT_BLOCK)) {
            block.decode(&format, out);
        }
    }

    pub fn to_f32(&self) -> Vec<f32> {
        let mut values = vec![0.0; self.rows * self.columns];
        let rows = values.chunks_exact_mut(self.columns).enumerate();
        rows.for_each(|(row, out)| self.decode_row(row, out));
        values
    }

    /// The same tensor in memory of its own, which no change to a file can reach.
    #[must_use]
    pub fn copied(&self) -> Self {
        let factors =
            self.factors.as_deref().map(|both| Arc::new(both.each_ref().map(Self::copied)));
        let storage = Arc::new(self.bytes().to_vec());
        self.release();
        Self { storage, range: 0..self.range.len(), factors, ..self.clone() }
    }

    /// The [`checksum`] of all that [`Self::decode_row`] reads.
    pub fn row_checksum(&self, row: usize) -> u64 {
        let add = |sum: u64, factor: &Self| sum.rotate_left(1) ^ checksum(factor.row(row));
        self.factors().fold(checksum(self.row(row)), add)
    }

    /// Passes on the hint of [`TensorBytes::release`].
    pub fn release(&self) {
        self.storage.release(self.range.clone());
        self.factors().for_each(Self::release);
    }

    fn factors(&self) -> impl Iterator<Item = &Self> {
        self.factors.as_deref().into_iter().flatten()
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({} x {}, {})", self.name, self.rows, self.columns, self.dtype)
    }
}
