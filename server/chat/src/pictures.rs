//! Carries a conversation's pictures through a template, and finds where each ends up.
//!
//! A picture travels in its message's text as a random stand-in, so it goes wherever that text goes and
//! no typed text can pass for one. A template that has its own way to show pictures is then given lists
//! of parts. It writes the same spelling for each, so the stand-ins' order tells which is which.

use std::collections::HashSet;
use std::ops::Range;

use penstock_model::ChatTemplate;
use penstock_wire::ChatMessage;
use serde_json::{Value, json};

use crate::probe::{self, Probe};
use crate::rules::Rules;
use crate::verbatim::{StandIns, Verbatim};

/// The stand-in for the line break between two texts. A picture's is its index plus one.
const SEAM: usize = 0;
/// Each role, and a conversation that has it in this place.
const PROBES: [(&str, &str, usize); 4] = [
    ("system", "system user", 0),
    ("user", "user", 0),
    ("assistant", "user assistant user", 1),
    ("tool", "user call tool", 2),
];

/// Where a picture stands in a prompt.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PictureSpan {
    /// The bytes that hold its spelling.
    pub text: Range<usize>,
    /// Among the request's pictures.
    pub index: usize,
}

/// How a template shows pictures.
#[derive(Debug, Clone, Default)]
pub struct PictureFormat {
    spelling: String,
    /// Those whose messages it takes as lists of texts and pictures.
    roles: Vec<&'static str>,
}

/// The pictures of one conversation.
pub struct Placer<'a> {
    format: &'a PictureFormat,
    stand_ins: StandIns,
}

impl PictureFormat {
    pub fn new(spelling: &str, template: &ChatTemplate, rules: [&Rules; 2]) -> Self {
        let tools = [probe::tool()];
        let shows = |&(role, conversation, place): &(&str, &str, usize)| {
            rules.iter().zip([&[][..], &tools]).all(|(rules, tools)| {
                let probe = Probe { template, tools, native: rules.native };
                let (mut messages, mut marks) = probe.messages(conversation);
                let (before, after) = (messages[place]["content"].take(), probe::mark(9));
                messages[place]["content"] = json!([text(before), picture(), text(&*after)]);
                marks.push(after);
                let is_whole = |prompt: String| {
                    prompt.matches(spelling).count() == 1
                        && marks.iter().all(|mark| prompt.contains(mark))
                };
                // Without calls of its own, a template is given results as a user's text.
                role == "tool" && rules.native.is_none()
                    || probe.render(&messages).is_some_and(is_whole)
            })
        };
        Self {
            spelling: spelling.into(),
            roles: PROBES.iter().filter(|it| shows(it)).map(|it| it.0).collect(),
        }
    }

    pub fn placer(&self) -> Placer<'_> {
        Placer { format: self, stand_ins: StandIns::new() }
    }
}

