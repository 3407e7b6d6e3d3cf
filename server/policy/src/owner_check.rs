//! The checks that a service's owner adds to the gate.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::PolicyError;
use crate::file::read_file;

const MAX_PROMPT: usize = 8192;
const MAX_MESSAGES: usize = 32;
const MAX_CONTAINS: usize = 1024;
const MAX_TOKENS: u32 = 4096;

/// A prompt or a conversation, and text that its answer must contain before a revision gets traffic.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
// A structural schema cannot forbid other keys; the API server does that itself.
#[cfg_attr(feature = "schema", schemars(!deny_unknown_fields))]
#[cfg_attr(feature = "schema", schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.prompt) != has(self.messages)", "message": ONE_INPUT},
])))]
pub struct OwnerCheck {
    /// The text to complete, with no chat template.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(length(min = 1, max = MAX_PROMPT)))]
    pub prompt: Option<String>,
    /// The conversation to answer, in place of a prompt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(length(min = 1, max = MAX_MESSAGES)))]
    pub messages: Option<Vec<CheckMessage>>,
    /// The tenant to ask as. The service itself when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(length(min = 1, max = 253)))]
    pub tenant: Option<String>,
    /// Text that the completion must contain. Case matters.
    #[cfg_attr(feature = "schema", schemars(length(min = 1, max = MAX_CONTAINS)))]
    pub contains: String,
    /// The most tokens to generate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schema", schemars(range(min = 1, max = MAX_TOKENS)))]
    pub max_tokens: Option<u32>,
}

const ONE_INPUT: &str = "give either prompt or messages";

/// One turn of a conversation.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "schema", schemars(!deny_unknown_fields))]
pub struct CheckMessage {
    /// system, user or assistant.
    pub role: CheckRole,
    /// Its text.
    #[cfg_attr(feature = "schema", schemars(length(min = 1, max = MAX_PROMPT)))]
    pub content: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum CheckRole {
    System,
    User,
    Assistant,
}

impl OwnerCheck {
    /// Reads a YAML or JSON file that lists checks. Errors start with its path.
    pub fn read_list(path: impl AsRef<Path>) -> Result<Vec<Self>, PolicyError> {
        let path = path.as_ref();
        let checks: Vec<Self> = read_file(path, "[]")?;
        for (number, check) in (1..).zip(&checks) {
            if let Some(fault) = check.fault() {
                let path = path.display();
                return Err(PolicyError::Declaration(format!("{path}: check {number}: {fault}")));
            }
        }
        Ok(checks)
    }

    fn fault(&self) -> Option<String> {
        match (&self.prompt, &self.messages) {
            (Some(_), None) => {}
            (None, Some(messages)) if (1..=MAX_MESSAGES).contains(&messages.len()) => {}
            (None, Some(_)) => {
                return Some(format!("messages must have 1 to {MAX_MESSAGES} items"));
            }
            _ => return Some(ONE_INPUT.into()),
        }
        let contents =
            self.messages.iter().flatten().map(|it| ("content", &it.content, MAX_PROMPT));
        (self.prompt.iter().map(|prompt| ("prompt", prompt, MAX_PROMPT)))
            .chain(contents)
            .chain([("contains", &self.contains, MAX_CONTAINS)])
            .find(|(_, text, most)| !(1..=*most).contains(&text.chars().count()))
            .map(|(key, _, most)| format!("{key} must have 1 to {most} characters"))
            .or_else(|| {
                let tokens = self.max_tokens.filter(|tokens| !(1..=MAX_TOKENS).contains(tokens))?;
                Some(format!("maxTokens must be from 1 to {MAX_TOKENS}, but is {tokens}"))
            })
    }
}
