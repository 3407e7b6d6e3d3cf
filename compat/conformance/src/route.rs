//! The routes that generate, behind one shape.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::client::{Client, Exchange};
use crate::draw::Draw;
use crate::fields::{Fields, Token};
use crate::outcome::Outcome;
use crate::prompt::Prompt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    Native,
    Completions,
    Chat,
}

pub(crate) struct Generation {
    route: Route,
    pub exchange: Exchange,
    pub text: String,
    /// Empty unless the request asked for them.
    pub draws: Vec<Draw>,
}

#[derive(Deserialize)]
struct ReportedDraw {
    id: Token,
    top_probs: Vec<ReportedCandidate>,
}

#[derive(Deserialize)]
struct ReportedCandidate {
    id: Token,
    prob: f64,
}

impl Route {
    pub const ALL: [Self; 3] = [Self::Native, Self::Completions, Self::Chat];

    pub fn path(self) -> &'static str {
        match self {
            Self::Native => "/completion",
            Self::Completions => "/v1/completions",
            Self::Chat => "/v1/chat/completions",
        }
    }

    pub fn text_pointer(self) -> &'static str {
        match self {
            Self::Native => "/content",
            Self::Completions => "/choices/0/text",
            Self::Chat => "/choices/0/message/content",
        }
    }

    /// A chat's parser may drop the space that follows a reasoning block.
    pub fn is_text(self, text: &str, expected: &str) -> bool {
        text == expected || self == Self::Chat && text == expected.trim_start()
    }

    pub fn count_pointer(self) -> &'static str {
        match self {
            Self::Native => "/tokens_predicted",
            Self::Completions | Self::Chat => "/usage/completion_tokens",
        }
    }

    pub fn body(self, prompt: &Prompt, mut fields: Fields) -> Value {
        let candidates = fields.get("n_probs").clone();
        if self == Self::Chat && !candidates.is_null() {
            fields =
                fields.without("n_probs").set("logprobs", true).set("top_logprobs", candidates);
        }
        fields.with(prompt.input.clone()).into_json()
    }

    pub fn generate(self, client: &Client, prompt: &Prompt, fields: Fields) -> Outcome<Generation> {
        let reporting = fields.get("post_sampling_probs") == true;
        let exchange = client.post(self.path(), &self.body(prompt, fields))?;
        let draws = if reporting { self.draws(&exchange)? } else { Vec::new() };
        Ok(Generation { route: self, text: exchange.read(self.text_pointer())?, draws, exchange })
    }

    fn draws(self, exchange: &Exchange) -> Outcome<Vec<Draw>> {
        let pointer = match self {
            Self::Native => "/completion_probabilities",
            Self::Completions | Self::Chat => "/choices/0/logprobs/content",
        };
        let reported: Option<Vec<ReportedDraw>> = exchange.read(pointer)?;
        let draws = reported.into_iter().flatten().map(|draw| Draw {
            token: draw.id,
            probabilities: draw.top_probs.iter().map(|top| (top.id, top.prob)).collect(),
        });
        Ok(draws.collect())
    }

    /// Asks for a stream. The text is that of all its frames.
    pub fn stream(self, client: &Client, prompt: &Prompt, fields: Fields) -> Outcome<Generation> {
        let body = self.body(prompt, fields.with(json!({"stream": true})));
        let exchange = client.post(self.path(), &body)?.described("as a stream");
        let pointer = match self {
            Self::Chat => "/choices/0/delta/content",
            _ => self.text_pointer(),
        };
        let mut frames: Vec<_> =
            exchange.text.lines().filter_map(|line| line.strip_prefix("data: ")).collect();
        let done = frames.pop_if(|last| *last == "[DONE]").is_some();
        if done == (self == Self::Native) || frames.is_empty() {
            let ending = if self == Self::Native { "no" } else { "a closing" };
            return Err(exchange.fail(format!("data frames and {ending} [DONE]"), &exchange.text));
        }
        let mut text = String::new();
        for frame in frames {
            let frame = serde_json::from_str::<Value>(frame)
                .ok()
                .filter(|frame| frame.get("error").is_none())
                .ok_or_else(|| exchange.fail("a frame of text", frame))?;
            text.extend(frame.pointer(pointer).and_then(Value::as_str));
        }
        Ok(Generation { route: self, exchange, text, draws: Vec::new() })
    }
}

impl Generation {
    pub fn described(self, description: impl std::fmt::Display) -> Self {
        Self { exchange: self.exchange.described(description), ..self }
    }

    pub fn expect_text(&self, expected: &str) -> Outcome<()> {
        if self.route.is_text(&self.text, expected) {
            return Ok(());
        }
        Err(self.exchange.fail(format!("the text {expected:?}"), format!("{:?}", self.text)))
    }
}
