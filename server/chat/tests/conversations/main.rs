//! From a conversation to its prompt, with small templates that are as strict as released ones.

mod awkward;
mod channels;
mod families;
mod fitting;
mod grammars;
mod pictures;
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
use penstock_wire::{Bounds, ChatRequest, Json, MEDIA_MARKER, PictureData, PictureSource};
use serde_json::{Value, json};

/// The middle of June 2024 in every time zone.
const TIME: u64 = 1_718_445_600;

fn format(source: &str) -> ChatFormat {
    static TOKENIZER: LazyLock<Tokenizer> =
        LazyLock::new(|| Tokenizer::open(TinyModel::induction().temp_gguf(Encoding::F32)).unwrap());
    ChatFormat::new(ChatTemplate::new(source, &TOKENIZER).unwrap()).with_pictures(spelling(source))
}

fn with_turn<T>(
    format: &ChatFormat,
    body: &Value,
    read: impl FnOnce(&Turn) -> T,
) -> Result<T, TurnError> {
    with_pictures(format, body, |turn, _| read(turn))
}

fn with_pictures<T>(
    format: &ChatFormat,
    body: &Value,
    read: impl FnOnce(&Turn, &[PictureSource]) -> T,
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
    let (request, sources) = ChatRequest::read(Operation::Chat, &fields, bounds).unwrap();
    Turn::new(format, &ChatDefaults::default(), &request, false, &tally)
        .map(|turn| read(&turn, &sources))
}

fn prompt(format: &ChatFormat, body: &Value) -> Result<String, TurnError> {
    with_turn(format, body, |turn| turn.prompt().into())
}

/// The prompt, with `{NAME}` in place of each picture that was sent as [`picture`] makes it.
fn shown(format: &ChatFormat, body: &Value) -> Result<String, TurnError> {
    with_pictures(format, body, |turn, sources| {
        let mut text = turn.prompt().to_owned();
        for span in turn.pictures().iter().rev() {
            let PictureData::Url(url) = &sources[span.index].data else { panic!("it is a URL") };
            assert_eq!(&text[span.text.clone()], spelling(format.template().source()));
            text.replace_range(span.text.clone(), &format!("{{{}}}", &url["test:".len()..]));
        }
        text
    })
}

fn picture(name: &str) -> Value {
    json!({"type": "image_url", "image_url": {"url": format!("test:{name}")}})
}

/// That of the template's own model, if it has one that takes pictures.
fn spelling(source: &str) -> &'static str {
    let known = ["<|vision_start|><|image_pad|><|vision_end|>", "<|image|>"];
    known.into_iter().find(|spelling| source.contains(spelling)).unwrap_or("<image>")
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
