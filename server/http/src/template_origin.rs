//! Where the chat template came from, so that a gate can hold it to the model's own.

use penstock_model::{Chat, ChatTemplate, Model};
use serde::Serialize;
use serde_json::json;

#[derive(Serialize)]
#[serde(tag = "from", rename_all = "snake_case")]
pub enum TemplateOrigin {
    Model,
    /// `ChatML`, for a model that has none.
    Default,
    Flag {
        /// A short conversation in the model's own template, if it has one that works.
        model_example: Option<String>,
        /// It leaves out a system message in silence, where the model's own template shows it.
        drops_system: bool,
    },
}

impl TemplateOrigin {
    pub fn of(template: &ChatTemplate, model: &Model) -> Self {
        let own = model.chat_template().ok();
        if own.as_ref().is_some_and(|own| own.source() == template.source()) {
            return if model.has_chat_template() { Self::Model } else { Self::Default };
        }
        let messages = [("user", "(1)"), ("assistant", "(2)"), ("user", "(3)")]
            .map(|(role, content)| json!({"role": role, "content": content}));
        let own = own.filter(|_| model.has_chat_template());
        Self::Flag {
            drops_system: own.as_ref().and_then(shows_system) == Some(true)
                && shows_system(template) == Some(false),
            model_example: own.and_then(|own| own.render(&Chat::new(&messages)).ok()),
        }
    }
}

/// Nothing if it refuses one.
fn shows_system(template: &ChatTemplate) -> Option<bool> {
    const MARK: &str = "Mind the sluice";
    let messages =
        [json!({"role": "system", "content": MARK}), json!({"role": "user", "content": "Hi"})];
    Some(template.render(&Chat::new(&messages)).ok()?.contains(MARK))
}
