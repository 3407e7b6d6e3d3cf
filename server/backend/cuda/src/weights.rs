//! The weights on one GPU: first a place for each in one allocation, then the upload.

use std::collections::HashMap;
use std::ops::Range;

use penstock_backend::{Error, Tensor, tensor};

use crate::driver::{Address, Gpu};
use crate::fragments::{Encoding, Rows};
use crate::packing::{Arrays, Layout};
use crate::parallel::on_every_core;
use crate::parameters::{FRAGMENTS_BYTES, MATRIX_BYTES, MMA_ROWS};

/// A cache line.
const ALIGNMENT: usize = 128;
/// How much of a file a thread packs before its pages are let go.
const RUN_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Weights {
    bytes: usize,
    matrices: Vec<Placed>,
    /// So that an embedding that is also the output matrix is stored once.
    arrays_of: HashMap<Identity, Arrays<u64>>,
    tables: Vec<(u64, Table)>,
    vectors: Vec<(u64, Tensor)>,
}

type Identity = (tensor::Identity, bool);

enum Placed {
    Simple(Tensor, Arrays<u64>),
    Fragments(Encoding, Rows, [u64; 2]),
}

/// An array of the kernels' `Matrix`, or of their `Fragments`. A blank entry is all zeros.
enum Table {
    Simple(Vec<Option<(Tensor, Arrays<u64>)>>),
    Fragments(Vec<Option<[u64; 2]>>),
}

fn identity(tensor: &Tensor, is_fragments: bool) -> Identity {
    (tensor.identity(), is_fragments)
}

impl Weights {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The offset of an array with the kernels' `Matrix` for each of `tensors`.
    pub fn place_matrices(&mut self, tensors: &[Option<&Tensor>]) -> u64 {
        let entries = tensors.iter().map(|it| it.map(|it| (it.clone(), self.place(it)))).collect();
        let offset = self.reserve(tensors.len() * MATRIX_BYTES);
        self.tables.push((offset, Table::Simple(entries)));
        offset
    }

    /// The offsets of the records and the factors of one matrix that has all of `parts`' panels.
    pub fn place_fragments(&mut self, encoding: Encoding, parts: &[Rows]) -> [u64; 2] {
        let alone = if let [Rows::Plain(it)] = parts { Some(identity(it, true)) } else { None };
        if let Some(&[records, factors, ..]) = alone.and_then(|it| self.arrays_of.get(&it)) {
            return [records, factors];
        }
        let sizes = encoding.panel_bytes(parts[0].tensors()[0].columns());
        let panels: usize = parts.iter().map(Rows::panels).sum();
        let (arrays, mut before) = (sizes.map(|bytes| self.reserve(bytes * panels)), 0);
        for part in parts {
            let own = [0, 1].map(|array| arrays[array] + (before * sizes[array]) as u64);
            self.matrices.push(Placed::Fragments(encoding, part.clone(), own));
            before += part.panels();
        }
        self.arrays_of.extend(alone.map(|it| (it, [arrays[0], arrays[1], 0, 0])));
        arrays
    }

