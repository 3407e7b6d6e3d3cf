//! What a chat template can do, found by rendering small conversations with it.

use penstock_model::{Chat, ChatTemplate};
use serde_json::{Value, json};

use crate::history;
use crate::order::SystemRole;
use crate::syntax::{CALL_SYNTAXES, CallSyntax, REASONING_TAGS, TAGGED, Tags};

const MARK: &str = "penstock-probe";
const QUESTION: &str = "penstock-question";
const NAME: &str = "penstock_function";

/// A template, and how tools and reasoning reach the model through it.
#[derive(Debug, Clone)]
pub struct ChatFormat {
    pub(crate) template: ChatTemplate,
    /// Absent if the template cannot show tools and calls in a known syntax. They are then written
    /// into the messages' text.
    pub(crate) native: Option<NativeCalls>,
    pub(crate) tags: Option<Tags>,
    pub(crate) system_role: SystemRole,
    /// Whether earlier reasoning must come as a part of the content, as Magistral's does.
    pub(crate) takes_thinking_parts: bool,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct NativeCalls {
    syntax: &'static CallSyntax,
    /// Whether the template wants a call's arguments as an object, or else as JSON text.
    pub takes_objects: bool,
}

impl ChatFormat {
    pub fn new(template: ChatTemplate) -> Self {
        let has_tag =
            |tags: &Tags| [tags.start, tags.end].iter().any(|tag| template.source().contains(tag));
        let with_parts = history::with_thinking_part(reasoned());
        let shows = |answer| shows_mark(&template, &Chat::new(&[question(), answer, question()]));
        // A template that knows no parts would print the list itself.
        let prints_lists = shows(json!({"role": "assistant", "content": [{"other": MARK}]}));
        Self {
            takes_thinking_parts: !shows(reasoned()) && shows(with_parts) && !prints_lists,
            native: [true, false].into_iter().find_map(|objects| native_calls(&template, objects)),
            tags: REASONING_TAGS.into_iter().find(has_tag),
            system_role: system_role(&template),
            template,
        }
    }

    pub fn template(&self) -> &ChatTemplate {
        &self.template
    }

    /// `chat_template_caps`: what reaches the model through this server and its template.
    pub fn capabilities(&self) -> Value {
        let (asked, effort) = ([question()], json!({"reasoning_effort": MARK}));
        let mut with_effort = Chat::new(&asked);
        with_effort.variables = effort.as_object();
        let history = [question(), reasoned(), question()];
        let keeps_reasoning =
            self.takes_thinking_parts || shows_mark(&self.template, &Chat::new(&history));
        json!({
            "supports_object_arguments": self.native.is_some_and(|native| native.takes_objects),
            "supports_parallel_tool_calls": self.syntax().next.is_some(),
            "supports_preserve_reasoning": keeps_reasoning,
            "supports_reasoning_effort": shows_mark(&self.template, &with_effort),
            "supports_string_content": true,
            "supports_system_role": self.system_role != SystemRole::Nowhere,
            "supports_tool_calls": true,
            "supports_tools": true,
            "supports_typed_content": false,
        })
    }

    pub(crate) fn syntax(&self) -> &'static CallSyntax {
        self.native.map_or(&TAGGED, |native| native.syntax)
    }
}

fn question() -> Value {
    json!({"role": "user", "content": QUESTION})
}

fn reasoned() -> Value {
    json!({"role": "assistant", "content": "a", "reasoning_content": MARK})
}

fn shows_mark(template: &ChatTemplate, chat: &Chat) -> bool {
    template.render(chat).is_ok_and(|prompt| prompt.contains(MARK))
}

fn system_role(template: &ChatTemplate) -> SystemRole {
    let system = |text| json!({"role": "system", "content": text});
    let shows = |messages: &[Value]| shows_mark(template, &Chat::new(messages));
    let answer = json!({"role": "assistant", "content": "a"});
    if !shows(&[system(MARK), question()]) {
        SystemRole::Nowhere
    } else if shows(&[system("a"), system(MARK), question()])
        && shows(&[question(), answer, system(MARK), question()])
    {
        SystemRole::Anywhere
    } else {
        SystemRole::First
    }
}

fn native_calls(template: &ChatTemplate, takes_objects: bool) -> Option<NativeCalls> {
    let property = json!({"type": "string", "description": "a"});
    let parameters =
        json!({"type": "object", "properties": {"key": property}, "required": ["key"]});
    let function = json!({"name": NAME, "description": MARK, "parameters": parameters});
    let tools = [json!({"type": "function", "function": function})];

    let (id, arguments) = ("123456789", json!({"key": "value"}));
    let given = if takes_objects { arguments.clone() } else { arguments.to_string().into() };
    let call =
        json!({"type": "function", "function": {"name": NAME, "arguments": given}, "id": id});
    let messages = [
        question(),
        json!({"role": "assistant", "content": "", "tool_calls": [call]}),
        json!({"role": "tool", "content": "a", "tool_call_id": id, "name": NAME}),
    ];
    let mut chat = Chat::new(&messages);
    chat.tools = &tools;
    let prompt: String = template.render(&chat).ok()?.split_whitespace().collect();
    let answer = prompt.split_once(QUESTION)?.1;
    let is_shown = |sign: &&str| answer.contains(&sign.replace("NAME", NAME));
    let syntax = CALL_SYNTAXES.into_iter().find(|syntax| syntax.signs.iter().any(is_shown))?;
    (prompt.contains(MARK) && (syntax.has_tags || answer.contains(&arguments.to_string())))
        .then_some(NativeCalls { syntax, takes_objects })
}
