//! Whether a caller's defaults leave an ordinary conversation a usable answer.
//!
//! A tiny or a base model writes nonsense, and passes. So the limit and the reverse prompts are held
//! to answers that any assistant gives, and a real answer counts against the declaration only if the
//! model does better without it.

use serde_json::{Value, json};

use super::cuts::{FEWEST_TOKENS, check_ends, check_json};
use super::template::{OWN_ROLES, names_own_role};
use super::turns::OTHER_ROLES;
use crate::fields::Fields;
use crate::markers;
use crate::outcome::{CheckError, Outcome};
use crate::route::{Generation, Route};
use crate::subject::Subject;

const QUESTIONS: [&str; 3] = ["Say hello.", "Name a river.", "What is snow?"];
const TOKENS_ASKED: u64 = 12;

#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    Empty,
    RoleName,
    SpecialToken,
}

pub(super) fn is_usable(subject: &Subject) -> Outcome {
    let limit = subject.props["default_generation_settings"]["params"]["n_predict"].as_u64();
    // A grammar says what an answer is, and may ask for one word.
    let is_free = !subject.defaults.is_constrained();
    if is_free {
        check_ends(subject, limit)?;
    }
    let tokens = limit.map_or(TOKENS_ASKED, |limit| limit.clamp(1, TOKENS_ASKED));
    let asking = Fields::default().set("n_predict", tokens);
    let seeded = |seed: usize| match subject.defaults.seed {
        penstock_policy::Seed::Random => asking.clone().set("seed", seed),
        penstock_policy::Seed::Fixed(_) => asking.clone(),
    };
    let ask = |(seed, question)| Route::Chat.send(&subject.client, &chat(question), seeded(seed));
    let answers: Vec<_> = QUESTIONS.into_iter().enumerate().map(ask).collect::<Outcome<_>>()?;

    if subject.defaults.json_schema.0.is_some() {
        check_json(subject, &answers, tokens)?;
    }
    let prompt = subject.rendered(&chat(QUESTIONS[0]))?;
    let common = flaw(&answers[0], &prompt).filter(|&first| {
        is_free && answers.iter().all(|answer| flaw(answer, &prompt) == Some(first))
    });
    if let Some(flaw) = common
        && let Some(cause) = cause(subject, flaw, &prompt, &asking)?
    {
        let expected = match flaw {
            Flaw::Empty => "some text",
            Flaw::RoleName => "an answer that does not begin with a role's name",
            Flaw::SpecialToken => "an answer with none of the template's markers",
        };
        let came = format!("{:?}, and the like for every question; {cause}", answers[0].text);
        return Err(answers[0].exchange.fail(expected, came));
    }
    if is_free && tokens < FEWEST_TOKENS {
        return Err(CheckError::Unproved(format!(
            "maxTokens cuts every answer at {tokens} tokens"
        )));
    }
    Ok(format!("{:?} gets {:?}", QUESTIONS[0], answers[0].text))
}

fn chat(question: &str) -> Value {
    json!({"messages": [{"role": "user", "content": question}]})
}

fn flaw(answer: &Generation, prompt: &str) -> Option<Flaw> {
    let text = answer.text.trim_start();
    let first_word = text.split([':', '\n']).next().unwrap_or_default().to_lowercase();
    let is_heading = first_word.len() < text.len();
    let is_of_template =
        |marker: &&str| markers::is_for_a_tokenizer(marker) && prompt.contains(marker);
    if text.is_empty() && answer.reasoning().trim().is_empty() {
        Some(Flaw::Empty)
    } else if is_heading && [&OWN_ROLES[..], &OTHER_ROLES].concat().contains(&first_word.trim()) {
        Some(Flaw::RoleName)
    } else {
        markers::all_in(text).iter().any(is_of_template).then_some(Flaw::SpecialToken)
    }
}

/// What in the declaration brings the flaw about. There is none if it is the model's own.
fn cause(
    subject: &Subject,
    flaw: Flaw,
    prompt: &str,
    asking: &Fields,
) -> Outcome<Option<&'static str>> {
    let ending = prompt.rsplit(QUESTIONS[0]).next().unwrap_or_default();
    if flaw == Flaw::RoleName && !names_own_role(ending) {
        return Ok(Some("the model opens its turn itself, so the chat template is not its own"));
    }
    // A tenant's adapters are among its defaults.
    let plain = subject.neutral().with(asking.clone().into_json()).set("temperature", 0);
    for question in QUESTIONS {
        let answer = Route::Chat.send(subject.unlocked()?, &chat(question), plain.clone())?;
        if self::flaw(&answer, prompt).is_some() {
            return Ok(None);
        }
    }
    Ok(Some("the model answers well without the declared sampling and reverse prompts"))
}
