//! The routes that generate, behind one shape.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::client::{Client, Exchange};
use crate::draw::Draw;
use crate::fields::{Fields, Token};
use crate::markers;
use crate::outcome::Outcome;
use crate::prompt::Prompt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    Native,
    Infill,
    Completions,
    Chat,
    Messages,
    Responses,
}

/// An answer, and the request that got it.
pub(crate) struct Generation {
    pub route: Route,
    pub input: Value,
    pub fields: Fields,
    pub exchange: Exchange,
    /// Without the end token, which a server with `--special` shows.
    pub text: String,
    /// How many were generated, if the answer says.
    pub tokens: Option<usize>,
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
    /// They take a chat's conversation, and report no probabilities.
    pub const TEXT_ONLY: [Self; 2] = [Self::Messages, Self::Responses];

    pub fn path(self) -> &'static str {
        match self {
            Self::Native => "/completion",
            Self::Infill => "/infill",
            Self::Completions => "/v1/completions",
            Self::Chat => "/v1/chat/completions",
            Self::Messages => "/v1/messages",
            Self::Responses => "/v1/responses",
        }
    }

    /// A chat's parser may drop the space that follows a reasoning block.
    pub fn is_text(self, text: &str, expected: &str) -> bool {
        text == expected || self == Self::Chat && text == expected.trim_start()
    }

    /// What each API has a name of its own for goes under that name, as its clients send it.
    pub fn body(self, input: &Value, fields: Fields) -> Value {
        let mut fields = fields.with(input.clone());
        if Self::TEXT_ONLY.contains(&self) {
            fields = fields.without("n_probs").without("post_sampling_probs");
        }
        let fields = match self {
            Self::Chat if !fields.get("n_probs").is_null() => {
                fields.renaming("n_probs", "top_logprobs").set("logprobs", true)
            }
            Self::Messages if fields.get("stop").is_array() => {
                fields.renaming("stop", "stop_sequences").renaming("n_predict", "max_tokens")
            }
            Self::Messages => fields.renaming("n_predict", "max_tokens"),
            Self::Responses if *fields.get("n_predict") != -1 => {
                fields.renaming("messages", "input").renaming("n_predict", "max_output_tokens")
            }
            Self::Responses => fields.renaming("messages", "input"),
            _ => fields,
        };
        fields.into_json()
    }

    pub fn generate(self, client: &Client, prompt: &Prompt, fields: Fields) -> Outcome<Generation> {
        self.send(client, &prompt.input, fields)
    }

    pub fn stream(self, client: &Client, prompt: &Prompt, fields: Fields) -> Outcome<Generation> {
        self.generate(client, prompt, fields.set("stream", true))
    }

    /// The text and the draws of a stream are those of all its frames.
    pub fn send(self, client: &Client, input: &Value, fields: Fields) -> Outcome<Generation> {
        self.send_at(self.path(), client, input, fields)
    }

    /// Under one of its other paths.
    pub fn send_at(
        self,
        path: &str,
        client: &Client,
        input: &Value,
        fields: Fields,
    ) -> Outcome<Generation> {
        let mut exchange = client.post(path, &self.body(input, fields.clone()))?;
        let (mut text, parts) = if fields.get("stream") == true {
            exchange = exchange.described("as a stream");
            let frames = self.frames(&exchange)?;
            (frames.iter().filter_map(|frame| self.text_of_frame(frame)).collect(), frames)
        } else {
            (self.text(&exchange)?, vec![exchange.json.clone()])
        };
        if parts.iter().any(|part| self.has_ended_itself(part)) {
            text.truncate(markers::without_last(&text).len());
        }
        let reporting = fields.get("post_sampling_probs") == true;
        let draws = if reporting { self.draws(&parts, &exchange)? } else { Vec::new() };
        let (input, tokens) = (input.clone(), parts.iter().rev().find_map(generated_tokens));
        Ok(Generation { route: self, input, fields, exchange, text, tokens, draws })
    }

    pub fn text(self, exchange: &Exchange) -> Outcome<String> {
        let of_kind = |parts: &[Value], kind: &str| {
            let parts = parts.iter().filter(|part| part["type"] == kind);
            parts.filter_map(|part| part["text"].as_str()).collect::<String>()
        };
        match self {
            Self::Native | Self::Infill => exchange.read("/content"),
            Self::Completions => exchange.read("/choices/0/text"),
            Self::Chat => exchange.read("/choices/0/message/content"),
            Self::Messages => Ok(of_kind(&exchange.read::<Vec<_>>("/content")?, "text")),
            Self::Responses => {
                let items: Vec<Value> = exchange.read("/output")?;
                let contents = items.iter().filter_map(|item| item["content"].as_array());
                Ok(contents.map(|parts| of_kind(parts, "output_text")).collect())
            }
        }
    }

    fn text_of_frame(self, frame: &Value) -> Option<&str> {
        let pointer = match self {
            Self::Native | Self::Infill => "/content",
            Self::Completions => "/choices/0/text",
            Self::Chat => "/choices/0/delta/content",
            Self::Messages => "/delta/text",
            Self::Responses if frame["type"] == "response.output_text.delta" => "/delta",
            Self::Responses => return None,
        };
        frame.pointer(pointer)?.as_str()
    }

    /// Whether a result or a frame says that no limit ended the answer.
    fn has_ended_itself(self, part: &Value) -> bool {
        match self {
            Self::Native | Self::Infill => {
                part["stop_type"] == "eos" || part["stop_type"] == "word"
            }
            Self::Completions | Self::Chat => part["choices"][0]["finish_reason"] == "stop",
            Self::Messages => [part, &part["delta"]]
                .iter()
                .any(|it| it["stop_reason"].as_str().is_some_and(|reason| reason != "max_tokens")),
            Self::Responses => {
                part["status"] == "completed" || part["type"] == "response.completed"
            }
        }
    }

    fn draws(self, parts: &[Value], exchange: &Exchange) -> Outcome<Vec<Draw>> {
        let pointer = match self {
            Self::Native | Self::Infill => "/completion_probabilities",
            Self::Completions | Self::Chat => "/choices/0/logprobs/content",
            Self::Messages | Self::Responses => return Ok(Vec::new()),
        };
        let mut draws = Vec::new();
        for listed in parts.iter().filter_map(|part| part.pointer(pointer)) {
            let reported = Option::<Vec<ReportedDraw>>::deserialize(listed).map_err(|error| {
                exchange.fail(format!("a well-formed {pointer}"), format!("{error}, in {listed}"))
            })?;
            draws.extend(reported.into_iter().flatten().map(|draw| Draw {
                token: draw.id,
                probabilities: draw.top_probs.iter().map(|top| (top.id, top.prob)).collect(),
            }));
        }
        Ok(draws)
    }

    fn frames(self, exchange: &Exchange) -> Outcome<Vec<Value>> {
        let mut lines: Vec<_> =
            exchange.text.lines().filter_map(|line| line.strip_prefix("data: ")).collect();
        let has_done = lines.pop_if(|last| *last == "[DONE]").is_some();
        let read = |line| {
            (serde_json::from_str::<Value>(line).ok())
                .filter(|frame| frame.get("error").is_none() && frame["type"] != "error")
                .ok_or_else(|| exchange.fail("a frame of text", line))
        };
        let frames = lines.into_iter().map(read).collect::<Outcome<Vec<_>>>()?;
        let last = frames.last().unwrap_or(&Value::Null);
        let (ending, is_whole) = match self {
            Self::Native | Self::Infill => ("a result", !has_done && last["stop"] == true),
            Self::Completions | Self::Chat => ("[DONE]", has_done && !frames.is_empty()),
            Self::Messages => ("message_stop", last["type"] == "message_stop"),
            Self::Responses => ("the response", last["response"]["usage"].is_object()),
        };
        if !is_whole {
            return Err(exchange.fail(format!("frames that end with {ending}"), &exchange.text));
        }
        Ok(frames)
    }
}