impl Placer<'_> {
    /// The message, with stand-ins in its content.
    pub fn marked(&self, message: &ChatMessage) -> ChatMessage {
        let (mut marked, mut copied) = (message.clone(), 0);
        marked.content.clear();
        for boundary in std::mem::take(&mut marked.boundaries) {
            let stand_in = self.stand_in(boundary.picture.map_or(SEAM, |index| index + 1));
            marked.content.extend([&message.content[copied..boundary.offset], &stand_in]);
            copied = boundary.offset + usize::from(boundary.picture.is_none());
        }
        marked.content.push_str(&message.content[copied..]);
        marked
    }

    /// The indexes of the pictures whose stand-ins are in a text.
    pub fn shown(&self, text: &str) -> impl Iterator<Item = usize> {
        self.stand_ins.split(text).1.flatten().filter_map(|(number, _)| number.checked_sub(1))
    }

    /// Texts that will be in no list get their line breaks back, for the template to trim or escape.
    pub fn join_texts(&self, messages: &mut [Value]) {
        for message in messages.iter_mut().filter(|message| !self.takes_list(message)) {
            if let Value::String(content) = &mut message["content"] {
                *content = content.replace(&self.stand_in(SEAM), "\n");
            }
        }
    }

    fn takes_list(&self, message: &Value) -> bool {
        self.format.roles.iter().any(|role| message["role"] == *role)
    }

    /// Puts pictures that the template left out at the start of the user's last message.
    pub fn rescue(&self, lost: &[usize], messages: &mut Vec<Value>) {
        let stand_ins: String = lost.iter().map(|index| self.stand_in(index + 1)).collect();
        let question = messages.iter_mut().rfind(|message| message["role"] == "user");
        match question.map(|message| &mut message["content"]) {
            Some(Value::String(content)) => content.insert_str(0, &stand_ins),
            _ => messages.push(json!({"role": "user", "content": stand_ins})),
        }
    }

    /// Turns contents with pictures into lists, where the template takes them. The result is the
    /// pictures in those lists.
    pub fn list(&self, messages: &mut [Value], verbatim: &mut Verbatim) -> HashSet<usize> {
        let mut listed = HashSet::new();
        for message in messages {
            if let Some(content) = message["content"].as_str().filter(|_| self.takes_list(message))
                && self.shown(content).next().is_some()
            {
                listed.extend(self.shown(content));
                message["content"] = self.parts(content);
            }
            if !self.format.roles.is_empty() {
                self.hide_spelling(message, verbatim);
            }
        }
        listed
    }

    fn parts(&self, content: &str) -> Value {
        let (start, rest) = self.stand_ins.split(content);
        let part = |piece: &str| (!piece.is_empty()).then(|| text(piece));
        let later = rest
            .flatten()
            .flat_map(|(number, piece)| [(number != SEAM).then(picture), part(piece)]);
        [part(start)].into_iter().chain(later).flatten().collect()
    }

    /// So that only the template's own spellings are counted.
    fn hide_spelling(&self, value: &mut Value, verbatim: &mut Verbatim) {
        let spelling = &self.format.spelling;
        match value {
            Value::String(text) => {
                if let Some((first, last)) = text.find(spelling).zip(text.rfind(spelling)) {
                    let typed = first..last + spelling.len();
                    let stand_in = verbatim.text(text[typed.clone()].into());
                    text.replace_range(typed, &stand_in);
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|it| self.hide_spelling(it, verbatim)),
            Value::Object(map) => map.values_mut().for_each(|it| self.hide_spelling(it, verbatim)),
            _ => {}
        }
    }

    /// A prompt made of lists, with the stand-ins of these pictures in place of the template's spellings.
    /// Nothing unless it has one for each.
    pub fn identified(&self, prompt: &str, pictures: &[usize]) -> Option<String> {
        let mut pieces = prompt.split(&self.format.spelling);
        let mut marked = pieces.next()?.to_owned();
        for index in pictures {
            marked.extend([&self.stand_in(index + 1), pieces.next()?]);
        }
        pieces.next().is_none().then_some(marked)
    }

    /// The prompt without stand-ins. A picture that the template repeats stays in its first place.
    pub fn placed(&self, prompt: &str) -> (String, Vec<PictureSpan>) {
        let (start, rest) = self.stand_ins.split(prompt);
        let (mut text, mut spans, mut seen) = (start.to_owned(), Vec::new(), HashSet::new());
        for (number, piece) in rest.flatten() {
            let at = text.len();
            match number.checked_sub(1) {
                None => text.push('\n'),
                Some(index) if seen.insert(index) => {
                    text.push_str(&self.format.spelling);
                    spans.push(PictureSpan { text: at..text.len(), index });
                }
                Some(_) => {}
            }
            text.push_str(piece);
        }
        (text, spans)
    }

    fn stand_in(&self, number: usize) -> String {
        self.stand_ins.numbered(number).to_string()
    }
}

fn text(text: impl Into<Value>) -> Value {
    json!({"type": "text", "text": text.into()})
}

fn picture() -> Value {
    json!({"type": "image"})
}
