//! The scripts that hold on any model under any policy, run against the gate's subject.

use std::time::Duration;

use super::script::{Action, Answer, Script, Stage, Variables};
use crate::client::Exchange;
use crate::outcome::{CheckError, Outcome};
use crate::plan::Check;
use crate::subject::Subject;

const SCRIPTS: &str = include_str!("../../../llama-server/checks/live.yaml");

pub(crate) fn checks() -> Vec<Check<'static>> {
    let scripts = Script::parse_all(SCRIPTS).expect("the built-in scripts are well formed");
    let check =
        |script: Script| Check::new(script.name.clone(), move |subject| run(&script, subject));
    scripts.into_iter().map(check).collect()
}

struct Live<'a> {
    subject: &'a Subject,
    last: Outcome<Exchange>,
}

impl Stage for Live<'_> {
    fn perform(&mut self, action: &Action, _: &mut Variables) -> Answer {
        let (method, path) = action.verb.split_once(' ').unwrap_or_default();
        self.last = self.subject.client.send(path, (method == "POST").then_some(&action.argument));
        match &self.last {
            Ok(exchange) => Answer::new(exchange.status.into(), &exchange.text),
            Err(_) => Answer::new(-1, ""),
        }
    }
}

fn run(script: &Script, subject: &Subject) -> Outcome {
    let piece = &subject.plain[0];
    let mut variables = Variables::default();
    variables.set("TOKEN", piece.id);
    variables.set("PIECE", piece.text.as_str());
    variables.set("FORCED", subject.neutral().preferring(&[piece.id]).into_json());
    let mut stage = Live { subject, last: Err(CheckError::Unproved("it has no step".into())) };
    let outcome = script.run(&mut stage, variables, Duration::ZERO);
    let last = stage.last?;
    outcome.map_err(|mismatch| last.fail(mismatch.expected, mismatch.came))?;
    Ok("answers as the manifest says".into())
}
