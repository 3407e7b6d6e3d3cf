//! Forces the same tokens through two revisions, and compares what the model makes of them before any
//! sampler.

mod columns;
mod distance;
mod expect;
mod record;
mod replica;
mod server;
mod texts;

use std::path::PathBuf;

use penstock_policy::OwnerCheck;
use serde_json::{Value, json};

use self::distance::{Distance, rounded};
pub use self::expect::Expect;
pub use self::record::{Record, Scores};
pub use self::replica::Replica;
use self::server::in_parallel;
use crate::client::{Client, Target};
use crate::outcome::{CheckError, Outcome, excerpt};
use crate::pooled;
use crate::profile::Profile;
use crate::subject::{Subject, Task};

const ANSWERS_SHOWN: usize = 3;

#[derive(Clone)]
pub enum Baseline {
    Server(Target),
    File(PathBuf),
}

/// What to compare a server with, and what to expect.
#[derive(Clone)]
pub struct Comparison {
    pub baseline: Baseline,
    /// When absent, it follows from what has changed.
    pub expect: Option<Expect>,
    /// The bound for similar results. Giving one expects those, unless `expect` says otherwise.
    pub max_divergence: Option<f64>,
    /// Whether other weights are another file of the baseline's model.
    pub is_one_model: bool,
}

/// How a comparison ended.
pub(crate) struct Compared {
    pub outcome: Outcome,
    /// The answers that moved most.
    pub lines: Vec<String>,
    pub figures: Value,
}

/// One text's divergence, and its answers before and after.
struct Moved<'a> {
    name: &'a str,
    divergence: Option<f64>,
    answers: [String; 2],
}

pub(crate) fn record(subject: &Subject, checks: &[OwnerCheck]) -> Outcome<Record> {
    subject.record(checks)
}

impl Comparison {
    pub(crate) fn read_baseline(&self, checks: &[OwnerCheck]) -> Outcome<Record> {
        let read = match &self.baseline {
            Baseline::File(path) => Record::read(path).map_err(CheckError::Inconclusive),
            Baseline::Server(target) => Client::new(target)
                .and_then(|client| Subject::discover(client, Profile::Short)?.record(checks)),
        };
        // The baseline's faults are not the candidate's.
        read.map_err(|error| CheckError::Inconclusive(format!("the baseline: {error}")))
    }

    pub(crate) fn run(&self, baseline: &Record, subject: &Subject) -> Outcome<Compared> {
        let (old, new) = (&baseline.identity, subject.identity()?);
        let (by_change, change) = expect::by_change(old, &new, self.is_one_model);
        let asked = self.expect.or(self.max_divergence.map(|_| Expect::Similar));
        let expect = asked.unwrap_or(by_change);
        let (mut distance, moved) = measure(baseline, subject, old.tokenizer == new.tokenizer)?;
        match old.has_other_tower_than(&new) {
            true if new.tower.is_empty() => distance.add_lost("take pictures"),
            true => distance.add_other_tower(),
            false => {}
        }

        let beyond = distance.beyond(self.max_divergence);
        let (result, missed) = match (&distance.first_difference, expect) {
            _ if distance.is_empty() => (
                "Incomparable",
                (expect != Expect::Any).then(|| "results that can be compared".into()),
            ),
            (None, _) => ("Identical", None),
            (Some(_), Expect::Identical) => (
                if beyond.is_some() { "Different" } else { "Similar" },
                Some("identical results".into()),
            ),
            (Some(_), _) if beyond.is_none() => ("Similar", None),
            (Some(_), _) => ("Different", beyond.filter(|_| expect == Expect::Similar)),
        };
        let found = match &distance.first_difference {
            _ if distance.is_empty() => {
                "another tokenizer or task, so no figure can be compared".into()
            }
            Some(place) if expect == Expect::Identical => {
                format!("a first difference at {place}; {}", distance.describe())
            }
            _ => distance.describe(),
        };
        let (reason, advice) = match asked {
            Some(_) => ("as rollout.compare or --expect asks".into(), ""),
            None => {
                (format!("as {change}"), "; to accept this, set rollout.compare: {expect: Any}")
            }
        };
        let said = format!("{}: {found}", result.to_lowercase());
        let outcome = match missed {
            Some(missed) => Err(CheckError::failure(
                "the results moved from the baseline's",
                format!("{missed}, {reason}{advice}"),
                found,
            )),
            None if expect == Expect::Any => {
                Err(CheckError::Reported(format!("{said}; not judged, {reason}")))
            }
            None => Ok(said),
        };
        let mut figures = distance.figures();
        (figures["expect"], figures["result"]) = (format!("{expect:?}").into(), result.into());
        figures["change"] = change.into();
        figures["answersChanged"] = moved.len().into();
        Ok(Compared { outcome, lines: shown(moved), figures })
    }
}

