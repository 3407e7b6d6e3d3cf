//! `OpenAI`'s chat completions.

use serde_json::{Value, json};

use super::content::{Content, Lines, Output, Text, write_reasoning};
use super::conversation::{Draft, OwnSettings};
use super::parts::{ASSISTANT, Arguments, add_line, add_reasoning};
use super::tools::{CUSTOM_INPUT, Choice, Tools};
use super::unimplemented::{self as refused, Table};
use crate::read::{
    AtLeast, Fields, FromFields, Ignored, Json, Kind, Read, Reading, any_of, insert, object, refuse,
};
use crate::request::{ChatMessage, EarlierCall};

const DEFAULT_TOP_LOGPROBS: usize = 20;
/// Clients keep earlier reasoning under one or several of these. The first that has text counts.
const REASONING: [&str; 6] = [
    "reasoning_content",
    "reasoning",
    "reasoning_text",
    "thinking",
    "thinking_blocks",
    "reasoning_details",
];
const READ: [&str; 5] = ["role", "content", "tool_calls", "function_call", "refusal"];
const HOSTED: Table = &[
    ("audio", &["null"]),
    ("include", &["[]"]),
    ("modalities", &[r#"["text"]"#]),
    ("store", &["false"]),
];

object! {
    struct Body {
        messages: Vec<ChatMessage>,
        tools: Tools,
        tool_choice as "tool_choice" | "function_call": Option<Choice>,
        /// The older form of `tools`. A call then comes as `function_call`.
        functions: Tools,
        logprobs: bool,
        top_logprobs: Option<AtLeast<0>>,
        /// Repeat a continued message in the stream.
        echo: bool,
    }
}

object! {
    #[expect(dead_code, reason = "the last two are read with the message's other fields")]
    struct Message {
        /// Such as system, user, assistant or tool.
        role: String,
        tool_calls: Option<Vec<Call>>,
        function_call: Option<Called>,
        refusal: Option<String>,
        reasoning_content: Ignored,
        tool_call_id: Ignored,
    }
}

object! {
    struct Call {
        id: Option<String>,
        called as "function" | "custom": Called,
    }
}

object! {
    struct Called {
        name: Option<String>,
        arguments: Arguments,
        input: Option<String>,
    }
}

pub fn schemas() -> [Value; 2] {
    [Body::schema(), refused::schema(HOSTED)]
}

pub fn read(fields: &Fields) -> Reading<Draft> {
    refused::check(HOSTED, fields)?;
    let body = Body::from_fields(fields)?;
    if body.top_logprobs.is_some() && !body.logprobs {
        return refuse("top_logprobs", "needs logprobs set to true");
    }
    let alternatives = body.top_logprobs.and_then(AtLeast::count).unwrap_or(DEFAULT_TOP_LOGPROBS);
    let uses_functions = body.tools.is_empty() && !body.functions.is_empty();
    Ok(Draft {
        messages: body.messages,
        toolbox: body.tools.join(body.functions).only_functions().named()?,
        tool_choice: body.tool_choice,
        // The older form has a place for one call.
        parallel_tool_calls: uses_functions.then_some(false),
        settings: OwnSettings {
            logprobs: body.logprobs.then_some(alternatives),
            ..OwnSettings::default()
        },
        echoes_prefill: body.echo,
        uses_functions,
        ..Draft::default()
    })
}

impl Called {
    fn into_call(self, json: Json, id: Option<String>) -> Reading<EarlierCall> {
        let input = self.input.map(|text| Arguments::of_text(json, CUSTOM_INPUT, &text));
        let arguments = input.transpose()?.unwrap_or(self.arguments);
        Ok(arguments.of_call(id.unwrap_or_default(), self.name.unwrap_or_default()))
    }
}

impl Read for ChatMessage {
    fn read(json: Json) -> Reading<Self> {
        let fields = json.fields()?;
        let Message { mut role, tool_calls, function_call, refusal, .. } =
            Message::from_fields(&fields)?;
        if role == "function" {
            role = "tool".into();
        }
        let (content, thoughts) = if role == "tool" {
            (Output::field(&fields, &["content"])?.0, Lines::default())
        } else {
            let content = Option::<Text>::field(&fields, &["content"])?;
            let Content { text, reasoning } = content.map(|it| it.0).unwrap_or_default();
            (text.finish(), reasoning)
        };
        let mut message = Self { role, ..Self::new("", content) };
        if let Some(refusal) = refusal {
            json.tally.charge(2 * json.text.len())?;
            add_line(&mut message.content, &refusal);
        }
        let calls = tool_calls.into_iter().flatten().map(|call| (call.id, call.called));
        for (id, called) in calls.chain(function_call.map(|called| (None, called))) {
            json.push(&mut message.tool_calls, called.into_call(json, id)?)?;
        }
        let may_be_silent = [ASSISTANT, "tool"].contains(&&*message.role);
        if !may_be_silent && fields.entry("content").is_none() {
            return refuse("content", "is required");
        }
        for (key, value) in fields.iter() {
            if value.kind() != Kind::Null && !READ.contains(&key) && !REASONING.contains(&key) {
                insert(json.tally, &mut message.rest, key, value.opaque()?)?;
            }
        }
        add_reasoning(json.tally, &mut message, reasoning(&fields)?.unwrap_or(thoughts).finish())?;
        Ok(message)
    }

    fn schema() -> Value {
        let mut schema = Message::schema();
        schema["properties"]["content"] = any_of([Text::schema(), json!({"type": "null"})]);
        schema
    }
}

fn reasoning(fields: &Fields) -> Reading<Option<Lines>> {
    for given in REASONING.iter().filter_map(|name| fields.get(name)) {
        let mut lines = Lines::default();
        given.tally.charge(2 * given.text.len())?;
        write_reasoning(&given.opaque()?, &mut lines);
        if !lines.is_empty() {
            return Ok(Some(lines));
        }
    }
    Ok(None)
}
