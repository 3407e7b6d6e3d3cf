//! Weights, read in place from a model's files, which are little-endian.

mod blocks;
mod codebooks;
mod dtype;
mod encode;
mod field;
mod format;
mod scaled;
mod source;
mod storage;

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

pub use self::blocks::Block;
pub use self::codebooks::Codebook;
pub use self::dtype::{DType, QUANT_BLOCK};
pub use self::encode::Encoding;
pub use self::encode::{farthest, finite_half, in_steps};
pub use self::field::{Field, Number, Order};
pub use self::format::{Element, Format, NONLINEAR_LEVELS};
use self::scaled::Scaled;
pub use self::scaled::{ColumnOrder, Offset, Parts, WholeScale};
use self::source::{Source, View};
use self::storage::Region;
pub use self::storage::{TensorBytes, checksum};
use crate::Error;

/// A matrix of weights, with one row for each output. A vector is one row.
///
/// Making one, or a view of one, reads none of its bytes.
#[derive(Clone)]
pub struct Tensor {
    name: Arc<str>,
    view: View,
}

/// Equal for tensors that are the same rows of one original, for as long as either lives.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Identity([usize; 5]);

impl Tensor {
    /// Describes the tensor that starts at `offset`, and checks that `storage` holds all of it.
    pub fn new(
        name: &str,
        dtype: DType,
        shape: [usize; 2],
        storage: Arc<dyn TensorBytes>,
        offset: usize,
    ) -> Result<Self, Error> {
        Self::with_whole_scale(name, dtype, shape, storage, offset, None)
    }

    /// As [`Self::new`], with the scale that a GGUF file has beside an NVFP4 matrix.
    pub fn with_whole_scale(
        name: &str,
        dtype: DType,
        shape @ [rows, columns]: [usize; 2],
        storage: Arc<dyn TensorBytes>,
        offset: usize,
        whole_scale: Option<WholeScale>,
    ) -> Result<Self, Error> {
        let fault = |problem| Error::shape(name, problem);
        if !DType::GGUF.contains(&dtype) {
            return Err(fault(format!("{dtype} codes need their scales")));
        }
        if whole_scale.is_some() && dtype != DType::NVFP4 {
            return Err(fault(format!("{dtype} takes no scale for the whole tensor")));
        }
        let size = dtype.row_bytes(columns).and_then(|row| row.checked_mul(rows));
        let Some(size) = size.filter(|&size| size > 0) else {
            return Err(fault(format!("{rows} x {columns} is no shape for {dtype}")));
        };
        let region = Region::new(storage, offset, size).map_err(fault)?;
        let source = Source::Rows { dtype, row_bytes: size / rows, region, whole_scale };
        Ok(Self { name: name.into(), view: View::new(source, shape) })
    }

    /// A tensor that is computed from others, in `columns` columns.
    pub fn from_f32(name: &str, columns: usize, values: &[f32]) -> Result<Self, Error> {
        let bytes: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        Self::new(name, DType::F32, [values.len() / columns.max(1), columns], Arc::new(bytes), 0)
    }

    /// A matrix whose scales are apart from its codes. If their groups do not fall on blocks of 32
    /// columns, its rows are F32.
    pub fn from_parts(
        name: &str,
        dtype: DType,
        shape: [usize; 2],
        parts: Parts,
    ) -> Result<Self, Error> {
        let is_apart =
            !DType::GGUF.contains(&dtype) || [DType::MXFP4, DType::NVFP4].contains(&dtype);
        if !is_apart {
            return Err(Error::shape(name, format!("{dtype} holds its own scales")));
        }
        let scaled = Scaled::new(dtype, shape, parts).map_err(|it| Error::shape(name, it))?;
        Ok(Self { name: name.into(), view: View::new(Source::Scaled(Box::new(scaled)), shape) })
    }

    /// As [`Self::new`], for MLX's codes. `factors` are their scales and biases, one of each for
    /// every group of columns.
    pub fn with_factors(
        name: &str,
        dtype: DType,
        shape @ [rows, columns]: [usize; 2],
        storage: Arc<dyn TensorBytes>,
        offset: usize,
        factors: [Self; 2],
    ) -> Result<Self, Error> {
        let [scales, biases] = factors.each_ref().map(|it| (it.dtype(), it.rows(), it.columns()));
        let (scale_type, _, groups) = scales;
        let fits = matches!(dtype, DType::Mlx4 | DType::Mlx8)
            && Format::of(scale_type).is_none()
            && [scales, biases] == [(scale_type, rows, groups); 2]
            && [32, 64, 128].iter().any(|span| span * groups == columns);
        if !fits {
            let problem = format!(
                "{rows} x {columns} in {dtype} cannot have the factors {factors:?}; \
                 they must be floats of one type, for groups of 32, 64 or 128"
            );
            return Err(Error::shape(name, problem));
        }
        let field = |number, shape, storage, offset| {
            Field::new(number, Order::Rows, shape, storage, offset)
                .map_err(|problem| Error::shape(name, problem))
        };
        let number = if dtype == DType::Mlx4 { Number::U4 } else { Number::U8 };
        let codes = field(number, shape, storage, offset)?;
        let [scales, minima] = factors.map(|floats| {
            let (storage, offset) = floats.view.storage();
            let field = field(Number::Float(scale_type), [rows, groups], storage, offset);
            field.map(|field| field.repeated([1, columns / groups]))
        });
        let offsets = Some((Offset::Minimum, minima?));
        Self::from_parts(name, dtype, shape, Parts { offsets, ..Parts::new(codes, scales?) })
    }

