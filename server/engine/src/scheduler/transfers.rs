//! Moves a sequence's state into and out of the cache, a bounded number of units in each step.
//!
//! Steps run in order, so positions count as computed once their import is scheduled. A window and a
//! recurrent state serve only the last token, so with those nothing counts until all has moved.

use penstock_backend::{Batch, KvImport, KvPool, KvRange, StateImport, StateRange};

use super::budget::{Grant, share};
use super::sequence::Import;
use super::{Scheduler, Sequence};
use crate::cache::{KvFormat, Piece};

impl<T> Sequence<T> {
    /// Takes what its last token needs from `kv`, in place of computing it.
    pub fn import(&mut self, kv: Vec<u8>) {
        (self.import, self.reuses_cache) = (Some(Import { kv: kv.into(), scheduled: 0 }), false);
    }

    fn range(&self, pool: KvPool, piece: &Piece) -> KvRange {
        KvRange { pool, positions: piece.range.clone(), blocks: self.tables.blocks(pool).to_vec() }
    }

    /// The units that it has yet to import.
    fn to_import(&self, format: &KvFormat) -> std::ops::Range<usize> {
        match &self.import {
            None => 0..0,
            Some(_) if format.is_plain() => self.computed..self.tokens.len() - 1,
            Some(import) => import.scheduled..format.units(self.tokens.len()),
        }
    }

    /// The units that can be exported once it has computed `rows` more.
    fn exportable(&self, format: &KvFormat, rows: usize) -> usize {
        if !format.is_plain() && self.uncomputed() <= 1 {
            format.units(self.tokens.len())
        } else {
            format.paged_units(self.tokens.len()).min(self.computed + rows)
        }
    }
}

impl<T> Scheduler<T> {
    /// Hands what the oldest step in flight exported to the owners. It must precede its turns' record.
    pub fn deliver_exports(
        &mut self,
        exports: impl Iterator<Item = Vec<u8>>,
        mut deliver: impl FnMut(&mut T, Vec<u8>),
    ) {
        for kv in exports {
            let (id, end) = self.exporting.pop_front().expect("each export was scheduled");
            if let Some(Sequence { owner, export: Some(export), .. }) =
                self.running.iter_mut().find(|sequence| sequence.id == id)
            {
                if let Some(header) =
                    self.cache.shape.format.header().filter(|_| export.delivered == 0)
                {
                    deliver(owner, header.to_vec());
                }
                export.delivered = end;
                deliver(owner, kv);
            }
        }
    }

    /// A sequence whose import ends here can run its last token in the same step.
    pub(super) fn schedule_imports(&mut self, batch: &mut Batch) {
        let format = &self.cache.shape.format;
        let left = |it: &Sequence<T>| if it.is_paused { 0 } else { it.to_import(format).len() };
        let wants = self.running.iter().map(|it| (it.tenant.id, left(it))).collect();
        let counts = share(self.transfer_units, wants, self.steps);
        for (sequence, count) in self.running.iter_mut().zip(counts) {
            let (format, length) = (&self.cache.shape.format, sequence.tokens.len());
            let (left, is_plain) = (sequence.to_import(format), format.is_plain());
            let Some(Import { kv, .. }) = sequence.import.take() else { continue };
            let scheduled = left.start + count;
            for piece in format.pieces(length, left.start..scheduled) {
                let (kv, offset) = (kv.clone(), piece.offset);
                if let Some(pool) = piece.pool {
                    if pool == KvPool::Window {
                        self.cache.grow_window(&mut sequence.tables, piece.range.end);
                    }
                    let range = sequence.range(pool, &piece);
                    batch.imports.push(KvImport { range, sequence: kv, offset });
                } else {
                    let state = self.cache.receive_state(&mut sequence.tables);
                    let range = StateRange { state, bytes: piece.range };
                    batch.state_imports.push(StateImport { range, sequence: kv, offset });
                }
            }
            if scheduled == left.end {
                sequence.computed = length - 1;
            } else {
                sequence.computed = if is_plain { scheduled } else { 0 };
                sequence.import = Some(Import { kv, scheduled });
            }
        }
    }

    /// Exports what will have been computed by the end of the step. A prompt's last row ends its
    /// request, so it is taken out of `grants` until the export can end with it, or has ended if the
    /// row would change what is exported.
    pub(super) fn schedule_exports(&mut self, grants: &mut [Grant], batch: &mut Batch) {
        let format = &self.cache.shape.format;
        let ready = |(it, grant): (&Sequence<T>, &Grant)| {
            let export = it.export.filter(|_| !it.is_paused);
            let left = export
                .map(|export| it.exportable(format, grant.known).saturating_sub(export.scheduled));
            (it.tenant.id, left.unwrap_or(0))
        };
        let wants = self.running.iter().zip(&*grants).map(ready).collect();
        let counts = share(self.transfer_units, wants, self.steps);
        let mut of_states = Vec::new();
        for ((sequence, grant), count) in self.running.iter_mut().zip(grants).zip(counts) {
            let Some(export) = &mut sequence.export else { continue };
            let (units, length) =
                (export.scheduled..export.scheduled + count, sequence.tokens.len());
            export.scheduled = units.end;
            let done = if format.is_plain() { units.end } else { units.start };
            if done < format.units(length) {
                grant.known = grant.known.min(sequence.uncomputed().saturating_sub(1));
            }
            for piece in format.pieces(length, units) {
                if let Some(pool) = piece.pool {
                    batch.exports.push(sequence.range(pool, &piece));
                    self.exporting.push_back((sequence.id, piece.end));
                } else {
                    let state = sequence.tables.state(length - 1).expect("it stops at its state");
                    batch.state_exports.push(StateRange { state, bytes: piece.range });
                    of_states.push((sequence.id, piece.end));
                }
            }
        }
        self.exporting.extend(of_states);
    }
}
