//! Proofs in which the model's own logits take part, so that answers are compared with each other.

use std::collections::BTreeSet;

use penstock_policy::SamplingLayer;
use serde_json::{Value, json};

use super::comparison::{Comparison, Evidence};
use crate::fields::{ANY_TEXT, Fields, Token, as_stated, grammar_of, is_random_seed_of};
use crate::outcome::{CheckError, Outcome};
use crate::route::Route;
use crate::subject::Subject;

const MOST_BIASED_TOKENS: usize = 64;
/// How far an answer is followed under a grammar, and how many of its choices at each step.
const CONSTRAINED_TOKENS: usize = 24;
const CONSTRAINED_CHOICES: usize = 32;

/// The other proofs omit one setting at a time. Real requests omit them all.
pub(super) fn whole_policy(subject: &Subject, route: Route, declared: &SamplingLayer) -> Outcome {
    let mut omitted = Fields::default().reporting(8).with(json!({"n_predict": 3, "seed": 1}));
    let mut stated = omitted.clone();
    for (parameter, value) in declared.request_values() {
        if !is_random_seed_of(parameter, &value) {
            omitted = omitted.without(parameter.field);
            stated = stated.set(parameter.field, as_stated(parameter, &value, subject.context));
        }
    }
    let prompt = &subject.short_prompt(route)?;
    let comparison = Comparison { subject, route, prompt };
    let answer = comparison.require_equal(
        || comparison.ask(&stated),
        || Ok(comparison.ask(&omitted)?.described("omitting the whole policy")),
        "as when the request states it",
    )?;
    comparison.require_in_text(&answer)?;
    Ok("a request that states none of it equals one that states it all".into())
}

/// The request cannot bring biases of its own. A negative presence penalty lifts the biased tokens
/// into view instead, once they are in the prompt.
pub(super) fn logit_bias(subject: &Subject, route: Route, declared: &Value) -> Outcome<Evidence> {
    let (mut biased, mut largest) = (BTreeSet::new(), 0f64);
    for entry in declared.as_array().into_iter().flatten() {
        match &entry[0] {
            Value::String(text) => {
                biased.extend(subject.pieces(text)?.iter().map(|piece| piece.id));
            }
            id => biased.extend(id.as_u64().map(|id| id as Token)),
        }
        largest = largest.max(entry[1].as_f64().unwrap_or_default().abs());
    }
    let mut unbiased =
        subject.plain.iter().rev().map(|piece| piece.id).filter(|id| !biased.contains(id));
    let (anchor, other) = (unbiased.next().zip(unbiased.next()))
        .ok_or_else(|| CheckError::Unproved("every plain token has a bias".into()))?;
    // The anchor between the tokens keeps them from merging in a chat message.
    let known = biased.iter().filter(|&&token| (token as usize) < subject.vocabulary);
    let shown = known.take(MOST_BIASED_TOKENS).flat_map(|&token| [token, anchor]);
    let prompt = &subject.prompt_of(route, &[vec![other, anchor], shown.collect()].concat())?;
    subject.require_room(prompt, 1)?;

    let lifted: BTreeSet<_> = prompt.history.iter().copied().collect();
    let temperature = 4.0 + largest / 16.0;
    let fields = subject.neutral().reporting(lifted.len()).with(json!({
        "samplers": ["penalties", "top_k", "temperature"], "top_k": lifted.len(),
        "presence_penalty": -64.0 * temperature, "repeat_last_n": prompt.history.len(),
        "temperature": temperature,
    }));
    let comparison = Comparison { subject, route, prompt };
    let answer = comparison.agree(&fields, "logit_bias", declared)?;
    let other = if biased.is_empty() { json!([[anchor, 8.0 * temperature]]) } else { json!([]) };
    if answer.draws.is_empty() || !comparison.differs(&answer, &fields, ("logit_bias", &other))? {
        return Err(CheckError::Unproved(
            "the biases changed nothing that the gate could see".into(),
        ));
    }
    match biased.difference(&lifted).count() {
        0 => Ok(comparison.evidence(
            fields,
            ("logit_bias", other),
            "acts as declared, not as another list",
        )),
        missed => {
            Err(CheckError::Unproved(format!("{missed} biased tokens did not fit in a prompt")))
        }
    }
}

/// A bias pushes for a token that the grammar or schema is unlikely to allow.
pub(super) fn constraint(
    subject: &Subject,
    route: Route,
    field: &str,
    declared: &Value,
) -> Outcome<Evidence> {
    let prompt = &subject.short_prompt(route)?;
    let comparison = Comparison { subject, route, prompt };
    let steps = subject.room_for(prompt, CONSTRAINED_TOKENS);
    for piece in [&subject.plain[subject.plain.len() - 1], &subject.plain[0]] {
        let pushing = Fields::neutral().preferring(&[piece.id]).reporting(CONSTRAINED_CHOICES);
        let omitted = pushing.set("n_predict", steps);
        let answer = comparison.agree(&omitted, field, declared)?;
        let any_text = json!(ANY_TEXT);
        if comparison.differs(&answer, &omitted, ("grammar", &any_text))? {
            let detail = "acts as declared, not as a grammar that allows anything";
            return Ok(comparison.evidence(omitted, ("grammar", any_text), detail));
        }
    }
    Err(CheckError::Unproved("it allowed every text that the gate pushed for".into()))
}

/// For a tenant that is locked to having no grammar or schema.
pub(super) fn freedom(subject: &Subject, route: Route) -> Outcome<Evidence> {
    let comparison = Comparison { subject, route, prompt: &subject.short_prompt(route)? };
    let fields = Fields::neutral().preferring(&[subject.plain[0].id]);
    let answer = comparison.agree(&fields, "grammar", &json!(ANY_TEXT))?;
    let narrow = json!(grammar_of(&subject.plain[1].text));
    if !comparison.differs(&answer, &fields, ("grammar", &narrow))? {
        return Err(CheckError::Unproved("no grammar acted differently".into()));
    }
    Ok(comparison.evidence(fields, ("grammar", narrow), "allows any text"))
}

/// A bias pushes for the end token.
pub(super) fn ignore_eos(subject: &Subject, route: Route, declared: bool) -> Outcome<Evidence> {
    let comparison = Comparison { subject, route, prompt: &subject.short_prompt(route)? };
    let fields = subject.neutral().preferring(&[subject.end_token()?, subject.plain[0].id]);
    let answer = comparison.agree(&fields, "ignore_eos", &declared.into())?;
    let other = json!(!declared);
    if !comparison.differs(&answer, &fields, ("ignore_eos", &other))? {
        return Err(CheckError::Unproved(
            "the locks keep the gate from forcing an end token".into(),
        ));
    }
    let detail = format!("acts as {declared}, not as {other}");
    Ok(comparison.evidence(fields, ("ignore_eos", other), &detail))
}
