//! The Anthropic and Responses routes.

use serde_json::json;

use crate::fields::Fields;
use crate::outcome::{CheckError, Outcome};
use crate::route::Route;
use crate::subject::Subject;

pub(super) fn text_only(subject: &Subject, route: Route) -> Outcome {
    if subject.text_only_routes(Route::Chat).is_empty() {
        let reason = "only Penstock takes sampler fields there, so no setting is proved on it";
        return Err(CheckError::Reported(reason.into()));
    }
    let (prompt, piece) = (subject.short_prompt(Route::Chat)?, &subject.plain[0]);
    let fields = subject.neutral().preferring(&[piece.id]);
    let chat = Route::Chat.generate(&subject.client, &prompt, fields.clone())?;
    let whole = route.generate(&subject.client, &prompt, fields.clone())?;
    whole.expect_text(&chat.text)?;
    route.stream(&subject.client, &prompt, fields)?.expect_text(&chat.text)?;
    let usage = &whole.exchange.json["usage"];
    let read = ["input_tokens", "cache_read_input_tokens"].map(|name| usage[name].as_u64());
    if read.into_iter().flatten().sum::<u64>() != prompt.history.len() as u64 {
        let expected = format!("a prompt of {} tokens, as a chat has", prompt.history.len());
        return Err(whole.exchange.fail(expected, usage));
    }
    // A forced token would survive any temperature.
    let drawn =
        Fields::default().with(json!({"n_predict": subject.room_for(&prompt, 8), "seed": 1}));
    subject.mirror_on(route, &Route::Chat.generate(&subject.client, &prompt, drawn)?)?;
    Ok("reads a chat's prompt, and draws what a chat does, streamed or not".into())
}
