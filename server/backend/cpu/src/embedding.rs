//! The table of token embeddings, which is the one weight that a step may read from the file.
//!
//! Most of its rows are never asked for, so a large one is not worth its memory. But a file can be
//! changed while it is served, so each row that is read is checked against what it was at the start.

use penstock_backend::{Batch, Error, Tensor};

const MAX_COPIED_BYTES: usize = 16 << 20;
/// How much of the file is resident at a time.
const RUN_BYTES: usize = 4 << 20;

/// Replaces the rows that their chunks have embeddings for.
pub fn take_embeddings(batch: &Batch, width: usize, rows: &mut [f32]) {
    let mut first = 0;
    for chunk in &batch.chunks {
        for tile in &chunk.embeddings {
            let numbers = tile.taken(width);
            rows[(first + tile.rows.start) * width..][..numbers.len()].copy_from_slice(numbers);
        }
        first += chunk.rows.len();
    }
}

pub struct Embedding {
    pub table: Tensor,
    /// For each row. Empty if nothing is read from the file.
    checksums: Vec<u64>,
}

impl Embedding {
    pub fn new(table: &Tensor) -> Self {
        Self { table: table.clone(), checksums: Vec::new() }
    }

    /// For a table whose rows are not among the packed weights.
    pub fn load(&mut self) -> Result<(), Error> {
        let table = &self.table;
        table.check()?;
        if table.size() <= MAX_COPIED_BYTES {
            self.table = table.copied();
            return Ok(());
        }
        let rows = RUN_BYTES.div_ceil(table.size().div_ceil(table.rows()));
        for first in (0..table.rows()).step_by(rows) {
            let run = table.slice(first..table.rows().min(first + rows));
            self.checksums.extend((0..run.rows()).map(|row| run.row_checksum(row)));
            run.release();
        }
        Ok(())
    }

    /// To be called once the rows of `tokens` have been read.
    pub fn check(&self, tokens: &[u32]) -> Result<(), Error> {
        let has_changed = |&token: &u32| {
            let row = token as usize;
            self.checksums.get(row).is_some_and(|&sum| sum != self.table.row_checksum(row))
        };
        if tokens.iter().any(has_changed) { Err(Error::FileChanged) } else { Ok(()) }
    }
}
