//! The routes that take a conversation, and the other paths of each route.

use serde_json::json;

use super::conversation;
use crate::fields::Fields;
use crate::outcome::{CheckError, Outcome};
use crate::route::{Generation, Route};
use crate::subject::Subject;

const ALIASES: [(Route, &str); 3] = [
    (Route::Native, "/completions"),
    (Route::Chat, "/chat/completions"),
    (Route::Responses, "/responses"),
];

pub(super) fn chat(subject: &Subject) -> Outcome {
    conversation::is_read(subject, Route::Chat)?;
    Ok("reads a whole conversation".into())
}

pub(super) fn text_only(subject: &Subject, route: Route) -> Outcome {
    require_penstock(subject)?;
    let (prompt, piece) = (subject.short_prompt(Route::Chat)?, &subject.plain[0]);
    let fields = subject.neutral().preferring(&[piece.id]);
    subject.mirror_on(route, &Route::Chat.generate(&subject.client, &prompt, fields)?)?;
    // A forced token would survive any temperature.
    subject.mirror_on(route, &drawn(subject, Route::Chat)?)?;
    conversation::is_read(subject, route)?;
    Ok("reads a whole conversation, and draws what a chat does, streamed or not".into())
}

pub(super) fn aliases(subject: &Subject) -> Outcome {
    require_penstock(subject)?;
    for (route, alias) in ALIASES {
        let usual = drawn(subject, route)?;
        subject.mirror_at(alias, &usual)?;
    }
    Ok("each route draws alike under its other path".into())
}

fn drawn(subject: &Subject, route: Route) -> Outcome<Generation> {
    let prompt = subject.short_prompt(if route == Route::Native { route } else { Route::Chat })?;
    let fields = json!({"n_predict": subject.room_for(&prompt, 8), "seed": 1});
    route.generate(&subject.client, &prompt, Fields::default().with(fields))
}

fn require_penstock(subject: &Subject) -> Outcome<()> {
    if subject.text_only_routes(Route::Chat).is_empty() {
        let reason = "only Penstock takes sampler fields on all of these routes";
        return Err(CheckError::Reported(reason.into()));
    }
    Ok(())
}
