//! Which conversations a template takes, found by rendering small ones with it.

use std::collections::BTreeSet;

use penstock_model::{Chat, ChatTemplate};
use serde_json::{Value, json};

use crate::syntax::{CALL_SYNTAXES, CallSyntax, TAGGED};

const NAME: &str = "penstock_function";
const DESCRIPTION: &str = "penstock-description";
const ID: &str = "12345678";
/// Of a template's quoted words, how many are tried as roles.
const MAX_WORDS: usize = 256;

/// What a valid conversation may have, and some template refuses or drops in silence.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    System,
    /// Any but the first. The template must show it in place, or it would change the prompt's start.
    LaterSystem,
    /// Mistral Nemo shows the system message only with a final user message.
    SystemWithoutFinalUser,
    OtherRole,
    RepeatedRole,
    AssistantFirst,
    NoUser,
    SeveralCalls,
    TextBesideCalls,
    AnyId,
    UnansweredCall,
    UncalledResult,
    UserAfterResult,
}

/// A template takes a shape if it shows every part of these conversations. See [`Probe::message`].
const PROBES: [(Shape, &[&str]); 13] = [
    (Shape::System, &["system user"]),
    (
        Shape::LaterSystem,
        &[
            "system system user",
            "user assistant system user",
            "user system",
            "user call tool system",
        ],
    ),
    (Shape::SystemWithoutFinalUser, &["system user assistant", "system user call tool"]),
    (Shape::OtherRole, &["user other user"]),
    (
        Shape::RepeatedRole,
        &["user user", "user assistant assistant user", "user assistant call tool assistant"],
    ),
    (Shape::AssistantFirst, &["assistant user", "call tool assistant user"]),
    (Shape::NoUser, &["system"]),
    (Shape::SeveralCalls, &["user calls tool second-tool"]),
    (Shape::TextBesideCalls, &["user text-and-call tool"]),
    (Shape::AnyId, &["user foreign-call foreign-tool"]),
    (Shape::UnansweredCall, &["user call user"]),
    (Shape::UncalledResult, &["user tool", "user assistant tool assistant user"]),
    (Shape::UserAfterResult, &["user call tool user"]),
];

#[derive(Debug, Clone)]
pub struct Rules {
    /// Absent if the template cannot show calls in a known syntax. They are then written into the
    /// messages' text.
    pub native: Option<NativeCalls>,
    /// What stands for no text, which not every template takes.
    pub blank: &'static str,
    /// Mistral's templates show the tools before each question that equals the last one.
    pub compares_questions: bool,
    refused: Vec<Shape>,
    /// Those that it shows, if it does not show every role.
    roles: BTreeSet<String>,
}

#[derive(Debug, Clone, Copy)]
pub struct NativeCalls {
    pub syntax: &'static CallSyntax,
    /// Whether the template wants a call's arguments as an object, or else as JSON text.
    pub takes_objects: bool,
}

impl Rules {
    /// For conversations with tools, if the template shows those and their calls.
    pub fn with_tools(template: &ChatTemplate) -> Option<Self> {
        let property = json!({"type": "string", "description": "a"});
        let parameters =
            json!({"type": "object", "properties": {"key": property}, "required": ["key"]});
        let function = json!({"name": NAME, "description": DESCRIPTION, "parameters": parameters});
        let tools = [json!({"type": "function", "function": function})];
        let probe = Probe { template, tools: &tools, native: None };
        Some(Probe { native: Some(probe.native_calls()?), ..probe }.rules())
    }

    /// Earlier calls are written as the model is told to write new ones.
    pub fn without_tools(template: &ChatTemplate, may_be_native: bool) -> Self {
        let probe = Probe { template, tools: &[], native: None };
        Probe { native: may_be_native.then(|| probe.native_calls()).flatten(), ..probe }.rules()
    }

    /// For a conversation that the template fails on in spite of these.
    pub fn strictest(&self, native: Option<NativeCalls>) -> Self {
        let is_refused = |(shape, probes): &(Shape, &[&str])| match shape {
            Shape::System | Shape::SystemWithoutFinalUser => !self.takes(*shape),
            _ => probes.iter().any(|probe| native.is_some() || !has_calls(probe)),
        };
        let refused = PROBES.into_iter().filter(is_refused).map(|(shape, _)| shape).collect();
        Self { native, refused, roles: BTreeSet::new(), ..*self }
    }

    /// For a role beyond the APIs' own.
    pub fn takes_role(&self, role: &str) -> bool {
        self.takes(Shape::OtherRole) || self.roles.contains(role)
    }

    pub fn takes(&self, shape: Shape) -> bool {
        !self.refused.contains(&shape)
    }
}

pub fn syntax_of(native: Option<NativeCalls>) -> &'static CallSyntax {
    native.map_or(&TAGGED, |native| native.syntax)
}

fn has_calls(conversation: &str) -> bool {
    conversation.contains("call") || conversation.contains("tool")
}

#[derive(Clone, Copy)]
struct Probe<'a> {
    template: &'a ChatTemplate,
    tools: &'a [Value],
    native: Option<NativeCalls>,
}

