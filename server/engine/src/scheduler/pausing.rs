//! Sequences whose reader is behind take no turn, and in time no slot and no blocks. They go on with
//! the same tokens, as after any pre-emption.

use super::Scheduler;
use crate::TenantId;

impl<T> Scheduler<T> {
    /// One that needs every row runs to its end, since it could only start again from its first.
    pub fn pause(&mut self, tenant: TenantId, request: u64) {
        let own = self.running.iter_mut().filter(|it| it.request == request && !it.wants_every_row);
        own.for_each(|sequence| sequence.is_paused = true);
        let waiting = self.waiting.take_request(tenant, request);
        self.parked.entry(request).or_default().extend(waiting);
    }

    /// Takes a paused request out of its slots.
    pub fn park(&mut self, request: u64) {
        for index in (0..self.running.len()).rev() {
            if self.running[index].request == request && self.running[index].is_paused {
                self.preempt(index);
            }
        }
    }

    pub fn unpause(&mut self, request: u64) {
        let own = self.running.iter_mut().filter(|sequence| sequence.request == request);
        own.for_each(|sequence| sequence.is_paused = false);
        for mut sequence in self.parked.remove(&request).into_iter().flatten().rev() {
            sequence.is_paused = false;
            self.waiting.push_front(sequence);
        }
    }
}
