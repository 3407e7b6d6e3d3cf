//! Whether the chat template marks its turns with the model's own special tokens.

use serde_json::json;

use super::template::{ANSWER, LAST, between, render, three_turns};
use super::turns::Turns;
use crate::fields::Token;
use crate::markers;
use crate::outcome::{CheckError, Outcome};
use crate::route::Route;
use crate::subject::Subject;

pub(super) fn agree(subject: &Subject) -> Outcome {
    let origin = &subject.props["chat_template_origin"];
    if origin["from"] == "default" {
        return Err(CheckError::Reported("the model has no template, so chats use ChatML".into()));
    }
    let (exchange, prompt) = render(subject, &json!({"messages": three_turns()}))?;
    let refusal = |expected: String| exchange.fail(expected, format!("{prompt:?}"));
    let used = Markers::of(subject, &prompt)?;
    let turns = Turns::of(&prompt);
    if let Some(example) = origin["model_example"].as_str() {
        let own = Markers::of(subject, example)?;
        // A template may well leave out the model's reasoning.
        let is_lost = |marker: &&str| !prompt.contains(marker) && !marker.contains("think");
        let lost: Vec<_> =
            own.tokens.iter().map(|it| it.0).chain(own.plain).filter(is_lost).collect();
        if !lost.is_empty() {
            let lost = lost.join(" ");
            return Err(refusal(format!(
                "turns marked with {lost}, as in the model's own template"
            )));
        }
        if let Some(marker) = used.plain.iter().find(|marker| !example.contains(**marker)) {
            return Err(refusal(format!("no {marker}, which is no token of this model")));
        }
        let both = turns.as_ref().zip(Turns::of_example(example));
        if let Some([ours, own]) = both.and_then(|(ours, own)| ours.departure(&own)) {
            let expected = format!("{own:?} after a turn, as in the model's own template");
            return Err(exchange.fail(expected, format!("{ours:?}")));
        }
    }

    let closing = between(&prompt, ANSWER, LAST).unwrap_or_default();
    let closers: Vec<_> = used.tokens.iter().filter(|(text, _)| closing.contains(text)).collect();
    match (&closers[..], used.plain.first()) {
        ([], None) => return Ok("it marks no turn with a special token".into()),
        ([], Some(marker)) => {
            return Err(refusal(format!(
                "answers closed by a token of this model; {marker} belongs to another's template"
            )));
        }
        _ => {}
    }
    for (text, token) in &closers {
        if ends_an_answer(subject, *token)? {
            if turns.is_some_and(|turns| turns.is_closed_by(text)) {
                return Err(refusal(format!(
                    "a prompt that leaves the answer open, with no {text}"
                )));
            }
            return Ok(format!("its turns have the model's tokens, and {text} ends an answer"));
        }
    }
    Err(refusal(format!(
        "answers closed by an end token; {} is none, so they would run on into the next turn",
        closers[0].0
    )))
}

/// The markers in a prompt.
struct Markers<'a> {
    tokens: Vec<(&'a str, Token)>,
    /// They look like special tokens, and this model reads them as text.
    plain: Vec<&'a str>,
}

impl<'a> Markers<'a> {
    fn of(subject: &Subject, prompt: &'a str) -> Outcome<Self> {
        let (mut tokens, mut plain) = (Vec::new(), Vec::new());
        for marker in markers::all_in(prompt) {
            let request = json!({"content": marker, "add_special": false, "parse_special": true});
            match subject.client.post("/tokenize", &request)?.read::<Vec<Token>>("/tokens")?[..] {
                [token] => tokens.push((marker, token)),
                _ => plain.extend(Some(marker).filter(|it| markers::is_for_a_tokenizer(it))),
            }
        }
        Ok(Self { tokens, plain })
    }
}

fn ends_an_answer(subject: &Subject, token: Token) -> Outcome<bool> {
    let fields = subject.neutral().preferring(&[token]);
    let answer = Route::Native.generate(
        subject.unlocked()?,
        &subject.short_prompt(Route::Native)?,
        fields,
    )?;
    Ok(answer.exchange.json["stop_type"] == "eos")
}
