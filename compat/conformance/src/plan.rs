//! The checks of one run, and running them.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use crate::callers::{Caller, Callers};
use crate::outcome::{CheckError, Outcome};
use crate::subject::Subject;

/// A server batches requests that overlap, so a few at once take little longer than one.
const CONCURRENT_CHECKS: usize = 8;

pub(crate) struct Check<'a> {
    pub name: String,
    pub caller: Caller,
    /// It sees the model's own logits, which on some servers vary with the other requests.
    pub alone: bool,
    pub run: Box<dyn Fn(&Subject) -> Outcome + Sync + 'a>,
}

impl<'a> Check<'a> {
    pub fn new(name: impl Into<String>, run: impl Fn(&Subject) -> Outcome + Sync + 'a) -> Self {
        Self { name: name.into(), caller: Caller::Unbound, alone: false, run: Box::new(run) }
    }

    /// Whether `part` is its name, or the start of it up to a dot or a bracket.
    pub fn is_within(&self, part: &str) -> bool {
        let rest = self.name.strip_prefix(part);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
    }

    fn outcome(&self, callers: &Callers) -> Outcome {
        let subject = callers.subject(self.caller)?;
        if !subject.generates() && !["route.health", "device"].contains(&self.name.as_str()) {
            return Err(CheckError::Inert("the model generates no text".into()));
        }
        (self.run)(subject)
    }
}

/// The outcome of each check, in order. Once the server is out of reach, no more are started.
pub(crate) fn run(
    callers: &Callers,
    checks: &[Check],
    ended: &(dyn Fn(usize) + Sync),
) -> Vec<Outcome> {
    let outcomes: Vec<OnceLock<Outcome>> = checks.iter().map(|_| OnceLock::new()).collect();
    let varies = !callers.subject(Caller::Any).is_ok_and(Subject::is_batch_invariant);
    let lost = AtomicBool::new(false);
    for (alone, workers) in [(false, CONCURRENT_CHECKS), (true, 1)] {
        let in_turn = |(check, _): &(&Check, _)| (check.alone && varies) == alone;
        // The last checks are the longest.
        let queue: Vec<_> = checks.iter().zip(&outcomes).rev().filter(in_turn).collect();
        let next = AtomicUsize::new(0);
        let work = || {
            while let Some((check, outcome)) = queue.get(next.fetch_add(1, Ordering::Relaxed))
                && !lost.load(Ordering::Relaxed)
            {
                if let Err(CheckError::Inconclusive(_)) =
                    outcome.get_or_init(|| check.outcome(callers))
                {
                    lost.store(true, Ordering::Relaxed);
                }
                ended(checks.len());
            }
        };
        thread::scope(|scope| (0..workers).for_each(|_| drop(scope.spawn(work))));
    }
    outcomes.into_iter().map(|outcome| outcome.into_inner().unwrap_or_else(not_run)).collect()
}

pub(crate) fn not_run() -> Outcome {
    Err(CheckError::Unproved("not run".into()))
}
