//! What an owner's check gives the model.

use penstock_policy::OwnerCheck;
use serde_json::{Value, json};

use crate::route::Route;

/// The route that takes it, and the fields that carry its prompt.
pub(crate) fn input(check: &OwnerCheck) -> (Route, Value) {
    match &check.messages {
        Some(messages) => (Route::Chat, json!({"messages": messages})),
        None => (Route::Native, json!({"prompt": check.prompt})),
    }
}

pub(crate) fn last_text(check: &OwnerCheck) -> &str {
    let last = check.messages.iter().flatten().last().map(|message| message.content.as_str());
    check.prompt.as_deref().or(last).unwrap_or_default()
}
