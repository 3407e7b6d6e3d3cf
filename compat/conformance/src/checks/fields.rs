//! Checks of the request fields that no sampler stage reads.

use serde::Deserialize;
use serde_json::json;

use crate::fields::{ANY_TEXT, Fields, SCALE, Token, grammar_of};
use crate::outcome::Outcome;
use crate::prompt::Prompt;
use crate::proofs::{end_token_reply, on_every_route};
use crate::route::{Generation, Route};
use crate::subject::{Piece, Subject, text_of};

fn complete(subject: &Subject, fields: Fields) -> Outcome<Generation> {
    Route::Native.generate(&subject.client, &subject.short_prompt(Route::Native)?, fields)
}

/// Forces the first plain token, again and again.
fn forcing(subject: &Subject) -> (&Piece, Fields) {
    let piece = &subject.plain[0];
    (piece, subject.neutral().preferring(&[piece.id]))
}

pub(super) fn stream(subject: &Subject) -> Outcome {
    let (piece, fields) = forcing(subject);
    on_every_route(subject, |route| {
        let prompt = subject.short_prompt(route)?;
        let answer = route.stream(&subject.client, &prompt, fields.clone().set("n_predict", 2))?;
        answer.expect_text(&piece.text.repeat(2))?;
        Ok("the frames add up to the forced text".into())
    })
}

pub(super) fn n_predict(subject: &Subject) -> Outcome {
    let (piece, fields) = forcing(subject);
    for (name, count) in [("n_predict", 3), ("max_tokens", 2), ("max_completion_tokens", 1)] {
        let answer = complete(subject, fields.clone().without("n_predict").set(name, count))?;
        answer
            .described(format!("stating {name} {count}"))
            .expect_text(&piece.text.repeat(count))?;
    }
    Ok("limits the tokens, under each of its names".into())
}

pub(super) fn return_tokens(subject: &Subject) -> Outcome {
    let (piece, fields) = forcing(subject);
    for (wanted, tokens) in [(true, vec![piece.id]), (false, vec![])] {
        let answer = complete(subject, fields.clone().set("return_tokens", wanted))?;
        answer.exchange.expect("/tokens", tokens)?;
    }
    Ok("lists the forced token, when asked".into())
}

pub(super) fn n_probs(subject: &Subject) -> Outcome {
    #[derive(Deserialize)]
    struct Candidate {
        id: Token,
        logprob: f64,
    }
    let (piece, fields) = forcing(subject);
    let answer = complete(subject, fields.set("n_probs", 3))?.exchange;
    let chosen: Candidate = answer.read("/completion_probabilities/0")?;
    let top: Vec<Candidate> = answer.read("/completion_probabilities/0/top_logprobs")?;
    let mass: f64 = top.iter().map(|candidate| candidate.logprob.exp()).sum();
    let ranked = top.is_sorted_by(|a, b| a.logprob >= b.logprob && a.id != b.id);
    let placed = match top.iter().find(|candidate| candidate.id == chosen.id) {
        Some(listed) => listed.logprob == chosen.logprob,
        None => top.iter().all(|candidate| candidate.logprob >= chosen.logprob),
    };
    if chosen.id != piece.id || top.len() != 3 || mass > 1.001 || !ranked || !placed {
        let expected = "the forced token, and the three likeliest in order";
        return Err(answer.fail(expected, &answer.json["completion_probabilities"]));
    }
    Ok("ranks the likeliest tokens, and places a forced one among or below them".into())
}

pub(super) fn logit_bias(subject: &Subject) -> Outcome {
    let [first, second] = [&subject.plain[0], &subject.plain[1]];
    let banning = json!([[first.id, 2.0 * SCALE], [second.id, SCALE], [first.id, false]]);
    let as_object = json!({first.id.to_string(): 2.0 * SCALE, second.id.to_string(): SCALE});
    for (biases, winner) in [(as_object, first), (banning, second)] {
        complete(subject, subject.neutral().set("logit_bias", biases))?
            .expect_text(&winner.text)?;
    }
    Ok("forces and bans tokens, as a list or an object".into())
}

pub(super) fn ignore_eos(subject: &Subject) -> Outcome {
    for ignored in [true, false] {
        end_token_reply(subject, Route::Native, Some(ignored), ignored)?;
    }
    Ok("decides whether a forced end token ends the text".into())
}

/// The stop string spans two tokens, so the first must be held back.
pub(super) fn stop(subject: &Subject) -> Outcome {
    let pieces = &subject.plain[..3];
    let tokens: Vec<_> = pieces.iter().map(|piece| piece.id).collect();
    let prompt = Prompt::of_tokens(vec![subject.plain[3].id], [].into());
    // Each token, once drawn, gives way to the next.
    let fields = subject.neutral().preferring(&tokens).with(json!({
        "samplers": ["penalties"], "presence_penalty": 4.0 * SCALE, "repeat_last_n": 4,
        "n_predict": 3, "stop": [text_of(&pieces[1..])],
    }));
    Route::Native
        .generate(&subject.client, &prompt, fields.clone())?
        .expect_text(&pieces[0].text)?;
    Route::Native.stream(&subject.client, &prompt, fields)?.expect_text(&pieces[0].text)?;
    Ok("cuts the text before a stop of two tokens, streamed or not".into())
}

pub(super) fn grammar(subject: &Subject) -> Outcome {
    let [favourite, allowed] = [&subject.plain[0], &subject.plain[1]];
    let fields = Fields::neutral().preferring(&[favourite.id, allowed.id]);
    for (grammar, winner) in [(grammar_of(&allowed.text), allowed), (ANY_TEXT.into(), favourite)] {
        complete(subject, fields.clone().set("grammar", grammar))?.expect_text(&winner.text)?;
    }
    Ok("overrules a forced token that it does not allow".into())
}

pub(super) fn json_schema(subject: &Subject) -> Outcome {
    let fields = Fields::neutral().preferring(&[subject.plain[0].id]);
    let answer = complete(subject, fields.with(json!({"json_schema": {"const": 7}})))?;
    answer.expect_text("7")?;
    Ok("overrules a forced token with the one value that it allows".into())
}
