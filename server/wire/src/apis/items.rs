//! The items of the Responses API's `input`, as messages.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::content::{Content, Output, Text, part_schema, typed};
use super::lines::Lines;
use super::parts::{ASSISTANT, Arguments, add_reasoning, required, tool_result};
use super::prose::{Media, write_reasoning};
use super::tools::{CUSTOM_INPUT, Toolbox, Tools};
use crate::read::{Fields, FromFields, Json, Kind, Read, Reading, any_of, list_of, object};
use crate::request::ChatMessage;
use crate::stored::{referenced_id, unpack_reasoning};

/// For an item's place in a list or a table.
const ITEM_BYTES: usize = 224;

object! {
    struct Message {
        role: String,
        content: Text,
    }
}

object! {
    /// Of a function, or of a tool that a hosted service or the client itself knows.
    #[expect(clippy::struct_field_names, reason = "they are the request's own names")]
    struct Call {
        call_id: Option<String>,
        id: Option<String>,
        name: Option<String>,
        namespace: Option<String>,
        arguments as "arguments" | "action" | "operation" | "queries" | "code": Arguments,
        input: Option<String>,
    }
}

object! {
    struct CallResult {
        call_id as "call_id" | "id": Option<String>,
        output as "output" | "outputs" | "result" | "results" | "error": Output,
        status: Option<String>,
    }
}

/// The items of one answer make one message.
#[derive(Default)]
pub struct Items<'a> {
    pub messages: Vec<ChatMessage>,
    /// Those that items add to the request's own.
    pub tools: Tools,
    /// The text of each item, with references resolved.
    pub texts: Vec<&'a str>,
    /// Where in `texts` the answer begins that the items end with, if they do.
    pub last_answer: Option<usize>,
    /// Whether the last item says that it is complete.
    pub is_finished: bool,
    /// What a reference can stand for, by id.
    stored: HashMap<String, Json<'a>>,
    /// The message, the call in it, and its group.
    grouped_calls: Vec<(usize, usize, String)>,
}

impl<'a> Items<'a> {
    /// Notes the items that later ones may refer to.
    pub fn offer(&mut self, items: Json<'a>) -> Reading<()> {
        items.each(|item| {
            item.tally.charge(ITEM_BYTES)?;
            self.stored.insert(String::field(&item.fields()?, &["id"])?, item);
            Ok(())
        })
    }

    pub fn add_all(&mut self, items: Json<'a>) -> Reading<()> {
        items.each(|item| {
            let Some(id) = referenced_id(&item.fields()?) else { return self.add(item) };
            // Another service's item, or one that has expired, is left out.
            self.stored.remove(&*id).map_or(Ok(()), |stored| self.add(stored))
        })
    }

    /// Gives each earlier call the name by which the model knows its tool.
    pub fn name_calls(&mut self, toolbox: &Toolbox) {
        for (message, call, group) in &self.grouped_calls {
            let name = &mut self.messages[*message].tool_calls[*call].name;
            if let Some(known) = toolbox.name_of(Some(group), name) {
                name.clone_from(known);
            }
        }
    }

    fn add(&mut self, json: Json<'a>) -> Reading<()> {
        let fields = json.fields()?;
        let kind = Option::<String>::field(&fields, &["type"])?;
        match kind.as_deref().unwrap_or("message") {
            "message" => self.add_message(json, Message::from_fields(&fields)?)?,
            "reasoning" => {
                // For a text that grows by doubling.
                json.tally.charge(2 * json.text.len())?;
                let text = reasoning(json, &fields)?;
                if !text.is_empty() {
                    add_reasoning(json.tally, self.answer(json)?, text)?;
                }
            }
            "additional_tools" => self.add_tools(&fields)?,
            "tool_search_output" => {
                self.add_tools(&fields)?;
                self.add_notice(json, &fields, "The tools are loaded.")?;
            }
            kind if kind.ends_with("_output") => self.add_result(json, &fields)?,
            kind if kind.ends_with("_call") => self.add_call(json, &fields, kind)?,
            _ => {
                let mut content = Content::default();
                content.add_part(json, Media::Refuse)?;
                if !content.text.is_empty() {
                    let role = Option::<String>::field(&fields, &["role"])?;
                    let (role, content) = (role.unwrap_or("user".into()), Text(content));
                    self.add_message(json, Message { role, content })?;
                }
            }
        }
        let status = fields.get("status").and_then(|status| status.string().ok());
        let is_summary = kind.as_deref() == Some("reasoning") && fields.get("content").is_none();
        self.is_finished = status.map_or(is_summary, |status| status == "completed");
        Ok(json.push(&mut self.texts, json.text)?)
    }

