//! The sequences that wait: a line for each tenant, and the order in which tenants are served.

use std::collections::{BTreeMap, VecDeque};

use super::Sequence;
use crate::TenantId;

pub(super) struct Queue<T> {
    /// No line is empty.
    lines: BTreeMap<TenantId, Line<T>>,
    clock: u64,
}

struct Line<T> {
    /// Those that have run before come first, then the rest in the order of arrival.
    sequences: VecDeque<Sequence<T>>,
    /// When it was last served, or else began.
    since: u64,
}

impl<T> Queue<T> {
    pub fn new() -> Self {
        Self { lines: BTreeMap::new(), clock: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub fn lengths(&self) -> impl Iterator<Item = (TenantId, usize)> {
        self.lines.iter().map(|(&tenant, line)| (tenant, line.sequences.len()))
    }

    pub fn push_back(&mut self, sequence: Sequence<T>) {
        self.line(sequence.tenant.id).sequences.push_back(sequence);
    }

    /// For a sequence that has just run. Its tenant counts as served.
    pub fn push_front(&mut self, sequence: Sequence<T>) {
        let now = self.clock + 1;
        let line = self.line(sequence.tenant.id);
        line.since = now;
        line.sequences.push_front(sequence);
    }

    /// Takes out the sequences of one request, in their order.
    pub fn take_request(&mut self, tenant: TenantId, request: u64) -> VecDeque<Sequence<T>> {
        let mut taken = VecDeque::new();
        let Some(line) = self.lines.get_mut(&tenant) else { return taken };
        for index in (0..line.sequences.len()).rev() {
            if line.sequences[index].request == request {
                taken.push_front(line.sequences.remove(index).expect("an index into the line"));
            }
        }
        if line.sequences.is_empty() {
            self.lines.remove(&tenant);
        }
        taken
    }

    /// The tenants that wait, from the one that has gone unserved for longest.
    pub fn tenants(&self) -> Vec<TenantId> {
        let mut tenants: Vec<_> = self.lines.keys().copied().collect();
        tenants.sort_by_key(|tenant| self.lines[tenant].since);
        tenants
    }

    pub fn of(&self, tenant: TenantId) -> &VecDeque<Sequence<T>> {
        &self.lines[&tenant].sequences
    }

    pub fn take(&mut self, tenant: TenantId, index: usize) -> Sequence<T> {
        let now = self.clock + 1;
        let line = self.line(tenant);
        line.since = now;
        let sequence = line.sequences.remove(index).expect("an index into the line");
        if line.sequences.is_empty() {
            self.lines.remove(&tenant);
        }
        sequence
    }

    fn line(&mut self, tenant: TenantId) -> &mut Line<T> {
        self.clock += 1;
        self.lines.entry(tenant).or_insert(Line { sequences: VecDeque::new(), since: self.clock })
    }
}
