//! Proofs in which a request forces the text, so that the right answer is known outright.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::mirror::Way;
use crate::fields::SCALE;
use crate::outcome::{CheckError, Outcome};
use crate::route::{Generation, Route};
use crate::subject::Subject;

pub(super) fn ignore_eos(subject: &Subject, route: Route, declared: bool) -> Outcome {
    end_token_reply(subject, route, Some(declared), declared)?;
    end_token_reply(subject, route, Some(!declared), !declared)?;
    subject.mirror(&end_token_reply(subject, route, None, declared)?)?;
    Ok(format!("acts as {declared}, not as {}", !declared))
}

/// Offers the end token first and a plain one second, and expects the second only if `ignored`.
pub(crate) fn end_token_reply(
    subject: &Subject,
    route: Route,
    stated: Option<bool>,
    ignored: bool,
) -> Outcome<Generation> {
    let end = subject.end_token()?;
    let plain = &subject.plain[0];
    let fields = subject.neutral().preferring(&[end, plain.id]);
    let (fields, arm) = match stated {
        Some(value) => (fields.set("ignore_eos", value), format!("stating ignore_eos {value}")),
        None => (fields.without("ignore_eos"), "omitting ignore_eos".into()),
    };
    let came = route.generate(&subject.client, &subject.short_prompt(route)?, fields)?;
    let came = came.described(arm);
    came.expect_text(if ignored { &plain.text } else { "" })?;
    Ok(came)
}

/// Equal requests draw evenly from the plain tokens, unless a lock narrows the draw. They send
/// `overrides` whatever the locks.
pub(super) fn random_seed(subject: &Subject, route: Route, overrides: &Value) -> Outcome {
    for way in [(route, false)].into_iter().chain(subject.other_ways(route)) {
        random_seed_in(subject, route, way, overrides)?;
    }
    Ok("equal requests draw different tokens".into())
}

fn random_seed_in(subject: &Subject, route: Route, way: Way, overrides: &Value) -> Outcome<()> {
    const TRIES: u32 = 12;
    let steps = (32.0 / (subject.plain.len() as f64).log2()).ceil() as usize;
    let prompt = subject.short_prompt(route)?;
    subject.require_room(&prompt, steps)?;
    let biases: Vec<_> = subject.plain.iter().map(|piece| (piece.id, SCALE)).collect();
    let fields = subject.neutral().with(json!({"logit_bias": biases, "n_predict": steps}));
    let unseeded = subject.within_locks(fields.clone().without("seed")).with(overrides.clone());
    let ask = || way.0.generate(&subject.client, &prompt, unseeded.clone().set("stream", way.1));
    let first = ask()?;
    for _ in 0..TRIES {
        if ask()?.text != first.text {
            return Ok(());
        }
    }
    // Chance is ruled out only if seeds that differ never give one text twice.
    let mut texts = BTreeSet::new();
    for seed in 0..TRIES {
        let seeded = subject.ask_stating(route, &prompt, &fields, ("seed", &seed.into()))?;
        if !texts.insert(seeded.text) {
            return Err(CheckError::Unproved("the draw leaves too little to chance".into()));
        }
    }
    let exchange = first.exchange.described("sent again and again");
    Err(exchange.fail("different texts", format!("{:?} each time", first.text)))
}
