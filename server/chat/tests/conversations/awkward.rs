//! Seeded conversations that are valid, and that templates do not expect.

use std::fs;

use fastrand::Rng;
use penstock_chat::ChatFormat;
use serde_json::{Value, json};

use crate::families::FAMILIES;
use crate::{call, calling, format, picture, pictures, result, says, shown, spelling, templates};

/// It starts the server's own description of tools.
const AS_TEXT: &str = "You can call these functions:";

#[derive(Default)]
struct Conversation {
    messages: Vec<Value>,
    /// The texts that a prompt must show.
    texts: Vec<String>,
    /// Those whose order it must keep, each list by itself.
    orders: [Vec<String>; 2],
    /// Each picture that a prompt must show once, and the text that it stands beside.
    pictures: Vec<(String, String)>,
}

impl Conversation {
    fn seeded(seed: u64) -> Self {
        let (random, mut this) = (&mut Rng::with_seed(seed), Self::default());
        for _ in 0..random.usize(..3) {
            let text = this.text(&[]);
            this.messages.push(says(random.choice(["system", "developer"]).unwrap(), &text));
        }
        for _ in 0..random.usize(usize::from(this.messages.is_empty())..8) {
            let role = match random.u8(..16) {
                0..4 => "user",
                4..7 => "assistant",
                7 => "system",
                8 => "developer",
                9 => "critic",
                10 => {
                    this.messages.push(says(random.choice(["user", "assistant"]).unwrap(), ""));
                    continue;
                }
                11 => {
                    let text = this.text(&[0, 1]);
                    this.messages.push(result("unknown", &text));
                    continue;
                }
                _ => {
                    this.add_calls(random);
                    continue;
                }
            };
            let text = this.text(if ["user", "assistant"].contains(&role) { &[0, 1] } else { &[] });
            let mut message = says(role, &text);
            if role == "assistant" && random.bool() {
                message["reasoning_content"] = "Hm.".into();
            }
            this.messages.push(message);
        }
        this
    }

    /// Half of the messages gain pictures, and text that only looks like one.
    fn with_pictures(mut self, seed: u64, spelling: &str) -> Self {
        let random = &mut Rng::with_seed(seed);
        for message in &mut self.messages {
            let text = message["content"].as_str().unwrap().to_owned();
            if text.is_empty() || random.bool() {
                continue;
            }
            let mut parts = vec![json!(text)];
            for _ in 0..random.usize(1..3) {
                let name = format!("Picture{}", self.pictures.len());
                parts.insert(random.usize(..=parts.len()), picture(&name));
                self.pictures.push((format!("{{{name}}}"), text.clone()));
            }
            if random.u8(..4) == 0 {
                let typed = format!("{text}{spelling}<__media__>1000000000000000001");
                parts.push(json!(typed));
                self.texts.push(typed);
            }
            message["content"] = parts.into();
        }
        self
    }

    /// A picture may be anywhere between the texts of the messages before and after its own.
    fn misplaced_picture(&self, shown: &str) -> Option<&String> {
        let is_in_place = |picture: &str, own: &String| {
            let (at, beside) = (shown.find(picture), shown.find(own));
            let is_between =
                |text: &String| (at.min(beside)..at.max(beside)).contains(&shown.find(text));
            let mut others = self.texts.iter().filter(|text| !text.starts_with(own));
            shown.matches(picture).count() == 1 && !others.any(is_between)
        };
        self.pictures.iter().find(|(picture, own)| !is_in_place(picture, own)).map(|it| &it.0)
    }