    fn add_message(&mut self, json: Json, message: Message) -> Reading<()> {
        let Message { role, content: Text(content) } = message;
        // For a text that grows by doubling, and the role's copy.
        json.tally
            .charge(2 * (content.text.bytes() + content.reasoning.bytes()) + role.len() + 32)?;
        if role != ASSISTANT {
            return self.push(json, content.all().into_message(&role));
        }
        let Content { text, reasoning } = content;
        let answer = self.answer(json)?;
        text.append_to(answer);
        add_reasoning(json.tally, answer, reasoning.finish())
    }

    fn add_tools(&mut self, fields: &Fields) -> Reading<()> {
        let tools = required(fields.get("tools"), "tools")?;
        self.tools.add_all(tools).map_err(|error| error.within("tools"))
    }

    fn add_call(&mut self, json: Json, fields: &Fields, kind: &str) -> Reading<()> {
        let Call { call_id, id, name, namespace, arguments, input } = Call::from_fields(fields)?;
        // For the names and the empty arguments that it may be given.
        json.tally.charge(kind.len() + ITEM_BYTES)?;
        let input = input.map(|text| Arguments::of_text(json, CUSTOM_INPUT, &text));
        let arguments = input.transpose()?.unwrap_or(arguments);
        let name = match kind {
            "function_call" => required(name, "name")?,
            _ => name.unwrap_or_else(|| kind.trim_end_matches("_call").into()),
        };
        // A hosted tool's call has its result in it.
        let has_result = call_id.is_none() && kind != "function_call";
        let call = arguments.of_call(call_id.or(id).unwrap_or_default(), name);
        let calls = &mut self.answer(json)?.tool_calls;
        json.push(calls, call)?;
        let place = (calls.len() - 1, self.messages.len() - 1);
        if let Some(group) = namespace {
            json.push(&mut self.grouped_calls, (place.1, place.0, group))?;
        }
        match kind {
            // Its result is a picture in base64.
            "image_generation_call" => self.add_notice(json, fields, "An image was made."),
            _ if has_result => self.add_result(json, fields),
            _ => Ok(()),
        }
    }

    fn add_result(&mut self, json: Json, fields: &Fields) -> Reading<()> {
        let CallResult { call_id, output, status } = CallResult::from_fields(fields)?;
        let has_failed = status.is_some_and(|status| status == "failed");
        self.push(json, tool_result(json, call_id.unwrap_or_default(), output.0, has_failed)?)
    }

    /// In place of a result that is not read.
    fn add_notice(&mut self, json: Json, fields: &Fields, text: &str) -> Reading<()> {
        let id = Option::<String>::field(fields, &["call_id", "id"])?.unwrap_or_default();
        json.tally.charge(2 * text.len())?;
        self.push(json, tool_result(json, id, text.to_owned().into(), false)?)
    }

    fn push(&mut self, json: Json, message: ChatMessage) -> Reading<()> {
        self.last_answer = None;
        Ok(json.push(&mut self.messages, message)?)
    }

    fn answer(&mut self, json: Json) -> Reading<&mut ChatMessage> {
        if self.last_answer.is_none() {
            self.push(json, ChatMessage::new(ASSISTANT, String::new()))?;
            self.last_answer = Some(self.texts.len());
        }
        Ok(self.messages.last_mut().expect("there is one now"))
    }

    pub fn schema() -> Value {
        let thought = json!({"type": "object", "properties": {"content": Text::schema()}});
        list_of(any_of([
            typed(Message::schema(), &["message"]),
            typed(Call::schema(), &["function_call", "custom_tool_call", "mcp_call"]),
            typed(CallResult::schema(), &["function_call_output", "custom_tool_call_output"]),
            typed(thought, &["reasoning"]),
            part_schema(),
        ]))
    }
}

/// The whole of it if there is that, or else its summary.
fn reasoning(json: Json, fields: &Fields) -> Reading<String> {
    let packed = fields.get("encrypted_content").filter(|text| text.kind() == Kind::String);
    let packed = packed.map(Json::string).transpose()?;
    let mut lines = Lines::default();
    match packed.and_then(|text| unpack_reasoning(&text)) {
        Some(text) => lines.add(&text),
        None => write_reasoning(&json.opaque()?, &mut lines),
    }
    Ok(lines.finish())
}
