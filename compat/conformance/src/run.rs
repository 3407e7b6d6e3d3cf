//! One run of the gate, from its checks to its report.

use crate::callers::{self, Caller, Callers};
use crate::compare::{self, Compared};
use crate::gate::Gate;
use crate::plan::{self, Check, Needs, without_panic};
use crate::profile::Profile;
use crate::report::{COMPARE, Report, Verdict};
use crate::subject::{Subject, Task};
use crate::{checks, device, manifest, owner, proofs, usable};

impl Gate {
    /// Runs the built-in checks, the proofs of the policy, the owner's checks and the comparison. It
    /// blocks. As each check ends, `ended` is called with the count of all.
    pub fn run(&self, ended: &(dyn Fn(usize) + Sync)) -> Report {
        let mut checks = self.checks();
        let is_known = |part: &str| {
            checks.iter().any(|it| it.is_within(part))
                || part == COMPARE && self.comparison.is_some()
        };
        if let Some(part) = self.only.iter().find(|part| !is_known(part)) {
            return Report::inconclusive(format!("--only: this run has no check named {part:?}"));
        }
        let is_whole = self.only.is_empty();
        checks.retain(|check| is_whole || self.only.iter().any(|part| check.is_within(part)));

        let mut report = Report::new(self.profile, self.require_proof);
        match without_panic(|| Callers::discover(self)) {
            Ok(callers) => {
                for (check, outcome) in checks.iter().zip(plan::run(&callers, &checks, ended)) {
                    report.add(&check.name, outcome);
                }
                let has_comparison = is_whole || self.only.iter().any(|part| part == COMPARE);
                if let (Ok(subject), false) = (callers.subject(Caller::Any), report.is_cut_short())
                {
                    self.compare_and_record(subject, has_comparison, true, &mut report);
                }
            }
            Err(error) => {
                report.add("server", Err(error));
                let declared = checks.iter().filter(|check| matches!(check.needs, Needs::Text));
                declared.for_each(|check| report.add(&check.name, plan::not_run()));
            }
        }
        if report.findings().is_empty() && report.verdict() == Verdict::Pass {
            return Report::inconclusive("--only: no check of that name applies to this model");
        }
        report
    }

    /// Runs the comparison alone, and makes the record. It blocks.
    pub fn compare(&self) -> Report {
        let mut report = Report::default();
        match without_panic(|| Ok(Callers::discover(self)?.subject(Caller::Any)?.clone())) {
            Ok(subject) => self.compare_and_record(&subject, true, false, &mut report),
            Err(error) => report.add("server", Err(error)),
        }
        report
    }

    /// In a gate, neither a baseline nor a record that cannot be had blocks anything.
    fn compare_and_record(
        &self,
        subject: &Subject,
        has_comparison: bool,
        is_gate: bool,
        report: &mut Report,
    ) {
        if let Some(comparison) = self.comparison.as_ref().filter(|_| has_comparison) {
            let compared = without_panic(|| match comparison.read_baseline(&self.owner_checks) {
                Ok(baseline) => comparison.run(&baseline, subject),
                Err(cause) if is_gate => Ok(Compared::without_baseline(&cause)),
                Err(cause) => Err(cause),
            });
            match compared {
                Ok(Compared { outcome, lines, figures }) => {
                    report.add_comparison(outcome, lines, figures);
                }
                Err(error) => report.add(COMPARE, Err(error)),
            }
        }
        if self.records && !report.is_cut_short() {
            let made = without_panic(|| compare::record(subject, &self.owner_checks));
            let made = made.map(|record| report.record = Some(record.to_json()));
            report.add("record", made.map(|()| "the results are kept for comparisons".into()));
        }
    }

    fn checks(&self) -> Vec<Check<'_>> {
        let mut checks = usable::of_server();
        checks.extend(usable::of_callers(&self.policy, &self.tenants_with_keys));
        checks.extend(checks::all());
        checks.extend(self.device.as_deref().map(|declared| {
            let run = move |subject: &Subject| device::run(subject, declared);
            Check::new("device", run).for_any_model().by(Caller::Any)
        }));
        if self.profile == Profile::Full {
            let more =
                manifest::scripted_checks().into_iter().chain(proofs::of_request_only_fields());
            checks.extend(more.map(|check| check.only_for(Task::Generate)));
        }
        if callers::acts_as_service(self) {
            checks.extend(proofs::of_service(&self.policy));
        }
        for index in 0..self.policy.tenants.len() {
            checks.extend(proofs::of_tenant(self, index));
        }
        let owners = self.owner_checks.iter().enumerate();
        checks.extend(owners.map(|(index, check)| owner::check(index, check, &self.policy)));
        checks
    }
}
