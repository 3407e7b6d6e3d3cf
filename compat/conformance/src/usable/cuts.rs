//! Limits and reverse prompts that end answers before they have said anything.

use serde_json::Value;

use crate::outcome::{CheckError, Outcome};
use crate::route::Generation;
use crate::subject::Subject;

/// The first words of ordinary answers.
const OPENINGS: [&str; 6] = ["The longest", "Hello there", "I think", "It is", "Here is", "To do"];
/// A reverse prompt that stands in half of these cuts most answers within a few words.
const SENTENCES: [&str; 6] = [
    "The capital of Japan is Tokyo",
    "Hello! How can I help you",
    "Water freezes into ice",
    "I think that it may rain",
    "Here is one way to start",
    "Yes, that is correct",
];
/// No sentence fits in fewer.
pub(super) const FEWEST_TOKENS: u64 = 4;

fn is_quota(subject: &Subject, limit: u64) -> bool {
    subject.max_tokens == Some(limit as usize)
}

pub(super) fn check_ends(subject: &Subject, limit: Option<u64>) -> Outcome<()> {
    const CUT: &str = "ordinary answers are cut at once";
    // An owner may mean a tenant to get a word or two.
    let is_ruinous =
        |&limit: &u64| limit < if is_quota(subject, limit) { 2 } else { FEWEST_TOKENS };
    if let Some(limit) = limit.filter(is_ruinous) {
        let source = if is_quota(subject, limit) { "maxTokens" } else { "-n" };
        let expected = "room for an answer, or a grammar for a short one";
        return Err(CheckError::failure(CUT, expected, format!("{source} {limit}")));
    }
    for (stop, opening) in subject.defaults.stop.iter().flat_map(|it| OPENINGS.map(|o| (it, o))) {
        // Inside a word, a stop cuts some answers and not this opening as such.
        let mut starts = opening.match_indices(' ').flat_map(|(at, _)| [at, at + 1]).chain([0]);
        if let Some(start) = starts.find(|&start| opening[start..].starts_with(stop.as_str())) {
            let expected = format!("an answer that may begin {opening:?}");
            let came = format!("{:?}, ended by the reverse prompt {stop:?}", &opening[..start]);
            return Err(CheckError::failure(CUT, expected, came));
        }
    }
    for stop in &subject.defaults.stop {
        let cut: Vec<_> = SENTENCES.iter().filter_map(|it| Some((it, it.find(stop)?))).collect();
        if let [(sentence, end), _, _, ..] = cut[..] {
            let came = format!("{:?}, ended by the reverse prompt {stop:?}", &sentence[..end]);
            return Err(CheckError::failure(CUT, format!("an answer such as {sentence:?}"), came));
        }
    }
    Ok(())
}

/// A schema says what a whole answer is. A long one may well pass any limit, so only what ends every
/// answer at once counts: a tiny limit, or a reverse prompt of punctuation.
pub(super) fn check_json(subject: &Subject, answers: &[Generation], tokens: u64) -> Outcome<()> {
    let cause = |answer: &Generation| {
        serde_json::from_str::<Value>(&answer.text).err()?;
        if answer.exchange.json["choices"][0]["finish_reason"] == "length" {
            return (tokens < FEWEST_TOKENS).then(|| format!("a limit of {tokens} tokens"));
        }
        // Space before the JSON has begun is the model's own whim.
        let can_cut = |stop: &&String| {
            let is_whim = stop.trim().is_empty() && answer.text.trim().is_empty();
            !is_whim && !stop.contains(char::is_alphanumeric)
        };
        subject
            .defaults
            .stop
            .iter()
            .find(can_cut)
            .map(|stop| format!("a reverse prompt such as {stop:?}"))
    };
    let Some(causes) = answers.iter().map(cause).collect::<Option<Vec<_>>>() else { return Ok(()) };
    let came =
        format!("{:?}, and the like for every question, cut by {}", answers[0].text, causes[0]);
    Err(answers[0].exchange.fail("JSON that completes the schema", came))
}
