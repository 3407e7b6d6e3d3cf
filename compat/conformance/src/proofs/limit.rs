//! The proof of a tenant's `maxTokens`.

use serde_json::json;

use crate::fields::Fields;
use crate::outcome::{CheckError, Outcome};
use crate::profile::Profile;
use crate::route::Route;
use crate::subject::Subject;

/// Only an answer of the limit's length can prove it, and the short profile writes none longer.
pub(super) const LONGEST_IN_SHORT: usize = 64;

/// A request that would go on for ever asks for one token more, for no limit, or says nothing.
pub(super) fn max_tokens(subject: &Subject, route: Route, limit: usize) -> Outcome {
    let prompt = Subject { max_tokens: None, ..subject.clone() }.short_prompt(route)?;
    if prompt.history.len() + limit >= subject.context {
        return Err(CheckError::Inert(format!(
            "the context of {} tokens ends first",
            subject.context
        )));
    }
    let asking = |name, count: i64| Fields::default().set(name, count);
    let name = match route {
        Route::Completions => "max_tokens",
        Route::Chat => "max_completion_tokens",
        _ => "n_predict",
    };
    let mut arms = vec![asking(name, limit as i64 + 1)];
    if subject.profile == Profile::Full || route == Route::Chat {
        arms.push(Fields::default());
    }
    if subject.profile == Profile::Full {
        arms.push(asking("n_predict", -1));
    }

    let piece = &subject.plain[0];
    // Once a locked constraint is complete, it allows nothing but an end token.
    let must_end = subject.holds("grammar") && subject.defaults.is_constrained();
    let endless = subject.neutral().preferring(&[piece.id]).with(json!({"ignore_eos": !must_end}));
    let mut reached = false;
    for arm in arms.into_iter().map(Fields::into_json) {
        let fields = endless.clone().without("n_predict").with(arm.clone());
        let answer = subject.ask(route, &prompt, &fields)?.described(format!("asking for {arm}"));
        let counted = answer.tokens.unwrap_or_default();
        let is_forced = !subject.holds("logit_bias") && !subject.holds("grammar");
        let written = if is_forced { answer.text.matches(&piece.text).count() } else { 0 };
        let length = counted.max(written);
        if length > limit {
            return Err(answer.exchange.fail(format!("at most {limit} tokens"), length));
        }
        if length < limit && subject.locks.is_none() && arm[name] == limit + 1 {
            return Err(answer.exchange.fail(format!("{limit} tokens"), length));
        }
        reached |= length == limit;
        // Only the length can be compared of a text that chance decides.
        for (other, is_streamed) in subject.other_ways(route).filter(|_| !arm[name].is_null()) {
            let fields = answer.fields.clone().set("stream", is_streamed);
            let came = other.generate(&subject.client, &prompt, fields)?;
            let written = came.text.matches(&piece.text).count();
            let length = if is_forced { written } else { came.tokens.unwrap_or_default() };
            if length > limit {
                let came = came.described(format!("asking for {arm}"));
                return Err(came.exchange.fail(format!("at most {limit} tokens"), length));
            }
        }
    }
    if !reached {
        return Err(CheckError::Unproved(
            "under the locks, the text ended before the limit".into(),
        ));
    }
    Ok(format!("a request for more gets {limit} tokens"))
}
