//! Whether and how much a model reasons, in the spellings of the services that clients were made for.

use crate::read::{
    AtLeast, Either, Json, Kind, Read, Reading, any_of, object, unimplemented, words,
};

object! {
    pub struct ThinkingOptions {
        enable_thinking: Option<bool>,
        reasoning_effort: Option<String>,
        /// As Anthropic spells it.
        thinking: Option<Switch<Thinking>>,
        /// As the Responses API and `OpenRouter` spell it.
        reasoning: Option<Switch<Either<String, Reasoning>>>,
    }
}

object! {
    pub struct Thinking {
        kind as "type": ThinkingKind,
        budget_tokens: Option<AtLeast<0>>,
    }
}

object! {
    pub struct Reasoning {
        enabled: Option<bool>,
        effort: Option<String>,
        max_tokens: Option<AtLeast<0>>,
    }
}

words! {
    pub enum ThinkingKind { Enabled = "enabled" | "adaptive" | "between_tools", Disabled = "disabled", }
    else unimplemented
}

/// A boolean, or else details.
pub enum Switch<T> {
    Plain(bool),
    Detailed(T),
}

#[derive(Default)]
pub struct Asked {
    pub is_enabled: Option<bool>,
    pub effort: Option<String>,
    pub budget: Option<usize>,
}

impl ThinkingOptions {
    /// `effort` is from an API's own field.
    pub fn asked(self, effort: Option<String>) -> Asked {
        let (is_enabled, budget) = match self.thinking {
            Some(Switch::Plain(is_enabled)) => (Some(is_enabled), None),
            Some(Switch::Detailed(it)) => {
                (Some(it.kind == ThinkingKind::Enabled), it.budget_tokens)
            }
            None => (None, None),
        };
        let blank = Reasoning { enabled: None, effort: None, max_tokens: None };
        let reasoning = match self.reasoning {
            Some(Switch::Plain(enabled)) => Reasoning { enabled: Some(enabled), ..blank },
            Some(Switch::Detailed(Either::Short(effort))) => {
                Reasoning { effort: Some(effort), ..blank }
            }
            Some(Switch::Detailed(Either::Long(reasoning))) => reasoning,
            None => blank,
        };
        let mut effort = effort.or(reasoning.effort).or(self.reasoning_effort);
        let is_off = effort.take_if(|effort| effort == "none").map(|_| false);
        Asked {
            is_enabled: is_off.or(is_enabled).or(reasoning.enabled).or(self.enable_thinking),
            effort,
            budget: budget.or(reasoning.max_tokens).and_then(AtLeast::count),
        }
    }
}

impl<T: Read> Read for Switch<T> {
    fn read(json: Json) -> Reading<Self> {
        match json.kind() {
            Kind::Boolean => bool::read(json).map(Self::Plain),
            _ => T::read(json).map(Self::Detailed),
        }
    }

    fn schema() -> serde_json::Value {
        any_of([bool::schema(), T::schema()])
    }
}
