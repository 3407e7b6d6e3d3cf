//! `OpenAI`'s Responses API.

use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::choice::Choice;
use super::conversation::{Draft, OwnSettings};
use super::format::FlatFormat;
use super::items::Items;
use super::tools::Tools;
use super::unimplemented::{self as refused, ONE_ANSWER, Table};
use crate::read::{
    AtLeast, Fields, FromFields, Json, Kind, Read, ReadError, Reading, any_of, excerpt, object,
    refuse, words,
};
use crate::request::{ChatMessage, ResponseOptions, Style};
use crate::stored;

const HOSTED: Table =
    &[("background", &["false"]), ("conversation", &["null"]), ("prompt", &["null"])];
/// The fields that a response repeats as they came, each with its value where it did not.
const REPEATED: [(&str, &str); 8] = [
    ("instructions", "null"),
    ("max_output_tokens", "null"),
    ("metadata", "{}"),
    ("parallel_tool_calls", "true"),
    ("previous_response_id", "null"),
    ("tool_choice", r#""auto""#),
    ("tools", "[]"),
    ("truncation", r#""disabled""#),
];

object! {
    #[expect(dead_code, reason = "the last field is only accepted")]
    struct Body {
        instructions: Option<String>,
        /// A stored response, whose conversation comes before `input`.
        previous_response_id: Option<String>,
        /// Keep the response for a while. On unless it is false.
        store: Option<bool>,
        /// With `auto`, the oldest turns are dropped until the conversation fits the context.
        truncation: Option<Truncation>,
        include: Option<Vec<Included>>,
        top_logprobs: Option<AtLeast<0>>,
        max_output_tokens: Option<AtLeast<0>>,
        tools: Tools,
        tool_choice: Option<Choice>,
        text: Option<TextOptions>,
        /// It bounds the calls of hosted tools, and none runs here.
        max_tool_calls: Option<AtLeast<0>>,
    }
}

object! {
    struct TextOptions {
        format: Option<FlatFormat>,
        verbosity: Option<String>,
    }
}

words! {
    enum Truncation { Auto = "auto", Disabled = "disabled", }
    else |_, known| format!("must be {known}")
}

words! {
    enum Included {
        Logprobs = "message.output_text.logprobs",
        Reasoning = "reasoning.encrypted_content",
        OfAbsentItems = "code_interpreter_call.outputs" | "computer_call_output.output.image_url"
            | "file_search_call.results" | "message.input_image.image_url"
            | "web_search_call.action.sources" | "web_search_call.results",
    }
    else |word, _| format!("{word:?} is not implemented")
}

pub fn schemas() -> [Value; 3] {
    let stored =
        json!({"type": "object", "description": "What a gateway found stored for the request"});
    let input = any_of([String::schema(), Items::schema()]);
    let own = json!({"required": ["input"], "properties": {"input": input, stored::FIELD: stored}});
    [own, Body::schema(), refused::schema(HOSTED)]
}

pub fn read(fields: &Fields) -> Reading<Draft> {
    refused::check(ONE_ANSWER, fields)?;
    refused::check(HOSTED, fields)?;
    let body = Body::from_fields(fields)?;
    let previous = body.previous_response_id.filter(|id| !id.is_empty());
    let mut items = earlier_items(fields, previous.as_deref())?;
    let plain = match fields.get("input") {
        Some(text) if text.kind() == Kind::String => {
            fields.tally.charge(2 * text.text.len())?;
            format!(r#"[{{"role":"user","content":{}}}]"#, text.text)
        }
        None if previous.is_none() => return refuse("input", "is required"),
        _ => "[]".into(),
    };
    let listed = fields.get("input").filter(|input| input.kind() != Kind::String);
    let input = listed.unwrap_or(fields.json(&plain));
    input.named("input", |input| items.add_all(input))?;

    let toolbox = body.tools.join(std::mem::take(&mut items.tools)).named()?;
    items.name_calls(&toolbox);
    let included = body.include.unwrap_or_default();
    let alternatives = body.top_logprobs.and_then(AtLeast::count).unwrap_or(0);
    let options = ResponseOptions {
        repeated: REPEATED.iter().map(|it| as_sent(fields, it)).collect::<Reading<_>>()?,
        tools: toolbox.origins.clone(),
        last_answer: items.last_answer,
        packs_reasoning: included.contains(&Included::Reasoning),
        items: body.store.unwrap_or(true).then(|| copied(fields, &items.texts)).transpose()?,
    };
    let mut messages = items.messages;
    if let Some(text) = body.instructions {
        fields.tally.make_room(2 * size_of_val(&messages[..]))?;
        messages.reserve_exact(1);
        messages.insert(0, ChatMessage::new("system", text));
    }
    let (format, verbosity) = body.text.map_or((None, None), |it| (it.format, it.verbosity));
    let schema = format.map(FlatFormat::into_schema).transpose();
    Ok(Draft {
        messages,
        toolbox,
        tool_choice: body.tool_choice,
        verbosity,
        is_finished: items.is_finished,
        truncates: body.truncation == Some(Truncation::Auto),
        settings: OwnSettings {
            schema: schema.map_err(|error| error.within("text.format"))?.map(Ok),
            limit: body.max_output_tokens.and_then(AtLeast::count),
            logprobs: (alternatives > 0 || included.contains(&Included::Logprobs))
                .then_some(alternatives),
            ..OwnSettings::default()
        },
        style: Some(Style::Responses(options.into())),
        ..Draft::default()
    })
}

/// The conversation of the previous response, and the items that `input` may refer to.
fn earlier_items<'a>(fields: &Fields<'a>, previous: Option<&str>) -> Reading<Items<'a>> {
    let (mut items, within) = (Items::default(), |error: ReadError| error.within(stored::FIELD));
    let found = fields.get(stored::FIELD).map(Json::fields).transpose().map_err(within)?;
    let part = |name| found.as_ref()?.get(name);
    match (previous, part("previous")) {
        (Some(_), Some(conversation)) => {
            conversation.named(stored::FIELD, |list| items.add_all(list))?;
        }
        (Some(id), None) => {
            let problem = format!(
                "Previous response with id {:?} not found. It has expired, or was not stored; \
                 send the whole conversation as input",
                excerpt(id)
            );
            return refuse("previous_response_id", problem);
        }
        (None, _) => {}
    }
    part("referenced").map(|list| items.offer(list)).transpose().map_err(within)?;
    Ok(items)
}

fn copied(fields: &Fields, texts: &[&str]) -> Reading<Vec<Box<str>>> {
    fields.tally.charge(texts.iter().map(|text| text.len() + 64).sum())?;
    Ok(texts.iter().map(|&text| text.into()).collect())
}

/// A field's text on one line, as an event needs it. JSON has no line break inside a string.
fn as_sent(
    fields: &Fields,
    &(name, default): &(&'static str, &str),
) -> Reading<(&'static str, Box<RawValue>)> {
    let text = fields.get(name).map_or(default, |json| json.text);
    // It is written once more to be stored, into a buffer that doubles.
    fields.tally.charge(3 * text.len())?;
    let line = RawValue::from_string(text.replace(['\r', '\n'], " "));
    Ok((name, line.map_err(|cause| ReadError::Syntax(cause.to_string()))?))
}