    /// The offset of an array with the kernels' `Fragments` for each of `experts`.
    pub fn place_expert_fragments<'a>(
        &mut self,
        encoding: Encoding,
        experts: impl Iterator<Item = Option<&'a Rows>>,
    ) -> u64 {
        let mut place = |rows| self.place_fragments(encoding, std::slice::from_ref(rows));
        let entries: Vec<_> = experts.map(|rows| rows.map(&mut place)).collect();
        let offset = self.reserve(entries.len() * FRAGMENTS_BYTES);
        self.tables.push((offset, Table::Fragments(entries)));
        offset
    }

    /// The offset of its values as floats.
    pub fn place_vector(&mut self, tensor: &Tensor) -> u64 {
        let offset = self.reserve(4 * tensor.rows() * tensor.columns());
        self.vectors.push((offset, tensor.clone()));
        offset
    }

    fn place(&mut self, tensor: &Tensor) -> Arrays<u64> {
        if let Some(&arrays) = self.arrays_of.get(&identity(tensor, false)) {
            return arrays;
        }
        let arrays = Layout::of(tensor).bytes(tensor.rows()).map(|bytes| self.reserve(bytes));
        self.arrays_of.insert(identity(tensor, false), arrays);
        self.matrices.push(Placed::Simple(tensor.clone(), arrays));
        arrays
    }

    fn reserve(&mut self, bytes: usize) -> u64 {
        let offset = self.bytes.next_multiple_of(ALIGNMENT);
        self.bytes = offset + bytes;
        offset as u64
    }

    pub fn upload(&self, gpu: &Gpu, base: Address) -> Result<(), Error> {
        for (offset, tensor) in &self.vectors {
            let floats: Vec<u8> = tensor.to_f32().into_iter().flat_map(f32::to_le_bytes).collect();
            gpu.write(base + offset, &floats)?;
        }
        for (offset, table) in &self.tables {
            gpu.write(base + offset, &table.bytes(base))?;
        }
        let runs = self.matrices.iter().flat_map(|it| it.runs().map(move |rows| (it, rows)));
        let upload = |(matrix, rows): &(&Placed, Range<usize>)| {
            matrix.tensors().iter().try_for_each(|tensor| tensor.check().map(drop))?;
            let packed = matrix.pack(rows.clone());
            packed.iter().try_for_each(|(offset, bytes)| gpu.write(base + offset, bytes))
        };
        on_every_core(&runs.collect::<Vec<_>>(), upload).map(drop)
    }
}

impl Table {
    fn bytes(&self, base: Address) -> Vec<u8> {
        match self {
            Self::Simple(entries) => {
                let describe = |(tensor, arrays): &(Tensor, Arrays<u64>)| {
                    Layout::of(tensor).describe(tensor, arrays.map(|offset| base + offset))
                };
                entries
                    .iter()
                    .flat_map(|it| it.as_ref().map_or(vec![0; MATRIX_BYTES], describe))
                    .collect()
            }
            Self::Fragments(entries) => {
                let addresses = |arrays: [u64; 2]| arrays.map(|offset| base + offset);
                let addresses = entries.iter().flat_map(|it| it.map_or([0; 2], addresses));
                addresses.flat_map(u64::to_le_bytes).collect()
            }
        }
    }
}

impl Placed {
    fn tensors(&self) -> &[Tensor] {
        match self {
            Self::Simple(tensor, _) => std::slice::from_ref(tensor),
            Self::Fragments(_, rows, _) => rows.tensors(),
        }
    }

    /// Ranges of rows that start a panel of either layout.
    fn runs(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let (tensor, all) = (&self.tensors()[0], self.tensors()[0].rows());
        let rows = (RUN_BYTES / tensor.size().div_ceil(all) + 1).next_multiple_of(MMA_ROWS);
        (0..all).step_by(rows).map(move |first| first..all.min(first + rows))
    }

    /// The part of each array that holds one run, with its offset.
    fn pack(&self, rows: Range<usize>) -> Vec<(u64, Vec<u8>)> {
        let slice = |tensor: &Tensor| tensor.slice(rows.clone());
        match self {
            Self::Simple(tensor, arrays) => {
                let (layout, run) = (Layout::of(tensor), slice(tensor));
                let packed = layout.pack(&run);
                run.release();
                let offsets = arrays.iter().zip(layout.bytes(rows.start));
                offsets.map(|(array, before)| array + before as u64).zip(packed).collect()
            }
            Self::Fragments(encoding, whole, arrays) => {
                let run = match whole {
                    Rows::Plain(tensor) => Rows::Plain(slice(tensor)),
                    Rows::GateAndUp(both) => Rows::GateAndUp(both.each_ref().map(slice)),
                };
                let (packed, before) = (encoding.pack(&run), rows.start / run.per_panel());
                run.tensors().iter().for_each(Tensor::release);
                let offsets = arrays.iter().zip(encoding.panel_bytes(run.tensors()[0].columns()));
                offsets.map(|(array, size)| array + (before * size) as u64).zip(packed).collect()
            }
        }
    }
}