impl Probe<'_> {
    fn rules(self) -> Rules {
        // Nothing can be learned of the turns from a template that does not show ordinary ones.
        let shows_turns = self.shows("user assistant user");
        let is_refused = |(shape, probes): &(Shape, &[&str])| {
            let mut probes = probes.iter().filter(|it| self.native.is_some() || !has_calls(it));
            match shape {
                Shape::System => !probes.all(|probe| self.shows(probe)),
                Shape::LaterSystem => !probes.all(|probe| self.shows_in_place(probe)),
                _ => shows_turns && !probes.all(|probe| self.shows(probe)),
            }
        };
        let repeating = |text: &str| {
            let turn = |role| json!({"role": role, "content": text});
            self.render(&["user", "assistant", "user"].map(turn))
        };
        let takes_blank = |blank: &&str| repeating(blank).is_some();
        let refused: Vec<_> =
            PROBES.into_iter().filter(is_refused).map(|(shape, _)| shape).collect();
        Rules {
            native: self.native,
            blank: ["", " ", "..."].into_iter().find(takes_blank).unwrap_or_default(),
            compares_questions: repeating("a")
                .is_some_and(|it| it.matches(DESCRIPTION).count() > 1),
            roles: if refused.contains(&Shape::OtherRole) { self.roles() } else { BTreeSet::new() },
            refused,
        }
    }

    /// A template can tell apart only the roles that it names.
    fn roles(self) -> BTreeSet<String> {
        let is_word = |text: &&str| {
            !text.is_empty() && text.chars().all(|it| it.is_alphanumeric() || "_-".contains(it))
        };
        let words: BTreeSet<_> =
            self.template.source().split(['"', '\'']).filter(is_word).collect();
        let is_shown = |role: &&str| {
            let (mut messages, marks) = self.messages("user other user");
            messages[1]["role"] = (*role).into();
            self.shows_marks(&messages, &marks)
        };
        words.into_iter().take(MAX_WORDS).filter(is_shown).map(String::from).collect()
    }

    fn native_calls(self) -> Option<NativeCalls> {
        [true, false].into_iter().find_map(|takes_objects| {
            let probe =
                Self { native: Some(NativeCalls { syntax: &TAGGED, takes_objects }), ..self };
            let prompt = probe.render(&probe.messages("user call tool").0)?;
            let prompt: String = prompt.split_whitespace().collect();
            let answer = prompt.split_once(&mark(0))?.1;
            let is_shown = |sign: &&str| answer.contains(&sign.replace("NAME", &called(0)));
            let syntax = CALL_SYNTAXES.into_iter().find(|it| it.signs.iter().any(is_shown))?;
            let shows_tools = self.tools.is_empty() || prompt.contains(DESCRIPTION);
            let shows_call = syntax.has_tags || answer.contains(&arguments().to_string());
            (shows_tools && shows_call).then_some(NativeCalls { syntax, takes_objects })
        })
    }

    fn shows(self, conversation: &str) -> bool {
        let (messages, marks) = self.messages(conversation);
        self.shows_marks(&messages, &marks)
    }

    fn shows_marks(self, messages: &[Value], marks: &[String]) -> bool {
        self.render(messages).is_some_and(|prompt| marks.iter().all(|it| prompt.contains(it)))
    }

    /// In order, and after the same start as the first message has alone.
    fn shows_in_place(self, conversation: &str) -> bool {
        let (messages, marks) = self.messages(conversation);
        let Some(prompt) = self.render(&messages) else { return false };
        let mut rest = &*prompt;
        let in_order =
            marks.iter().all(|mark| rest.split_once(mark).map(|(_, after)| rest = after).is_some());
        let alone = self.render(&messages[..1]).unwrap_or_default();
        in_order && alone.split_once(&marks[0]).is_none_or(|(start, _)| prompt.starts_with(start))
    }

    /// The messages, and the texts that show each of them in a prompt.
    fn messages(self, conversation: &str) -> (Vec<Value>, Vec<String>) {
        let mut marks = Vec::new();
        let each = |(index, word)| self.message(word, &mark(index), &mut marks);
        (conversation.split(' ').enumerate().map(each).collect(), marks)
    }

    fn message(self, word: &str, text: &str, marks: &mut Vec<String>) -> Value {
        let id = |number: usize| match word.strip_prefix("foreign-") {
            Some(_) => "call_0123456789".into(),
            None => format!("{ID}{number}"),
        };
        if word.contains("call") {
            let content = if word == "text-and-call" { text } else { "" };
            marks.extend((!content.is_empty()).then(|| content.into()));
            let call = |number| {
                let name = called(number);
                marks.push(name.clone());
                let takes_objects = self.native.is_some_and(|native| native.takes_objects);
                let given =
                    if takes_objects { arguments() } else { arguments().to_string().into() };
                let function = json!({"name": name, "arguments": given});
                json!({"type": "function", "function": function, "id": id(number)})
            };
            let calls: Value = (0..=usize::from(word == "calls")).map(call).collect();
            return json!({"role": "assistant", "content": content, "tool_calls": calls});
        }
        marks.push(text.into());
        if word.ends_with("tool") {
            let id = id(usize::from(word == "second-tool"));
            return json!({"role": "tool", "content": text, "tool_call_id": id, "name": NAME});
        }
        json!({"role": word, "content": text})
    }

    fn render(self, messages: &[Value]) -> Option<String> {
        self.template.render(&Chat { tools: self.tools, time: 0, ..Chat::new(messages) }).ok()
    }
}

fn arguments() -> Value {
    json!({"key": "value"})
}

/// It is not the tool's own name, which a prompt has whether or not it shows the call.
fn called(number: usize) -> String {
    format!("{NAME}_{number}")
}

fn mark(index: usize) -> String {
    format!("penstock-{index}")
}
