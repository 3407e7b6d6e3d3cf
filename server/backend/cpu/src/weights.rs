//! A model's matrices, each cut into panels and all in one mapping.

use std::ops::Range;

use memmap2::MmapMut;

use super::inputs::Form;
use super::kernels::{fixed_panel_bytes, pack_fixed};
use super::memory::reserve;
use super::panels::{Layout, PANEL, decode_row, pack, panel_bytes};
use super::pool::Pool;
use super::simd::Cpu;
use penstock_backend::tensor::ColumnOrder;
use penstock_backend::{DType, Error, Tensor};

/// How much of a file is packed before its pages are let go.
const RESIDENT_BYTES: usize = 4 << 20;

/// Where a matrix lies in [`Weights`].
#[derive(Debug, Clone, Copy)]
pub struct Matrix {
    pub dtype: DType,
    /// Whether its panels are in 16-bit fixed point, whatever its type was.
    pub is_fixed: bool,
    /// `None` for floats and for fixed point.
    pub layout: Option<Layout>,
    pub rows: usize,
    pub columns: usize,
    /// Its place among all matrices, if its panels may hold its columns out of order.
    pub reordered: Option<usize>,
    offset: usize,
    panel_bytes: usize,
}

impl Matrix {
    pub fn panels(&self) -> usize {
        self.rows.div_ceil(PANEL)
    }

    /// Which of the inputs that all matrices share its products take.
    pub fn form(&self) -> Form {
        let has_levels = self.layout.is_some_and(|layout| layout.format.has_whole_levels());
        if self.is_fixed {
            Form::Fixed
        } else if has_levels && self.reordered.is_none() {
            Form::Quantized
        } else {
            Form::Floats
        }
    }

    fn range(&self) -> Range<usize> {
        self.offset..self.offset + self.panels() * self.panel_bytes
    }
}

/// Lays matrices end to end, in the order in which a step reads them.
#[derive(Default)]
pub struct WeightsBuilder<'a> {
    placed: Vec<(&'a Tensor, Matrix)>,
    bytes: usize,
    fixes: bool,
}

impl<'a> WeightsBuilder<'a> {
    /// For a tower. Its products are bound by arithmetic, so weights of 8 and 16 bits take the form
    /// that multiplies fastest. Narrower ones are as fast in their own, and F32 stays exact.
    pub fn in_fixed_point() -> Self {
        Self { fixes: true, ..Self::default() }
    }

    pub fn place(&mut self, tensor: &'a Tensor) -> Matrix {
        let is_middling = tensor.format().map_or(tensor.dtype() != DType::F32, |it| it.bits == 8);
        let is_fixed = self.fixes && is_middling;
        let matrix = Matrix {
            is_fixed,
            dtype: tensor.dtype(),
            layout: tensor.format().filter(|_| !is_fixed).map(Layout::new),
            rows: tensor.rows(),
            columns: tensor.columns(),
            reordered: (tensor.is_reordered() && !is_fixed).then_some(self.placed.len()),
            offset: self.bytes.next_multiple_of(64),
            panel_bytes: if is_fixed {
                fixed_panel_bytes(tensor.columns())
            } else {
                panel_bytes(tensor)
            },
        };
        self.bytes = matrix.range().end;
        self.placed.push((tensor, matrix));
        matrix
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn pack(self, cpu: Cpu, pool: &mut Pool) -> Result<Weights, Error> {
        let mut bytes = reserve(self.bytes, "the weights")?;
        let last = self.placed.last().map(|&(tensor, matrix)| (tensor.clone(), matrix));
        let mut orders = Vec::new();
        for (tensor, matrix) in self.placed {
            orders.push(tensor.check()?);
            let panels = (RESIDENT_BYTES / matrix.panel_bytes).max(4 * pool.threads());
            let runs = bytes[matrix.range()].chunks_mut(panels * matrix.panel_bytes);
            for (first, run) in (0..).step_by(panels * PANEL).zip(runs) {
                let rows = tensor.slice(first..matrix.rows.min(first + panels * PANEL));
                pool.each_part(run, matrix.panel_bytes, |index, panel| {
                    if matrix.is_fixed {
                        pack_fixed(cpu, &rows, index, panel);
                    } else {
                        pack(&rows, index, panel);
                    }
                });
                rows.release();
            }
        }
        Ok(Weights { bytes, last, orders })
    }
}

pub struct Weights {
    bytes: MmapMut,
    /// The output matrix, and where it came from.
    last: Option<(Tensor, Matrix)>,
    /// For each matrix.
    orders: Vec<ColumnOrder>,
}

impl Weights {
    /// A row of an embedding. One that is also the output matrix is read from its panels, so that
    /// the file's copy stays out of memory.
    pub fn decode_row(&self, table: &Tensor, row: usize, out: &mut [f32]) {
        match self.packed(table) {
            Some(matrix) => {
                let panel = self.panel(matrix, row / PANEL);
                decode_row(matrix.dtype, matrix.layout.as_ref(), panel, row % PANEL, out);
            }
            None => table.decode_row(row, out),
        }
    }

    /// The output matrix, if it is `table` and its panels give rows.
    pub fn packed(&self, table: &Tensor) -> Option<&Matrix> {
        let (source, matrix) = self.last.as_ref()?;
        let gives_rows =
            matrix.reordered.is_none() && matrix.layout.is_none_or(|it| it.has_planes());
        (source.identity() == table.identity() && gives_rows).then_some(matrix)
    }

    /// The column of the input that each column of a matrix's panels takes, unless it is its own.
    pub fn column_order(&self, reordered: Option<usize>) -> Option<&[u32]> {
        self.orders[reordered?].as_deref()
    }

    pub fn panel(&self, matrix: &Matrix, index: usize) -> &[u8] {
        &self.bytes[matrix.range()][index * matrix.panel_bytes..][..matrix.panel_bytes]
    }
}
