//! From a conversation to its prompt, with small templates that are as strict as released ones.

mod awkward;
mod channels;
mod families;
mod fitting;
mod grammars;
mod syntaxes;
mod templates;
mod thoughts;
mod turns;

use std::sync::LazyLock;

use penstock_budget::{Budget, Tally};
use penstock_chat::{ChatDefaults, ChatFormat, Turn, TurnError};
use penstock_model::{ChatTemplate, Tokenizer};
use penstock_testkit::{Encoding, TinyModel};
use penstock_wire::routes::Operation;
use penstock_wire::{Bounds, ChatRequest, Json, MEDIA_MARKER};
use serde_json::{Value, json};

/// The middle of June 2024 in every time zone.
const TIME: u64 = 1_718_445_600;

fn format(source: &str) -> ChatFormat {
    static TOKENIZER: LazyLock<Tokenizer> =
        LazyLock::new(|| Tokenizer::open(TinyModel::induction().temp_gguf(Encoding::F32)).unwrap());
    ChatFormat::new(ChatTemplate::new(source, &TOKENIZER).unwrap())
}

fn with_turn<T>(
    format: &ChatFormat,
    body: &Value,
    read: impl FnOnce(&Turn) -> T,
) -> Result<T, TurnError> {
    let (body, tally) = (body.to_string(), Tally::new(&Budget::unlimited().share()));
    let fields = Json::of_body(&body, usize::MAX, &tally).and_then(Json::body_fields).unwrap();
    let bounds = Bounds {
        embedding_width: 0,
        prefills: false,
        time: TIME,
        takes_pictures: true,
        media_marker: MEDIA_MARKER,
    };
    let (request, _) = ChatRequest::read(Operation::Chat, &fields, bounds).unwrap();
    Turn::new(format, &ChatDefaults::default(), &request, false, &tally).map(|turn| read(&turn))
}

fn prompt(format: &ChatFormat, body: &Value) -> Result<String, TurnError> {
    with_turn(format, body, |turn| turn.prompt().into())
}

fn says(role: &str, content: &str) -> Value {
    json!({"role": role, "content": content})
}

fn call(id: &str, name: &str, arguments: &str) -> Value {
    json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}})
}

fn calling(content: &str, calls: &[Value]) -> Value {
    json!({"role": "assistant", "content": content, "tool_calls": calls})
}

fn result(id: &str, content: &str) -> Value {
    json!({"role": "tool", "tool_call_id": id, "content": content})
}
