//! Proofs of the sampler parameters that no policy can declare.

use penstock_policy::PARAMETERS;
use serde_json::json;

use crate::fields::{Fields, SCALE, grammar_of};
use crate::outcome::{CheckError, Outcome};
use crate::plan::Check;
use crate::prompt::Prompt;
use crate::route::{Generation, Route};
use crate::subject::{Subject, text_of};

pub(crate) fn checks() -> Vec<Check<'static>> {
    let rows = PARAMETERS.iter().filter(|parameter| parameter.name.is_none());
    let checks = rows.map(|parameter| {
        let prove = match parameter.field {
            "n_probs" | "post_sampling_probs" => probabilities,
            "grammar_lazy" | "grammar_triggers" => lazy_grammar,
            "preserved_tokens" => preserved_tokens,
            "min_tokens" => min_tokens,
            "stop_token_ids" | "include_stop_str_in_output" => stop_token,
            "bad_words" => bad_words,
            "allowed_token_ids" => allowed_tokens,
            "generation_prompt" => reasoning_budget,
            field if field.starts_with("reasoning_budget_") => reasoning_budget,
            _ => |_: &Subject| {
                Err(CheckError::Unproved("the gate has no proof for this field".into()))
            },
        };
        Check::new(format!("request.{}", parameter.field), prove)
    });
    checks.collect()
}

fn complete(subject: &Subject, fields: Fields) -> Outcome<Generation> {
    let prompt = Prompt::of_tokens(vec![subject.plain[7].id], [].into());
    Route::Native.generate(&subject.client, &prompt, fields)
}

fn probabilities(subject: &Subject) -> Outcome {
    let level: Vec<_> = subject.plain[..4].iter().map(|piece| (piece.id, SCALE)).collect();
    let answer = complete(subject, subject.neutral().reporting(3).set("logit_bias", json!(level)))?;
    let listed: Vec<_> = answer.draws.iter().flat_map(|draw| draw.probabilities.values()).collect();
    if listed.len() != 3 || listed.iter().any(|probability| (*probability - 0.25).abs() > 1e-3) {
        return Err(answer.exchange.fail("three candidates at 0.25", format!("{listed:?}")));
    }
    Ok("lists three of four level candidates".into())
}

/// Left alone, the server would write three tokens in turn. The second wakes the grammar.
fn lazy_grammar(subject: &Subject) -> Outcome {
    let pieces = &subject.plain[..4];
    let tokens: Vec<_> = pieces.iter().map(|piece| piece.id).collect();
    let constrained = format!("{}{}", pieces[1].text, pieces[3].text);
    let fields = Fields::neutral().preferring(&tokens).with(json!({
        "samplers": ["penalties"], "presence_penalty": 4.0 * SCALE, "repeat_last_n": 4,
        "n_predict": 3, "grammar": grammar_of(&constrained), "grammar_lazy": true,
        "grammar_triggers": [{"type": 2, "value": pieces[1].text}],
    }));
    complete(subject, fields)?.expect_text(&(text_of(&pieces[..1]) + &constrained))?;
    Ok("the grammar binds from its trigger on".into())
}

fn preserved_tokens(subject: &Subject) -> Outcome {
    let text = subject.props["eos_token"].as_str().unwrap_or_default();
    let fields = subject.neutral().preferring(&[subject.end_token()?]);
    complete(subject, fields.set("preserved_tokens", [text]))?.exchange.expect("/content", text)?;
    Ok("a forced control token shows in the text".into())
}

fn reasoning_budget(subject: &Subject) -> Outcome {
    let [thought, start, message, end] = [0, 1, 2, 3].map(|index| subject.plain[index].text.trim());
    let fields = subject.neutral().preferring(&[subject.plain[0].id]).with(json!({
        "n_predict": 8, "generation_prompt": start, "reasoning_budget_tokens": 2,
        "reasoning_budget_start_tag": start, "reasoning_budget_end_tags": [end],
        "reasoning_budget_message": message,
    }));
    let answer = complete(subject, fields)?;
    // Some tokenizers put a space before the message and the tag.
    let expected = [thought, thought, message, end, thought].concat();
    if !answer.text.replace(' ', "").starts_with(&expected) {
        let expected = format!("text that starts with {expected:?}, spaces aside");
        return Err(answer.exchange.fail(expected, format!("{:?}", answer.text)));
    }
    Ok("the message and the end tag are forced once the budget is spent".into())
}

fn min_tokens(subject: &Subject) -> Outcome {
    let piece = &subject.plain[0];
    let fields = subject.neutral().preferring(&[subject.end_token()?, piece.id]);
    let answer = complete(subject, fields.with(json!({"n_predict": 5, "min_tokens": 2})))?;
    answer.expect_text(&piece.text.repeat(2))?;
    Ok("a forced end token waits for two others".into())
}

fn stop_token(subject: &Subject) -> Outcome {
    let piece = &subject.plain[0];
    let fields = subject.neutral().preferring(&[piece.id]);
    let fields = fields.with(json!({"n_predict": 3, "stop_token_ids": [piece.id]}));
    complete(subject, fields.clone())?.expect_text("")?;
    complete(subject, fields.set("include_stop_str_in_output", true))?.expect_text(&piece.text)?;
    Ok("a forced stop token ends the text, and shows in it only on request".into())
}

fn bad_words(subject: &Subject) -> Outcome {
    let [first, second] = [0, 1].map(|index| &subject.plain[index]);
    let fields = subject.neutral().preferring(&[first.id, second.id]);
    let fields = fields.with(json!({"n_predict": 3, "bad_words": [[first.id, first.id]]}));
    complete(subject, fields)?.expect_text(&[first, second, first].map(|it| &*it.text).concat())?;
    Ok("the token that would complete a bad word gives way to the next best".into())
}

fn allowed_tokens(subject: &Subject) -> Outcome {
    let [first, second] = [0, 1].map(|index| &subject.plain[index]);
    let fields = subject.neutral().preferring(&[first.id]).set("allowed_token_ids", [second.id]);
    complete(subject, fields)?.expect_text(&second.text)?;
    Ok("a forced token gives way to the only one that is allowed".into())
}
