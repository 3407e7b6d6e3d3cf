//! Small conversations, whose prompts tell what a template does.

use penstock_model::{Chat, ChatTemplate};
use serde_json::{Value, json};

use crate::spelling;
use crate::syntax::{CallSyntax, Ids, Spelling, numbered_id};

pub const DESCRIPTION: &str = "penstock-description";
const NAME: &str = "penstock_function";
const ID: &str = "12345678";

/// How calls in the model's own syntax reach a prompt.
#[derive(Debug, Clone, Copy)]
pub struct NativeCalls {
    pub syntax: &'static CallSyntax,
    pub given: Given,
    /// If not, the server describes them.
    pub shows_tools: bool,
}

/// What a template is given of a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Given {
    /// The call, with its arguments as an object.
    Object,
    /// The call, with its arguments as JSON text.
    Text,
    /// Its markup, in the message's content.
    Content(&'static Spelling),
}

#[derive(Clone, Copy)]
pub struct Probe<'a> {
    pub template: &'a ChatTemplate,
    pub tools: &'a [Value],
    pub native: Option<NativeCalls>,
}

impl Probe<'_> {
    pub fn shows(self, conversation: &str) -> bool {
        let (messages, marks) = self.messages(conversation);
        self.shows_marks(&messages, &marks)
    }

    pub fn shows_marks(self, messages: &[Value], marks: &[String]) -> bool {
        self.render(messages).is_some_and(|prompt| marks.iter().all(|it| prompt.contains(it)))
    }

    pub fn shows_in_order(self, conversation: &str) -> bool {
        let (messages, marks) = self.messages(conversation);
        self.render(&messages).is_some_and(|prompt| has_in_order(&prompt, &marks))
    }

    /// In order, and after the same start as the first message has alone.
    pub fn shows_in_place(self, conversation: &str) -> bool {
        let (messages, marks) = self.messages(conversation);
        let Some(prompt) = self.render(&messages) else { return false };
        let alone = self.render(&messages[..1]).unwrap_or_default();
        has_in_order(&prompt, &marks)
            && alone.split_once(&marks[0]).is_none_or(|(start, _)| prompt.starts_with(start))
    }

    /// The messages, and the texts that show each of them in a prompt.
    pub fn messages(self, conversation: &str) -> (Vec<Value>, Vec<String>) {
        let mut marks = Vec::new();
        let each = |(index, word)| self.message(word, &mark(index), &mut marks);
        (conversation.split(' ').enumerate().map(each).collect(), marks)
    }

    fn message(self, word: &str, text: &str, marks: &mut Vec<String>) -> Value {
        let is_numbered = self.native.is_some_and(|native| native.syntax.ids == Ids::Numbered);
        let id = |number: usize| match word.strip_prefix("foreign-") {
            _ if is_numbered => numbered_id(&called(number), number),
            Some(_) => "call_0123456789".into(),
            None => format!("{ID}{number}"),
        };
        if word.contains("call") {
            let content = if word == "text-and-call" { text } else { "" };
            let names: Vec<_> = (0..=usize::from(word == "calls")).map(called).collect();
            marks.extend((!content.is_empty()).then(|| content.into()));
            marks.extend(names.clone());
            let json = arguments().to_string();
            let given = match self.native.map(|native| (native.syntax, native.given)) {
                Some((syntax, Given::Content(spelling))) => {
                    let calls = names.iter().map(|name| (&**name, &*json));
                    let content = content.to_owned() + &spelling::calls(syntax, spelling, calls);
                    return json!({"role": "assistant", "content": content});
                }
                Some((_, Given::Object)) => arguments(),
                _ => json.into(),
            };
            let call = |(number, name)| {
                let function = json!({"name": name, "arguments": given});
                json!({"type": "function", "function": function, "id": id(number)})
            };
            let calls: Value = names.iter().enumerate().map(call).collect();
            return json!({"role": "assistant", "content": content, "tool_calls": calls});
        }
        marks.push(text.into());
        if word.ends_with("tool") {
            let id = id(usize::from(word == "second-tool"));
            return json!({"role": "tool", "content": text, "tool_call_id": id, "name": NAME});
        }
        json!({"role": word, "content": text})
    }

    pub fn render(self, messages: &[Value]) -> Option<String> {
        self.template.render(&Chat { tools: self.tools, time: 0, ..Chat::new(messages) }).ok()
    }
}

fn has_in_order(mut prompt: &str, marks: &[String]) -> bool {
    marks.iter().all(|mark| prompt.split_once(mark).map(|(_, after)| prompt = after).is_some())
}

pub fn tool() -> Value {
    let property = json!({"type": "string", "description": "a"});
    let parameters =
        json!({"type": "object", "properties": {"key": property}, "required": ["key"]});
    let function = json!({"name": NAME, "description": DESCRIPTION, "parameters": parameters});
    json!({"type": "function", "function": function})
}

pub fn arguments() -> Value {
    json!({"key": "value"})
}

/// It is not the tool's own name, which a prompt has whether or not it shows the call.
pub fn called(number: usize) -> String {
    format!("{NAME}_{number}")
}

pub fn mark(index: usize) -> String {
    format!("penstock-{index}")
}