impl Compared {
    pub fn without_baseline(cause: &CheckError) -> Self {
        let said = format!("nothing to compare with; {cause}");
        let figures = json!({"result": "NoRecord"});
        Self { outcome: Err(CheckError::Reported(said)), lines: Vec::new(), figures }
    }
}

/// Also gives the texts whose answers differ.
fn measure<'a>(
    baseline: &'a Record,
    subject: &Subject,
    has_same_tokens: bool,
) -> Outcome<(Distance, Vec<Moved<'a>>)> {
    let (mut distance, mut moved) = (Distance::default(), Vec::new());
    for (task, name, was_done) in [
        (Task::Generate, "generate", !baseline.texts.is_empty()),
        (Task::Embed, "embed", !baseline.embeddings.is_empty()),
        (Task::Rank, "rank", !baseline.searches.is_empty()),
    ] {
        if was_done && !subject.does(task) {
            distance.add_lost(name);
        }
    }
    let texts = if subject.does(Task::Generate) { &baseline.texts[..] } else { &[] };
    let results = in_parallel(texts, |text| {
        let (tokens, named) = text.start(subject.context.saturating_sub(1));
        let scores = has_same_tokens.then(|| subject.scores(tokens, 1, &named)).transpose()?;
        Ok((scores, subject.answer(&text.request)?))
    })?;
    let spell = |token| {
        let text = subject.client.post("/detokenize", &json!({"tokens": [token]}));
        text.map_or_else(
            |_| format!("id {token}"),
            |it| format!("{} (id {token})", it.json["content"]),
        )
    };
    for (text, (scores, answer)) in texts.iter().zip(results) {
        let divergence = scores.map(|scores| distance.add_text(text, &scores, spell));
        if answer != text.answer {
            moved.push(Moved {
                name: &text.name,
                divergence,
                answers: [text.answer.clone(), answer],
            });
        }
    }
    if subject.does(Task::Embed) && !baseline.embeddings.is_empty() {
        let given: Vec<_> = baseline.embeddings.iter().map(|it| it.text.as_str()).collect();
        for (before, now) in
            baseline.embeddings.iter().zip(pooled::embed(&subject.client, &given)?.1)
        {
            distance.add_embedding(before, &now);
        }
    }
    for search in baseline.searches.iter().filter(|_| subject.does(Task::Rank)) {
        let documents: Vec<_> = search.documents.iter().map(String::as_str).collect();
        distance.add_search(search, &pooled::rank(&subject.client, &search.query, &documents)?.1);
    }
    Ok((distance, moved))
}

fn shown(mut moved: Vec<Moved>) -> Vec<String> {
    moved.sort_by(|a, b| {
        b.divergence.unwrap_or_default().total_cmp(&a.divergence.unwrap_or_default())
    });
    let mut lines = Vec::new();
    for Moved { name, divergence, answers: [before, after] } in moved.iter().take(ANSWERS_SHOWN) {
        let figure = divergence.map(|it| format!(", KL {}", rounded(it))).unwrap_or_default();
        lines.push(format!("moved     {}{figure}: before | after", excerpt(name, 60)));
        lines.extend(columns::side_by_side([before, after]).iter().map(|row| format!("  {row}")));
    }
    lines
}
