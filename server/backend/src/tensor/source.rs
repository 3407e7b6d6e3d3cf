//! Where a tensor's rows come from: the file's own rows, or a view that makes each when it is read.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use super::blocks::Block;
use super::dtype::{DType, QUANT_BLOCK};
use super::format::Format;
use super::scaled::{Scaled, WholeScale};
use super::storage::{Region, TensorBytes, checksum};

/// Some rows of a source.
#[derive(Clone)]
pub(super) struct View {
    pub source: Arc<Source>,
    pub rows: usize,
    pub columns: usize,
    /// Row `i` is number `first + i * step` of `listed`, or else of the source.
    first: usize,
    step: usize,
    listed: Option<Arc<[usize]>>,
}

pub(super) enum Source {
    /// Row after row, each with its own scales.
    Rows {
        dtype: DType,
        row_bytes: usize,
        region: Region,
        whole_scale: Option<WholeScale>,
    },
    Scaled(Box<Scaled>),
    /// Floats keep their type, and the rest become F32. `copy` has the rows of `of` until they are
    /// released, unless the file has them in one piece.
    Transposed {
        of: View,
        copy: Mutex<Option<Arc<[u8]>>>,
    },
    Decoded {
        of: View,
        dtype: DType,
    },
}

impl View {
    pub fn new(source: Source, [rows, columns]: [usize; 2]) -> Self {
        Self { source: Arc::new(source), rows, columns, first: 0, step: 1, listed: None }
    }

    pub fn stepped(&self, first: usize, step: usize, rows: usize) -> Self {
        Self { first: self.first + first * self.step, step: self.step * step, rows, ..self.clone() }
    }

    pub fn selected(&self, rows: &[usize]) -> Self {
        let listed = Some(rows.iter().map(|&row| self.source_row(row)).collect());
        Self { rows: rows.len(), first: 0, step: 1, listed, ..self.clone() }
    }

    pub fn transposed(&self) -> Self {
        let is_all = |rows: usize| self.run() == Some(0..rows);
        let flipped = match &*self.source {
            Source::Transposed { of, .. } if is_all(of.columns) => return of.clone(),
            Source::Scaled(scaled) if is_all(scaled.shape[0]) => scaled.transposed(),
            _ => None,
        };
        let source = match flipped {
            Some(scaled) => Source::Scaled(Box::new(scaled)),
            None => Source::Transposed { of: self.clone(), copy: Mutex::default() },
        };
        Self::new(source, [self.columns, self.rows])
    }

    pub fn identity(&self) -> [usize; 5] {
        let listed = self.listed.as_ref().map_or(0, |rows| rows.as_ptr().addr());
        [Arc::as_ptr(&self.source).addr(), listed, self.first, self.step, self.rows]
    }

    fn source_row(&self, row: usize) -> usize {
        assert!(row < self.rows);
        let at = self.first + row * self.step;
        self.listed.as_ref().map_or(at, |rows| rows[at])
    }

    /// Its rows in the source, if they are neighbours.
    fn run(&self) -> Option<Range<usize>> {
        (self.listed.is_none() && self.step == 1).then(|| self.first..self.first + self.rows)
    }

    pub fn dtype(&self) -> DType {
        match &*self.source {
            Source::Rows { dtype, .. } | Source::Decoded { dtype, .. } => *dtype,
            Source::Scaled(scaled) if scaled.format.is_some() => scaled.dtype,
            Source::Transposed { of, .. } if of.format().is_none() => of.dtype(),
            _ => DType::F32,
        }
    }

    pub fn format(&self) -> Option<Format> {
        match &*self.source {
            Source::Rows { dtype, .. } => Format::of(*dtype),
            Source::Scaled(scaled) => scaled.format,
            _ => None,
        }
    }

    /// The source that has the file's bytes, and their type.
    pub fn stored(&self) -> (&Source, DType) {
        match &*self.source {
            source @ Source::Rows { dtype, .. } => (source, *dtype),
            source @ Source::Scaled(scaled) => (source, scaled.dtype),
            Source::Transposed { of, .. } | Source::Decoded { of, .. } => of.stored(),
        }
    }

    pub fn size(&self) -> usize {
        let (size, rows) = match &*self.source {
            Source::Rows { row_bytes, .. } => (*row_bytes, 1),
            Source::Scaled(scaled) => (scaled.size(), scaled.shape[0]),
            Source::Transposed { of, .. } => (of.size(), of.columns),
            Source::Decoded { of, .. } => (of.size(), of.rows),
        };
        (size as u128 * self.rows as u128).div_ceil(rows as u128) as usize
    }

    /// All its bytes, if the file has them in one piece.
    pub fn in_place(&self) -> Option<&[u8]> {
        let Source::Rows { row_bytes, region, .. } = &*self.source else { return None };
        self.run().map(|rows| &region.bytes()[rows.start * row_bytes..rows.end * row_bytes])
    }

