//! The checks of one run, and running them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use crate::callers::{Caller, Callers};
use crate::outcome::{CheckError, Outcome};
use crate::subject::{Subject, Task};

/// A server batches requests that overlap, so a few at once take little longer than one.
const CONCURRENT_CHECKS: usize = 8;

pub(crate) struct Check<'a> {
    pub name: String,
    pub caller: Caller,
    /// It sees the model's own logits, which on some servers vary with the other requests.
    pub alone: bool,
    pub needs: Needs,
    pub run: Box<dyn Fn(&Subject) -> Outcome + Sync + 'a>,
}

/// What a check needs of the model.
#[derive(Clone, Copy)]
pub(crate) enum Needs {
    Nothing,
    /// It is left out for a model that does not do this.
    Task(Task),
    /// The owner asked for it, so it fails for a model that generates no text.
    Text,
}

impl<'a> Check<'a> {
    pub fn new(name: impl Into<String>, run: impl Fn(&Subject) -> Outcome + Sync + 'a) -> Self {
        let (name, run) = (name.into(), Box::new(run));
        Self { name, caller: Caller::Unbound, alone: false, needs: Needs::Text, run }
    }

    pub fn only_for(self, task: Task) -> Self {
        Self { needs: Needs::Task(task), ..self }
    }

    pub fn for_any_model(self) -> Self {
        Self { needs: Needs::Nothing, ..self }
    }

    pub fn by(self, caller: Caller) -> Self {
        Self { caller, ..self }
    }

    /// As a check of the tenant at that place in the policy.
    pub fn of_tenant(self, index: usize, tenant: &str) -> Self {
        Self { name: format!("tenants.{tenant}.{}", self.name), ..self.by(Caller::Tenant(index)) }
    }

    /// Whether `part` is its name, or the start of it up to a dot or a bracket.
    pub fn is_within(&self, part: &str) -> bool {
        let rest = self.name.strip_prefix(part);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
    }

    fn outcome(&self, callers: &Callers) -> Outcome {
        let model = callers.subject(Caller::Any)?;
        match self.needs {
            Needs::Task(task) if !model.does(task) => Err(CheckError::Skipped),
            Needs::Text if !model.does(Task::Generate) => Err(CheckError::failure(
                "it cannot apply",
                "a model that generates text",
                "one that only embeds or ranks; remove this from the declaration",
            )),
            _ => without_panic(|| (self.run)(callers.subject(self.caller)?)),
        }
    }
}

/// A fault in one check must leave the others' findings, and must not pass for the server's.
pub(crate) fn without_panic<T>(work: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        let said = payload.downcast_ref::<String>().map(String::as_str);
        let said = said.or(payload.downcast_ref::<&str>().copied());
        Err(CheckError::Crashed(said.unwrap_or("it gave no cause").into()))
    })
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::{Report, Verdict};

    #[test]
    fn a_crash_is_the_gates_own_and_no_verdict_on_the_server() {
        let mut report = Report::default();
        report.add("sampling.topK", without_panic(|| Ok(Vec::<String>::new().remove(1))));
        assert_eq!((report.verdict(), report.verdict().exit_code()), (Verdict::Crashed, 3));
        assert!(report.summary().starts_with("crashed: the gate itself failed in sampling.topK"));
    }
}