    fn viewed(&self, view: View) -> Self {
        Self { name: self.name.clone(), view }
    }

    /// Some of the rows, as a tensor on the same bytes. Files store some matrices stacked.
    #[must_use]
    pub fn slice(&self, rows: Range<usize>) -> Self {
        assert!(rows.start < rows.end && rows.end <= self.rows());
        self.viewed(self.view.stepped(rows.start, 1, rows.len()))
    }

    /// The even rows, or the odd ones from 1. Files store some pairs of matrices interleaved.
    pub fn every_other_row(&self, first: usize) -> Result<Self, Error> {
        if first >= self.rows() {
            return Err(Error::shape(&self.name, format!("has no row {first}")));
        }
        Ok(self.viewed(self.view.stepped(first, 2, (self.rows() - first).div_ceil(2))))
    }

    /// These rows, in this order.
    #[must_use]
    pub fn select_rows(&self, rows: &[usize]) -> Self {
        assert!(!rows.is_empty());
        self.viewed(self.view.selected(rows))
    }

    /// With its rows for columns. Quantized rows become F32, unless their scales fall on the new
    /// blocks too, or they are transposed back.
    pub fn transposed(&self) -> Result<Self, Error> {
        Ok(self.viewed(self.view.transposed()))
    }

    /// Its values in a float type, for a back end that has no kernel for it as it is.
    #[must_use]
    pub fn decoded(&self, dtype: DType) -> Self {
        assert!(matches!(dtype, DType::F32 | DType::F16 | DType::BF16));
        let source = Source::Decoded { of: self.view.clone(), dtype };
        self.viewed(View::new(source, [self.rows(), self.columns()]))
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The type of its rows.
    pub fn dtype(&self) -> DType {
        self.view.dtype()
    }

    /// The type in its file, which a view may decode.
    pub fn stored_dtype(&self) -> DType {
        self.view.stored().1
    }

    pub fn rows(&self) -> usize {
        self.view.rows
    }

    pub fn columns(&self) -> usize {
        self.view.columns
    }

    pub fn identity(&self) -> Identity {
        Identity(self.view.identity())
    }

    /// Every [`Self::row`] in turn.
    pub fn bytes(&self) -> Cow<'_, [u8]> {
        self.view.bytes()
    }

    /// A row's bytes, less any scales that are stored apart.
    pub fn row(&self, row: usize) -> Cow<'_, [u8]> {
        self.view.row(row)
    }

    /// The bytes that it takes in its file.
    pub fn size(&self) -> usize {
        self.view.size()
    }

    /// `None` for floats.
    pub fn format(&self) -> Option<Format> {
        self.view.format()
    }

    /// A quantized row, 32 values at a time, in the order that [`Self::check`] gives.
    #[inline]
    pub fn blocks(&self, row: usize) -> impl Iterator<Item = Block> {
        self.view.blocks(row)
    }

    /// Whether its blocks may hold the columns out of order.
    pub fn is_reordered(&self) -> bool {
        matches!(&*self.view.source, Source::Scaled(it) if it.is_reordered() && it.format.is_some())
    }

    /// Reads and judges the scales and groups that are stored apart, as a back end must when it
    /// loads the tensor. Gives the column of each value of [`Self::blocks`].
    pub fn check(&self) -> Result<ColumnOrder, Error> {
        let order = match self.view.stored().0 {
            Source::Scaled(scaled) => scaled.checked_order().clone(),
            Source::Rows { whole_scale, .. } => {
                WholeScale::check(whole_scale.as_ref()).map(|()| None)
            }
            _ => Ok(None),
        };
        let order = order.map_err(|problem| Error::shape(&self.name, problem))?;
        Ok(order.filter(|_| self.is_reordered()))
    }

    pub fn decode_row(&self, row: usize, out: &mut [f32]) {
        self.view.decode_row(row, out);
    }

    pub fn to_f32(&self) -> Vec<f32> {
        let mut values = vec![0.0; self.rows() * self.columns()];
        let rows = values.chunks_exact_mut(self.columns()).enumerate();
        rows.for_each(|(row, out)| self.decode_row(row, out));
        values
    }

    /// The same tensor in memory of its own, which no change to a file can reach.
    #[must_use]
    pub fn copied(&self) -> Self {
        let copy = self.viewed(self.view.copied());
        self.release();
        copy
    }

    /// The [`checksum`] of all that [`Self::decode_row`] reads.
    pub fn row_checksum(&self, row: usize) -> u64 {
        self.view.row_checksum(row)
    }

    /// Passes on the hint of [`TensorBytes::release`].
    pub fn release(&self) {
        self.view.release();
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({} x {}, {})", self.name, self.rows(), self.columns(), self.dtype())
    }
}