    pub fn row(&self, row: usize) -> Cow<'_, [u8]> {
        let at = self.source_row(row);
        match &*self.source {
            Source::Rows { row_bytes, region, .. } => {
                region.bytes()[at * row_bytes..][..*row_bytes].into()
            }
            Source::Scaled(scaled) if scaled.format.is_some() => scaled.packed_row(at).into(),
            Source::Scaled(_) => self.decoded_row(row, DType::F32).into(),
            Source::Decoded { of, dtype } => of.decoded_row(at, *dtype).into(),
            Source::Transposed { of, copy } => {
                let column = |all: &[u8]| match self.dtype().block().1 {
                    2 => column::<2>(all, at, of.columns),
                    _ => column::<4>(all, at, of.columns),
                };
                if let Some(all) = of.in_place().filter(|_| of.format().is_none()) {
                    return column(all).into();
                }
                let mut copy = copy.lock().unwrap_or_else(PoisonError::into_inner);
                let rows = (0..of.rows).flat_map(|row| of.decoded_row(row, self.dtype()));
                let all = copy.get_or_insert_with(|| rows.collect()).clone();
                drop(copy);
                column(&all).into()
            }
        }
    }

    fn decoded_row(&self, row: usize, dtype: DType) -> Vec<u8> {
        let (mut values, size) = (vec![0.0; self.columns], dtype.block().1);
        self.decode_row(row, &mut values);
        values.iter().flat_map(|&value| dtype.float_bytes(value).into_iter().take(size)).collect()
    }

    #[inline]
    pub fn blocks(&self, row: usize) -> impl Iterator<Item = Block> {
        let (dtype, at) = (self.dtype(), self.source_row(row));
        let (bytes, whole_scale, scaled) = match &*self.source {
            Source::Rows { row_bytes, region, whole_scale, .. } => {
                (&region.bytes()[at * row_bytes..], WholeScale::of(whole_scale.as_ref()), None)
            }
            Source::Scaled(scaled) => (&[][..], 1.0, Some(scaled.row(at))),
            _ => unreachable!("floats have no blocks"),
        };
        (0..self.columns.div_ceil(QUANT_BLOCK)).map(move |index| match &scaled {
            None => Block::read(dtype, bytes, index, whole_scale),
            Some(row) => row.block(index),
        })
    }

    pub fn decode_row(&self, row: usize, out: &mut [f32]) {
        if let Source::Scaled(scaled) = &*self.source {
            return scaled.decode_row(self.source_row(row), out);
        }
        let Some(format) = self.format() else {
            let (dtype, bytes) = (self.dtype(), self.row(row));
            let floats = bytes.chunks_exact(dtype.block().1);
            return floats.zip(out).for_each(|(bytes, out)| *out = dtype.float(bytes));
        };
        for (block, out) in self.blocks(row).zip(out.chunks_exact_mut(QUANT_BLOCK)) {
            block.decode(&format, out);
        }
    }

    pub fn row_checksum(&self, row: usize) -> u64 {
        match &*self.source {
            Source::Scaled(scaled) => scaled.row_checksum(self.source_row(row)),
            Source::Rows { whole_scale: whole_scale @ Some(_), .. } => {
                checksum(&self.row(row)) ^ u64::from(WholeScale::of(whole_scale.as_ref()).to_bits())
            }
            _ => checksum(&self.row(row)),
        }
    }

    pub fn bytes(&self) -> Cow<'_, [u8]> {
        let joined = || (0..self.rows).map(|row| self.row(row)).collect::<Vec<_>>().concat().into();
        self.in_place().map_or_else(joined, Cow::Borrowed)
    }

    /// A storage that has [`Self::bytes`], and where they start.
    pub fn storage(&self) -> (Arc<dyn TensorBytes>, usize) {
        match (&*self.source, self.run()) {
            (Source::Rows { row_bytes, region, .. }, Some(rows)) => {
                region.locate(rows.start * row_bytes)
            }
            _ => (Arc::new(self.bytes().into_owned()), 0),
        }
    }

    pub fn copied(&self) -> Self {
        let whole_scale = match &*self.source {
            Source::Scaled(scaled) => {
                let source = Arc::new(Source::Scaled(Box::new(scaled.copied())));
                return Self { source, ..self.clone() };
            }
            Source::Rows { whole_scale, .. } => whole_scale.as_ref().map(WholeScale::copied),
            _ => None,
        };
        let (dtype, region) = (self.dtype(), Region::owning(self.bytes().into_owned()));
        let row_bytes = region.size() / self.rows;
        Self::new(Source::Rows { dtype, row_bytes, region, whole_scale }, [self.rows, self.columns])
    }

    pub fn release(&self) {
        let rows = self.run().unwrap_or_else(|| {
            let all = (0..self.rows).map(|row| self.source_row(row));
            all.clone().min().unwrap_or(0)..all.max().unwrap_or(0) + 1
        });
        match &*self.source {
            Source::Rows { row_bytes, region, .. } => {
                region.release(rows.start * row_bytes..rows.end * row_bytes);
            }
            Source::Scaled(scaled) => scaled.release(&rows),
            Source::Decoded { of, .. } => of.stepped(rows.start, 1, rows.len()).release(),
            Source::Transposed { of, copy } => {
                *copy.lock().unwrap_or_else(PoisonError::into_inner) = None;
                of.release();
            }
        }
    }
}

fn column<const SIZE: usize>(rows: &[u8], column: usize, columns: usize) -> Vec<u8> {
    let floats = rows.as_chunks::<SIZE>().0[column..].iter().step_by(columns);
    floats.copied().collect::<Vec<_>>().into_flattened()
}