fn generated_tokens(part: &Value) -> Option<usize> {
    let pointers = [
        "/tokens_predicted",
        "/usage/completion_tokens",
        "/usage/output_tokens",
        "/response/usage/output_tokens",
        "/timings/predicted_n",
    ];
    pointers.iter().find_map(|pointer| part.pointer(pointer)?.as_u64()).map(|count| count as usize)
}

impl Generation {
    pub fn described(self, description: impl std::fmt::Display) -> Self {
        Self { exchange: self.exchange.described(description), ..self }
    }

    /// What a whole chat answer thought before its text.
    pub fn reasoning(&self) -> &str {
        self.exchange.json["choices"][0]["message"]["reasoning_content"]
            .as_str()
            .unwrap_or_default()
    }

    pub fn expect_text(&self, expected: &str) -> Outcome<()> {
        if self.route.is_text(&self.text, expected) {
            return Ok(());
        }
        Err(self.exchange.fail(format!("the text {expected:?}"), format!("{:?}", self.text)))
    }
}

/// One user's message. Some templates open a reasoning block, which would take a forced text out of
/// the answer's content.
pub(crate) fn one_message(text: &str) -> Value {
    json!({
        "messages": [{"role": "user", "content": text}],
        "chat_template_kwargs": {"enable_thinking": false},
    })
}
