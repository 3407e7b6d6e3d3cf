//! Recurrent states between the host and the GPUs. Nothing here waits until a step is read.
//!
//! A state holds each GPU's part in turn, as it lies on that GPU, so plain copies move it. A GPU's
//! stream has read the imports before it writes the exports, so they share the host's memory.

use std::collections::VecDeque;
use std::ops::Range;

use penstock_backend::{Batch, Error, StateRange, TRANSFER_BYTES};

use crate::driver::{Address, Event, Pinned};
use crate::stage::Stage;

pub struct StateTransfers {
    parts: Vec<Part>,
    /// One for each step in flight, oldest first.
    pending: VecDeque<Pending>,
    /// Which of each part's `hosts` the next step uses.
    next_host: usize,
}

/// One GPU's share of every state.
struct Part {
    stage: usize,
    bytes: Range<usize>,
    /// One for each step that can be in flight.
    hosts: Vec<Pinned>,
}

struct Pending {
    host: usize,
    exports: Vec<StateRange>,
    ends: Vec<Event>,
}

impl StateTransfers {
    pub fn new(stages: &[Stage], flights: usize) -> Result<Self, Error> {
        let (mut parts, mut end) = (Vec::new(), 0);
        for (index, stage) in stages.iter().enumerate() {
            let bytes = end..end + stage.program.state_bytes;
            end = bytes.end;
            if !bytes.is_empty() {
                let hosts = (0..flights).map(|_| Pinned::new(&stage.gpu, TRANSFER_BYTES / 4));
                parts.push(Part { stage: index, bytes, hosts: hosts.collect::<Result<_, _>>()? });
            }
        }
        Ok(Self { parts, pending: VecDeque::new(), next_host: 0 })
    }

    /// Queues what comes before the step's rows.
    pub fn queue_imports(&mut self, stages: &[Stage], batch: &Batch) -> Result<(), Error> {
        for part in &mut self.parts {
            let (stage, mut at) = (&stages[part.stage], 0);
            for import in &batch.state_imports {
                let Some(own) = part.share_of(&import.range) else { continue };
                let (to, words) = (part.address(stage, &import.range, &own), own.len() / 4);
                let from = &import.bytes()[own.start - import.range.bytes.start..][..own.len()];
                let host = &mut part.hosts[self.next_host];
                host.bytes(at..at + words).copy_from_slice(from);
                // SAFETY: these words are next touched after `collect` has waited for the step.
                unsafe { host.upload(&stage.gpu, to, at..at + words)? };
                at += words;
            }
        }
        Ok(())
    }

    /// Queues what follows them. Every step calls it, after [`Self::queue_imports`].
    pub fn queue_exports(&mut self, stages: &[Stage], batch: &Batch) -> Result<(), Error> {
        let (host, mut ends) = (self.next_host, Vec::new());
        let moves = batch.state_imports.len() + batch.state_exports.len();
        for part in self.parts.iter_mut().filter(|_| moves > 0) {
            let (stage, mut at) = (&stages[part.stage], 0);
            for range in &batch.state_exports {
                let Some(own) = part.share_of(range) else { continue };
                let (from, words) = (part.address(stage, range, &own), own.len() / 4);
                // SAFETY: as for the upload.
                unsafe { part.hosts[host].download(&stage.gpu, at, from, words)? };
                at += words;
            }
            // The step's own end is on the last GPU, which need not follow this one.
            ends.push(stage.gpu.mark()?);
            self.next_host = (host + 1) % part.hosts.len();
        }
        self.pending.push_back(Pending { host, exports: batch.state_exports.clone(), ends });
        Ok(())
    }

    /// Waits for the oldest step's transfers, and returns its exports.
    pub fn collect(&mut self) -> Result<Vec<Vec<u8>>, Error> {
        let Pending { host, exports, ends } = self.pending.pop_front().expect("a step is queued");
        ends.iter().try_for_each(Event::wait)?;
        let mut outs: Vec<_> =
            exports.iter().map(|it| Vec::with_capacity(it.bytes.len())).collect();
        for part in &mut self.parts {
            let mut at = 0;
            for (range, out) in exports.iter().zip(&mut outs) {
                let words = part.share_of(range).map_or(0, |own| own.len() / 4);
                out.extend_from_slice(part.hosts[host].bytes(at..at + words));
                at += words;
            }
        }
        Ok(outs)
    }
}

impl Part {
    fn share_of(&self, range: &StateRange) -> Option<Range<usize>> {
        let own = range.bytes.start.max(self.bytes.start)..range.bytes.end.min(self.bytes.end);
        Some(own).filter(|own| !own.is_empty())
    }

    fn address(&self, stage: &Stage, range: &StateRange, own: &Range<usize>) -> Address {
        stage.state(range.state) + (own.start - self.bytes.start) as Address
    }
}