    /// Some results are missing, and the others come in any order, with the user among them.
    fn add_calls(&mut self, random: &mut Rng) {
        let content = if random.bool() { self.text(&[0, 1]) } else { String::new() };
        let (mut calls, mut replies) = (Vec::new(), Vec::new());
        for _ in 0..random.usize(1..4) {
            let (text, number) = (self.text(&[0]), self.texts.len());
            let id =
                [format!("call_{number}"), format!("{number:09}"), format!("toolu_{number:024}")];
            let id = &id[random.usize(..3)];
            let big = format!("98765432109876543210{number}");
            let (arguments, kept) = match random.u8(..4) {
                0 => (format!(r#"{{"city": "{text}", "n": [{big}]}}"#), big),
                1 => (format!(r#"{{"city": "{text}", "n":"#), format!(r#""{text}", "n":"#)),
                _ => (format!(r#"{{"city": "{text}"}}"#), text),
            };
            self.texts.push(kept);
            calls.push(call(id, "weather", &arguments));
            if random.u8(..5) > 0 {
                replies.push(result(id, &self.text(&[1])));
            }
        }
        if random.u8(..3) == 0 {
            replies.push(says("user", &self.text(&[0, 1])));
        }
        random.shuffle(&mut replies);
        self.messages.push(calling(&content, &calls));
        self.messages.extend(replies);
    }

    fn text(&mut self, orders: &[usize]) -> String {
        let text = format!("Text{}x", self.texts.len());
        for &order in orders {
            self.orders[order].push(text.clone());
        }
        self.texts.push(text.clone());
        text
    }

    fn check(&self, format: &ChatFormat, tools: &Value) -> Result<(), String> {
        let render = |messages: &[Value]| {
            let body = json!({"messages": messages, "tools": tools});
            shown(format, &body).map_err(|refusal| format!("refused: {refusal:?}"))
        };
        let shown = render(&self.messages)?;
        if let Some(lost) = self.texts.iter().find(|text| !shown.contains(*text)) {
            return Err(format!("{lost} is lost in {shown:?}"));
        }
        if !self.orders.iter().all(|order| order.iter().is_sorted_by_key(|it| shown.find(it))) {
            return Err(format!("out of order: {shown:?}"));
        }
        if let Some(picture) = self.misplaced_picture(&shown) {
            return Err(format!("{picture} is lost, repeated or moved in {shown:?}"));
        }
        if shown.contains(AS_TEXT) != render(&[says("user", "a")])?.contains(AS_TEXT) {
            return Err(format!("its own syntax for calls is given up: {shown:?}"));
        }
        let last = &self.messages[self.messages.len() - 1];
        if last["role"] == "user" || last["role"] == "tool" {
            let end = self.texts.iter().filter_map(|text| shown.find(text)).max().unwrap_or(0);
            let longer = render(&[&self.messages[..], &[says("system", "Hurry")]].concat())?;
            if !(longer.starts_with(&shown[..end]) && longer.contains("Hurry")) {
                return Err(format!("a system message makes {longer:?} of {shown:?}"));
            }
        }
        Ok(())
    }
}

/// With the kinds of schema that templates stumble over.
fn tools() -> Value {
    let properties = json!({
        "city": {"type": "string", "description": "Where"},
        "n": {"type": ["array", "null"]},
        "list": {"type": "array"},
        "choice": {"anyOf": [{"type": "integer"}, {"$ref": "#/properties/city"}]},
        "map": {"type": "object", "additionalProperties": false},
        "anything": true,
    });
    let weather =
        json!({"name": "weather", "parameters": {"type": "object", "properties": properties}});
    [weather, json!({"name": "now"})].map(|it| json!({"type": "function", "function": it})).into()
}

/// Each conversation is rendered with tools and without. Every third has pictures.
fn faults(format: &ChatFormat, conversations: u64) -> Vec<String> {
    let mut faults = Vec::new();
    for seed in 0..conversations {
        let mut conversation = Conversation::seeded(seed);
        if seed % 3 == 2 {
            conversation = conversation.with_pictures(seed, spelling(format.template().source()));
        }
        for tools in [json!([]), tools()] {
            let fault = conversation.check(format, &tools).err();
            faults.extend(fault.map(|fault| format!("seed {seed}: {fault}")));
        }
    }
    faults
}

#[test]
fn no_awkward_conversation_is_refused_or_loses_text_or_order() {
    for source in templates::ALL.into_iter().chain(pictures::TEMPLATES) {
        assert_eq!(faults(&format(source), 60).first(), None, "{source}");
    }
    for family in FAMILIES {
        assert_eq!(faults(family.format(), 6).first(), None, "{}", family.name);
    }
}

#[test]
#[ignore = "it needs a folder of templates: make templates"]
fn every_template_of_a_folder_takes_the_awkward_conversations() {
    const CONVERSATIONS: u64 = 100;
    let folder = std::env::var("PENSTOCK_TEMPLATES").expect("PENSTOCK_TEMPLATES names a folder");
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|it| it == "jinja"));
    paths.sort();
    let mut failed = 0;
    for path in &paths {
        let faults = faults(&format(&fs::read_to_string(path).unwrap()), CONVERSATIONS);
        if let Some(shortest) = faults.iter().min_by_key(|fault| fault.len()) {
            println!("{}: {} faults, such as {shortest}", path.display(), faults.len());
        }
        failed += faults.len();
    }
    println!("{} templates, {} requests each, {failed} faults", paths.len(), 2 * CONVERSATIONS);
    assert!(!paths.is_empty() && failed == 0);
}
