//! `OpenAI`'s Responses API, without the state that a hosted service keeps.

use serde_json::Value;
use serde_json::value::RawValue;

use super::conversation::{Draft, OwnSettings};
use super::format::FlatFormat;
use super::parts::{
    ASSISTANT, Arguments, ChoiceWord, FunctionKind, Parameters, Text, ToolName, required, tool,
    tool_result,
};
use super::unimplemented::{self as refused, ONE_ANSWER, Table};
use crate::read::{
    AtLeast, Either, Fields, FromFields, Json, Read, ReadError, Reading, insert, list_of, object,
    unimplemented, words,
};
use crate::request::{ChatMessage, Repeated, Style, ToolChoice};

const HOSTED: Table = &[
    ("background", &["false"]),
    ("conversation", &["null"]),
    ("previous_response_id", &["null", r#""""#]),
    ("prompt", &["null"]),
    ("truncation", &[r#""disabled""#]),
];

object! {
    struct Body {
        input: Either<String, Items>,
        instructions: Option<String>,
        max_output_tokens: Option<AtLeast<0>>,
        tools: Option<Vec<Function>>,
        tool_choice: Option<Either<ChoiceWord, Function>>,
        text: Option<TextOptions>,
        reasoning: Option<Reasoning>,
    }
}

object! {
    struct Item {
        kind as "type": Option<ItemKind>,
        role: Option<String>,
        content: Option<Text<PartKind>>,
        call_id: Option<String>,
        name: Option<String>,
        arguments: Arguments,
        output: Option<Text<PartKind>>,
    }
}

object! {
    #[expect(dead_code, reason = "the type is only checked")]
    struct Function {
        kind as "type": FunctionKind,
        name: ToolName,
        description: Option<String>,
        parameters: Option<Parameters>,
        strict: bool,
    }
}

object! {
    struct TextOptions {
        format: Option<FlatFormat>,
    }
}

object! {
    struct Reasoning {
        effort: Option<String>,
    }
}

words! {
    enum ItemKind {
        Message = "message",
        Reasoning = "reasoning",
        Call = "function_call",
        Output = "function_call_output",
    }
    else unimplemented
}

words! {
    enum PartKind { Text = "input_text" | "output_text" | "reasoning_text", }
    else unimplemented
}

/// The items of one answer make one message.
struct Items(Vec<ChatMessage>);

pub fn schemas() -> [Value; 2] {
    [Body::schema(), refused::schema(HOSTED)]
}

pub fn read(fields: &Fields) -> Reading<Draft> {
    refused::check(ONE_ANSWER, fields)?;
    refused::check(HOSTED, fields)?;
    let body = Body::from_fields(fields)?;
    let mut messages = match body.input {
        Either::Short(text) => vec![ChatMessage::new("user", text)],
        Either::Long(Items(messages)) => messages,
    };
    if let Some(text) = body.instructions {
        fields.tally.make_room(2 * size_of_val(&messages[..]))?;
        messages.reserve_exact(1);
        messages.insert(0, ChatMessage::new("system", text));
    }
    let schema = body.text.and_then(|text| text.format).map(FlatFormat::into_schema).transpose();
    let repeated = Repeated {
        parallel_tool_calls: as_sent(fields, "parallel_tool_calls", "true")?,
        tool_choice: as_sent(fields, "tool_choice", r#""auto""#)?,
        tools: as_sent(fields, "tools", "[]")?,
    };
    let tools = body.tools.unwrap_or_default().into_iter();
    Ok(Draft {
        messages,
        tools: tools.map(|it| tool(it.name, it.description, it.parameters, it.strict)).collect(),
        tool_choice: body.tool_choice.map(|choice| match choice {
            Either::Short(word) => word.into(),
            Either::Long(function) => ToolChoice::Named(function.name.0),
        }),
        reasoning_effort: body.reasoning.and_then(|reasoning| reasoning.effort),
        settings: OwnSettings {
            schema: schema.map_err(|error| error.within("text.format"))?.map(Ok),
            limit: body.max_output_tokens.and_then(AtLeast::count),
            ..OwnSettings::default()
        },
        style: Some(Style::Responses(repeated)),
        ..Draft::default()
    })
}

/// A field's text on one line, as an event needs it. JSON has no line break inside a string.
fn as_sent(fields: &Fields, name: &str, default: &str) -> Reading<Box<RawValue>> {
    let text = fields.get(name).map_or(default, |json| json.text);
    fields.tally.charge(text.len())?;
    fields.tally.make_room(2 * text.len())?;
    let line = RawValue::from_string(text.replace(['\r', '\n'], " "));
    line.map_err(|cause| ReadError::Syntax(cause.to_string()))
}

impl Items {
    fn add(&mut self, json: Json) -> Reading<()> {
        let item = Item::read(json)?;
        // For a text that grows by doubling.
        json.tally.charge(2 * json.text.len())?;
        let message = match item.kind.unwrap_or(ItemKind::Message) {
            ItemKind::Message => {
                match (required(item.content, "content")?.0, required(item.role, "role")?) {
                    (text, role) if role == ASSISTANT => {
                        add_line(&mut self.answer(json)?.content, &text);
                        return Ok(());
                    }
                    (text, role) => ChatMessage::new(&role, text),
                }
            }
            ItemKind::Reasoning => {
                let (text, rest) = (Text::or_empty(item.content), &mut self.answer(json)?.rest);
                match rest.get_mut("reasoning_content") {
                    Some(Value::String(earlier)) => add_line(earlier, &text),
                    _ => insert(json.tally, rest, "reasoning_content", text.into())?,
                }
                return Ok(());
            }
            ItemKind::Call => {
                let (id, name) = (required(item.call_id, "call_id")?, required(item.name, "name")?);
                let call = item.arguments.of_call(id, name);
                return Ok(json.push(&mut self.answer(json)?.tool_calls, call)?);
            }
            ItemKind::Output => {
                tool_result(json, required(item.call_id, "call_id")?, Text::or_empty(item.output))?
            }
        };
        Ok(json.push(&mut self.0, message)?)
    }

    fn answer(&mut self, json: Json) -> Reading<&mut ChatMessage> {
        if self.0.last().is_none_or(|last| last.role != ASSISTANT) {
            json.push(&mut self.0, ChatMessage::new(ASSISTANT, String::new()))?;
        }
        Ok(self.0.last_mut().expect("there is one now"))
    }
}

fn add_line(text: &mut String, line: &str) {
    text.extend([if text.is_empty() { "" } else { "\n" }, line]);
}

impl Read for Items {
    fn read(json: Json) -> Reading<Self> {
        let (mut items, mut index) = (Self(Vec::new()), 0);
        json.items(|item| {
            index += 1;
            items.add(item).map_err(|error| error.within(&format!("[{}]", index - 1)))
        })?;
        Ok(items)
    }

    fn schema() -> Value {
        list_of(Item::schema())
    }
}
