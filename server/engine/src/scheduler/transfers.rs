//! Moves keys and values into and out of the cache, a bounded number of positions in each step.
//!
//! Steps run in order, so positions count as computed once their import is scheduled.

use penstock_backend::{Batch, KvImport, KvPool, KvRange};

use super::budget::{Grant, share};
use super::{Scheduler, Sequence};

impl<T> Sequence<T> {
    /// Takes the keys and values of all but its last token from `kv`, in place of computing them.
    pub fn import(&mut self, kv: Vec<u8>) {
        (self.import, self.reuses_cache) = (Some(kv.into()), false);
    }

    fn range(&self, start: usize, count: usize) -> KvRange {
        KvRange {
            pool: KvPool::Full,
            positions: start..start + count,
            blocks: self.table.blocks().to_vec(),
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
                export.delivered = end;
                deliver(owner, kv);
            }
        }
    }

    /// A sequence whose import ends here can run its last token in the same step.
    pub(super) fn schedule_imports(&mut self, batch: &mut Batch) {
        let left = |it: &Sequence<T>| {
            it.import.as_ref().filter(|_| !it.is_paused).map_or(0, |_| it.uncomputed() - 1)
        };
        let wants = self.running.iter().map(|it| (it.tenant.id, left(it))).collect();
        let counts = share(self.transfer_tokens, wants, self.steps);
        for (sequence, count) in self.running.iter_mut().zip(counts) {
            let Some(kv) = sequence.import.take() else { continue };
            if count > 0 {
                let range = sequence.range(sequence.computed, count);
                let offset = sequence.computed * (kv.len() / (sequence.tokens.len() - 1));
                batch.imports.push(KvImport { range, sequence: kv.clone(), offset });
                sequence.computed += count;
            }
            sequence.import = (sequence.uncomputed() > 1).then_some(kv);
        }
    }

    /// Exports what will have been computed by the end of the step. A prompt's last row ends its
    /// request, so it is taken out of `grants` until the export can end with it.
    pub(super) fn schedule_exports(&mut self, grants: &mut [Grant], batch: &mut Batch) {
        let ready = |(it, grant): (&Sequence<T>, &Grant)| {
            let end = it.computed + grant.known;
            (
                it.tenant.id,
                it.export
                    .filter(|_| !it.is_paused)
                    .map_or(0, |export| end.saturating_sub(export.scheduled)),
            )
        };
        let wants = self.running.iter().zip(&*grants).map(ready).collect();
        let counts = share(self.transfer_tokens, wants, self.steps);
        for ((sequence, grant), count) in self.running.iter_mut().zip(grants).zip(counts) {
            let Some(export) = &mut sequence.export else { continue };
            let (start, end) = (export.scheduled, export.scheduled + count);
            export.scheduled = end;
            if end < sequence.tokens.len() {
                grant.known = grant.known.min(sequence.uncomputed().saturating_sub(1));
            }
            if count > 0 {
                batch.exports.push(sequence.range(start, count));
                self.exporting.push_back((sequence.id, end));
            }
        }
    }
}
