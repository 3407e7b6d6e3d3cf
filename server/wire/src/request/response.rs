//! What only the Responses API asks of its reply.

use std::collections::HashMap;

use serde_json::value::RawValue;

pub struct ResponseOptions {
    /// The fields of the request that go back as they came.
    pub repeated: Vec<(&'static str, Box<RawValue>)>,
    pub tools: ToolOrigins,
    /// Whether reasoning comes as `encrypted_content` too.
    pub packs_reasoning: bool,
    /// The JSON of the conversation's items, if the response is to be stored.
    pub items: Option<Vec<Box<str>>>,
    /// Where among them a final assistant message begins.
    pub(crate) last_answer: Option<usize>,
}

/// By the name that the model knows each tool by.
pub type ToolOrigins = HashMap<String, ToolOrigin>;

/// A tool as the client knows it.
#[derive(Clone)]
pub struct ToolOrigin {
    pub name: String,
    pub group: Option<String>,
    /// Whether it takes free text, which the model writes as a function's one argument.
    pub is_custom: bool,
}

impl ResponseOptions {
    pub(crate) fn item_bytes(&self) -> usize {
        self.items.iter().flatten().map(|json| json.len()).sum()
    }

    /// A response repeats the message that it continues, so that is stored only as its output.
    pub(crate) fn continue_last_answer(&mut self) {
        if let Some((items, start)) = self.items.as_mut().zip(self.last_answer) {
            items.truncate(start);
        }
    }

    /// What the last event of a response writes or stores of its request.
    pub fn repeated_bytes(&self) -> usize {
        self.repeated.iter().map(|(_, json)| json.get().len()).sum::<usize>() + self.item_bytes()
    }
}
