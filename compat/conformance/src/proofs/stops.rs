//! Proofs of reverse prompts. A grammar forces the text, so the right answer is known outright.

use penstock_policy::LogitBias;
use serde_json::{Value, json};

use crate::fields::{Fields, NEVER, Token, grammar_of};
use crate::outcome::{CheckError, Outcome};
use crate::profile::Profile;
use crate::prompt::Prompt;
use crate::route::{Generation, Route};
use crate::subject::Subject;

/// The server is made to write most of the reverse prompt, then all of it, then more.
pub(super) fn reverse_prompt(subject: &Subject, route: Route, stop: &str) -> Outcome {
    let (before, whole) = around_stop(subject, stop)?;
    let forced = ForcedText::new(subject, route, &whole)?;
    let is_locked = subject.holds("stop");
    // Text that ends just there is proof enough. The other arms show that a request has a say.
    if !is_locked && (subject.profile == Profile::Full || route == Route::Native) {
        forced.expect_whole(Some(json!([NEVER])), "stating another stop")?;
        let own = json!(subject.defaults.stop);
        forced.ask(Some(own), "stating the reverse prompts as stop")?.expect_text(&before)?;
    }
    forced.expect_everywhere(None, "omitting stop", &before)?;
    let unless = if is_locked { "" } else { ", unless the request has stops of its own" };
    Ok(format!("text ends before {stop:?}{unless}"))
}

/// The service's reverse prompts, where a tenant's own replace them.
pub(super) fn replaced(subject: &Subject, route: Route, dropped: &[String]) -> Outcome {
    let filler = filler(subject, dropped)?;
    let texts = dropped.iter().map(|stop| format!("{filler}{stop}{filler}"));
    let free: Vec<_> = texts.filter(|text| first_stop(subject, text).is_none()).collect();
    if free.is_empty() {
        return Err(CheckError::Inert("the tenant's own would end the same texts".into()));
    }
    for text in free {
        let forced = ForcedText::new(subject, route, &text)?;
        let answer = forced.expect_whole(None, "omitting stop")?;
        // What follows the text of an endless answer is left to chance.
        if !(forced.is_endless && subject.is_by_chance()) {
            subject.mirror(&answer)?;
        }
    }
    Ok("the service's reverse prompts no longer end the text".into())
}

/// A request's own stops only add to locked ones.
pub(super) fn lock(subject: &Subject, route: Route) -> Outcome {
    let shortest = subject.defaults.stop.iter().min_by_key(|stop| stop.len());
    let stop = shortest.ok_or_else(|| CheckError::Inert("there is no reverse prompt".into()))?;
    let (before, whole) = around_stop(subject, stop)?;
    let mut forced = ForcedText::new(subject, route, &whole)?;
    let dodges = json!({"min_tokens": whole.len(), "include_stop_str_in_output": true});
    forced.fields = forced.fields.with(dodges);
    for other in [json!([NEVER]), json!(NEVER)] {
        forced.expect_everywhere(Some(other), "stating another stop", &before)?;
    }
    Ok(format!("text ends before {stop:?}, though the request has stops of its own"))
}

/// A text that this reverse prompt is the first to end, and the part that comes before it.
fn around_stop(subject: &Subject, stop: &str) -> Outcome<(String, String)> {
    let filler = filler(subject, &[])?;
    let near_miss = &stop[..stop.floor_char_boundary(stop.len().saturating_sub(1))];
    let stands_alone = |other: &String| other == stop || !stop.contains(other.as_str());
    let before = [format!("{filler}{near_miss}{filler}"), filler.into()]
        .into_iter()
        .find(|before| first_stop(subject, &format!("{before}{stop}")) == Some(before.len()))
        .filter(|_| subject.defaults.stop.iter().all(stands_alone))
        .ok_or_else(|| {
            CheckError::Inert("a shorter reverse prompt within it stops the text first".into())
        })?;
    let whole = format!("{before}{stop}{filler}");
    Ok((before, whole))
}

fn first_stop(subject: &Subject, text: &str) -> Option<usize> {
    subject.defaults.stop.iter().filter_map(|stop| text.find(stop.as_str())).min()
}

/// Text that is no part of any reverse prompt.
fn filler<'a>(subject: &'a Subject, more_stops: &[String]) -> Outcome<&'a str> {
    let stops = || subject.defaults.stop.iter().chain(more_stops);
    (subject.plain.iter().map(|piece| piece.text.trim()))
        .find(|filler| stops().all(|stop| !stop.contains(filler)))
        .ok_or_else(|| CheckError::Unproved("no plain token is free of reverse prompts".into()))
}

/// A request that makes the server write one text.
struct ForcedText<'a> {
    subject: &'a Subject,
    route: Route,
    prompt: Prompt,
    fields: Fields,
    text: &'a str,
    /// No end token may be drawn, so the grammar lets more follow the text.
    is_endless: bool,
}

impl<'a> ForcedText<'a> {
    fn new(subject: &'a Subject, route: Route, text: &'a str) -> Outcome<Self> {
        let defaults = &subject.defaults;
        let bans = subject.holds("logit_bias") && defaults.logit_bias.iter().any(LogitBias::bans);
        if subject.holds("grammar") || bans {
            return Err(CheckError::Unproved("the locks keep the gate from forcing a text".into()));
        }
        // The biases keep the server to the usual tokens, where the grammar alone would allow bytes.
        let mut tokens: Vec<Token> = Vec::new();
        for piece in subject.pieces(text)? {
            if !tokens.contains(&piece.id) {
                tokens.push(piece.id);
            }
        }
        let prompt = subject.short_prompt(route)?;
        subject.require_room(&prompt, text.len())?;
        let is_endless = subject.holds("ignore_eos") && defaults.ignore_eos;
        let tail =
            if is_endless { format!(" [{}]*", filler(subject, &[])?) } else { String::new() };
        let fields = (subject.neutral().preferring(&tokens).without("stop"))
            .with(json!({"grammar": grammar_of(text) + &tail, "n_predict": text.len()}));
        Ok(Self { subject, route, prompt, fields: subject.within_locks(fields), text, is_endless })
    }

    fn ask(&self, stop: Option<Value>, arm: &str) -> Outcome<Generation> {
        let fields = stop.into_iter().fold(self.fields.clone(), |all, stop| all.set("stop", stop));
        let answer = self.route.generate(&self.subject.client, &self.prompt, fields)?;
        Ok(answer.described(format!("{arm}, forced to write {:?}", self.text)))
    }

    fn expect_whole(&self, stop: Option<Value>, arm: &str) -> Outcome<Generation> {
        let answer = self.ask(stop, arm)?;
        if !(self.is_endless && answer.text.starts_with(self.text)) {
            answer.expect_text(self.text)?;
        }
        Ok(answer)
    }

    fn expect_everywhere(&self, stop: Option<Value>, arm: &str, text: &str) -> Outcome<()> {
        let answer = self.ask(stop, arm)?;
        answer.expect_text(text)?;
        self.subject.mirror(&answer)
    }
}
