//! Pictures, on a tiny model with a tower. A square one takes 33 tokens.

mod answers;
mod files;
mod guards;
mod host;
mod links;
mod prompts;
mod relay;

use std::process::Command;
use std::sync::LazyLock;

use penstock_testkit::pictures::{base64, data_url, png};
use penstock_testkit::{Encoding, Shape, TempModel, TinyVision};
use serde_json::{Value, json};

use crate::support::replies::CHAT;
use crate::support::{Reply, Server, merged, penstock, text};

const PICTURE_TOKENS: u64 = 33;
const CHECKED: &str = "penstock_pictures_checked_total";
const ENCODED: &str = "penstock_pictures_encoded_total";

fn model() -> TempModel {
    static MODEL: LazyLock<TinyVision> =
        LazyLock::new(|| TinyVision::random_with(Shape { context: 1024, ..Shape::default() }, 1));
    MODEL.temp_folder(Encoding::F32)
}

/// Its answers are twelve tokens, drawn greedily.
fn command(model: &impl AsRef<std::path::Path>, args: &[&str]) -> Command {
    let mut command = penstock(&["serve", "-m", text(model), "-t", "1", "--metrics"]);
    command.args(["--temp", "0", "-n", "12", "--ignore-eos"]).args(args);
    command
}

pub fn serve(args: &[&str]) -> Server {
    Server::start(command(&model(), args))
}

fn square(seed: u64) -> Vec<u8> {
    png(24, 24, seed)
}

#[derive(Debug, Clone, Copy)]
enum Api {
    Chat,
    Responses,
    Messages,
}

impl Api {
    const ALL: [Self; 3] = [Self::Chat, Self::Responses, Self::Messages];

    fn path(self) -> &'static str {
        [CHAT, "/v1/responses", "/v1/messages"][self as usize]
    }

    /// The name of its list of messages.
    fn list(self) -> &'static str {
        ["messages", "input", "messages"][self as usize]
    }

    fn link(self, url: &str) -> Value {
        match self {
            Self::Chat => json!({"type": "image_url", "image_url": {"url": url}}),
            Self::Responses => json!({"type": "input_image", "image_url": url}),
            Self::Messages => json!({"type": "image", "source": {"type": "url", "url": url}}),
        }
    }

    fn picture(self, file: &[u8]) -> Value {
        let Self::Messages = self else { return self.link(&data_url(file)) };
        let source = json!({"type": "base64", "media_type": "image/png", "data": base64(file)});
        json!({"type": "image", "source": source})
    }

    fn user(self, parts: &[Value]) -> Value {
        json!({self.list(): [{"role": "user", "content": parts}]})
    }

    fn about(self, files: &[Vec<u8>]) -> Value {
        self.user(&files.iter().map(|file| self.picture(file)).collect::<Vec<_>>())
    }

    /// A conversation that ends with a tool's result.
    fn result(self, parts: &[Value]) -> Value {
        let function = json!({"name": "look", "arguments": "{}"});
        let [call, result] = match self {
            Self::Chat => [
                json!({"role": "assistant", "tool_calls": [
                    {"id": "a", "type": "function", "function": function},
                ]}),
                json!({"role": "tool", "tool_call_id": "a", "content": parts}),
            ],
            Self::Responses => [
                merged(&function, &json!({"type": "function_call", "call_id": "a"})),
                json!({"type": "function_call_output", "call_id": "a", "output": parts}),
            ],
            Self::Messages => [
                json!({"role": "assistant", "content": [
                    {"type": "tool_use", "id": "a", "name": "look", "input": {}},
                ]}),
                json!({"role": "user", "content": [
                    {"type": "tool_result", "tool_use_id": "a", "content": parts},
                ]}),
            ],
        };
        json!({self.list(): [{"role": "user", "content": "go"}, call, result]})
    }

    /// The answer's text, and the prompt's tokens.
    #[track_caller]
    fn ask(self, server: &Server, body: &Value) -> (Value, u64) {
        let limit = if let Self::Messages = self { json!({"max_tokens": 12}) } else { json!({}) };
        let reply = server.post(self.path(), &merged(body, &limit)).json();
        let (text, counts) = match self {
            Self::Chat => ("/choices/0/message/content", &["prompt_tokens"][..]),
            Self::Responses => ("/output/0/content/0/text", &["input_tokens"][..]),
            Self::Messages => ("/content/0/text", &["input_tokens", "cache_read_input_tokens"][..]),
        };
        let tokens = counts.iter().map(|name| reply["usage"][name].as_u64().unwrap()).sum();
        (reply.pointer(text).unwrap().clone(), tokens)
    }
}

/// The log-probabilities of a chat's answer, which any change to a picture changes.
#[track_caller]
fn numbers(server: &Server, body: &Value) -> Value {
    let reply = server.post(CHAT, &merged(body, &json!({"logprobs": true, "top_logprobs": 2})));
    let numbers = reply.json()["choices"][0]["logprobs"]["content"].take();
    assert!(numbers[0]["logprob"].is_f64(), "{numbers}");
    numbers
}

/// The message of a 400, in any API's shape.
#[track_caller]
fn refusal(reply: &Reply) -> String {
    assert_eq!(reply.status, 400, "{}", reply.text);
    let body: Value = serde_json::from_str(&reply.text).unwrap();
    assert_eq!(body["error"]["type"], "invalid_request_error");
    body["error"]["message"].as_str().unwrap().into()
}
