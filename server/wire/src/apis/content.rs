//! A message's content, as the text that a model reads. Every API's parts and blocks are read here.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::read::{Fields, Json, Kind, Object, Read, Reading, any_of, excerpt, list_of, refuse};

/// Keys that only tie blocks together, or that hold what their maker alone can read.
const OPAQUE: [&str; 12] = [
    "cache_control",
    "caller",
    "citations",
    "encrypted_content",
    "encrypted_index",
    "encrypted_stdout",
    "fingerprint",
    "id",
    "media_type",
    "prompt_cache_breakpoint",
    "signature",
    "type",
];
/// Keys whose text needs no label.
const BODIES: [&str; 7] = ["content", "data", "output", "refusal", "summary", "text", "thinking"];
/// A type with one of these words in it is no text.
const MEDIA: [&str; 4] = ["image", "screenshot", "audio", "video"];
/// A text is joined by doubling, and base64 is decoded beside it.
const COPIES: usize = 3;

/// What to do with a part that is no text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Media {
    Refuse,
    /// Nobody chose to send what a tool returned, and a refusal would end the conversation.
    Mention,
}

/// A line for each part.
#[derive(Default)]
pub struct Content {
    pub text: Lines,
    pub reasoning: Lines,
}

#[derive(Default)]
pub struct Lines(Option<String>);

/// A string, or an array of parts.
pub struct Text(pub Content);

/// What a tool returned, which may be any JSON.
#[derive(Default)]
pub struct Output(pub String);

impl Lines {
    pub fn add(&mut self, line: &str) {
        match &mut self.0 {
            Some(text) => text.extend(["\n", line]),
            None => self.0 = Some(line.into()),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn finish(self) -> String {
        self.0.unwrap_or_default()
    }
}

impl Content {
    pub fn add_part(&mut self, part: Json, media: Media) -> Reading<()> {
        part.tally.charge(COPIES * part.text.len())?;
        if part.kind() == Kind::String {
            self.text.add(&part.string()?);
            return Ok(());
        }
        let fields = (media == Media::Refuse || part.kind() == Kind::Object).then(|| part.fields());
        let fields = fields.transpose()?;
        let kind = fields.as_ref().and_then(|fields| fields.get("type")?.string().ok());
        let is_block = kind.as_deref().zip(fields.as_ref()).is_some_and(is_known_block);
        match (kind.as_deref(), &fields) {
            _ if media == Media::Mention && !is_block => self.text.add(part.text),
            (Some("text" | "input_text" | "output_text"), Some(fields)) => {
                self.text.add(&String::field(fields, &["text"])?);
            }
            (None, Some(fields)) if fields.get("text").is_none() => {
                return refuse("type", "is required");
            }
            (Some(kind), _) if is_reasoning(kind) => {
                write_reasoning(&part.opaque()?, &mut self.reasoning);
            }
            _ => write("", &part.opaque()?, media, &mut self.text)?,
        }
        Ok(())
    }

    /// For a message whose role has no reasoning.
    pub fn all(self) -> String {
        let Self { text, mut reasoning } = self;
        match text.0 {
            Some(text) if reasoning.is_empty() => return text,
            Some(text) => reasoning.add(&text),
            None => {}
        }
        reasoning.finish()
    }

    fn add_all(&mut self, parts: Json, media: Media) -> Reading<()> {
        each(parts, |part| self.add_part(part, media))
    }
}

/// Calls `read` with each item of an array, and names the item in its error.
pub fn each<'a>(list: Json<'a>, mut read: impl FnMut(Json<'a>) -> Reading<()>) -> Reading<()> {
    let mut count = 0;
    list.items(|item| {
        count += 1;
        read(item).map_err(|error| error.within(&format!("[{}]", count - 1)))
    })
}

/// A tool's own data may have a `type` too, so a block is known by what it carries as well.
fn is_known_block((kind, fields): (&str, &Fields)) -> bool {
    let payloads: &[_] = match kind {
        "text" | "input_text" | "output_text" => {
            return fields.get("text").is_some_and(|text| text.kind() == Kind::String);
        }
        "document" | "search_result" => &["source"],
        "file" => &["file"],
        "input_file" => &["file_data", "file_id", "file_url"],
        "tool_reference" => &["tool_name"],
        "web_fetch_result" => &["content"],
        "web_search_result" => &["encrypted_content"],
        "image" | "audio" | "video" => &["source", "data", "base64"],
        "image_url" | "input_image" | "computer_screenshot" => &["image_url", "file_id"],
        "audio_url" | "input_audio" | "input_video" | "video_url" => return true,
        _ => &[],
    };
    payloads.iter().any(|name| fields.get(name).is_some())
}

fn is_reasoning(kind: &str) -> bool {
    kind.contains("thinking") || kind.starts_with("reasoning") || kind == "summary_text"
}

/// The readable part of reasoning, in any of the shapes that clients replay it in.
pub fn write_reasoning(value: &Value, lines: &mut Lines) {
    match value {
        Value::String(text) if !text.is_empty() => lines.add(text),
        Value::Array(parts) => parts.iter().for_each(|part| write_reasoning(part, lines)),
        Value::Object(part) => {
            let has_text = |text: &&Value| !text.is_null() && **text != "" && **text != json!([]);
            let names = ["thinking", "text", "reasoning", "content", "summary"];
            if let Some(text) = names.iter().filter_map(|name| part.get(*name)).find(has_text) {
                write_reasoning(text, lines);
            }
        }
        _ => {}
    }
}

/// All the text of a block of any type, so that a type which is new to us loses none.
fn write(key: &str, value: &Value, media: Media, lines: &mut Lines) -> Reading<()> {
    let is_nested = value.is_array() || value.is_object();
    if is_nested && !key.is_empty() && !BODIES.contains(&key) && !["file", "source"].contains(&key)
    {
        lines.add(&format!("{key}:"));
    }
    let mut add = |text: &str| match key {
        _ if text.is_empty() => {}
        _ if key.is_empty() || BODIES.contains(&key) => lines.add(text),
        _ => lines.add(&format!("{key}: {text}")),
    };
    match value {
        Value::Null => {}
        Value::String(text) => add(text),
        Value::Bool(_) | Value::Number(_) => add(&value.to_string()),
        Value::Array(items) => {
            // A label for each item of a list could make the text far longer than the body.
            return items.iter().try_for_each(|item| write("", item, media, lines));
        }
        Value::Object(block) => return write_block(block, media, lines),
    }
    Ok(())
}

fn write_block(block: &Object, media: Media, lines: &mut Lines) -> Reading<()> {
    let text = |key| block.get(key).and_then(Value::as_str);
    let kind = text("type").unwrap_or_default();
    let medium = MEDIA.into_iter().find(|medium| kind.contains(medium));
    let file = match kind {
        "base64" => Some(text("media_type").zip(text("data")).and_then(text_file)),
        "file" | "input_file" | "url" if block.get("file").is_none() => {
            Some(text("file_data").and_then(data_url))
        }
        _ => text("file_data").map(data_url),
    };
    let is_inline = kind == "base64" || text("file_data").is_some();
    let is_reference = block.contains_key("file_id") && !is_inline;
    match (medium, file) {
        (None, Some(Some(file))) => {
            text("filename").inspect(|name| lines.add(&format!("filename: {name}")));
            lines.add(&file);
        }
        (None, None) if !is_reference => {
            let is_read = |key: &str| !OPAQUE.contains(&key) && !key.ends_with("_id");
            let mut read = block.iter().filter(|(key, _)| is_read(key));
            return read.try_for_each(|(key, value)| write(key, value, media, lines));
        }
        _ if media == Media::Mention || medium.is_none() && !is_inline => {
            lines.add(&format!(
                "[{} omitted: this model reads only text]",
                medium.unwrap_or("file")
            ));
        }
        (Some(_), _) => {
            let problem =
                format!("{:?} is not implemented; this model reads only text", excerpt(kind));
            return refuse("type", problem);
        }
        (None, _) => {
            return refuse("type", "a file that is not text is not implemented");
        }
    }
    Ok(())
}

fn data_url(url: &str) -> Option<String> {
    url.strip_prefix("data:")?.split_once(";base64,").and_then(text_file)
}

fn text_file((media_type, base64): (&str, &str)) -> Option<String> {
    let name = media_type.split(';').next().unwrap_or_default();
    let is_text =
        name.starts_with("text/") || ["json", "xml", "yaml"].iter().any(|it| name.ends_with(it));
    let bytes = is_text.then(|| BASE64_STANDARD.decode(base64).ok())??;
    penstock_text::decode(&bytes).ok().map(Into::into)
}

impl Text {
    pub fn or_empty(text: Option<Self>) -> String {
        text.map(|text| text.0.all()).unwrap_or_default()
    }
}

impl Read for Text {
    fn read(json: Json) -> Reading<Self> {
        let mut content = Content::default();
        match json.kind() {
            Kind::String => content.text = Lines(Some(String::read(json)?)),
            Kind::Array => content.add_all(json, Media::Refuse)?,
            _ => return json.wrong_type("a string or an array"),
        }
        Ok(Self(content))
    }

    fn schema() -> Value {
        any_of([String::schema(), list_of(part_schema())])
    }
}

/// The usual parts. One of any other type is read too.
pub fn part_schema() -> Value {
    let part = |kinds: &[&str], name: &str, field: Value| {
        typed(json!({"type": "object", "properties": {name: field}}), kinds)
    };
    any_of([
        part(&["text", "input_text", "output_text", "reasoning_text"], "text", String::schema()),
        part(&["thinking"], "thinking", String::schema()),
        part(&["document"], "source", Object::schema()),
        json!({"type": "object", "required": ["type"], "properties": {"type": String::schema()}}),
    ])
}

/// An object's schema, with the words that its `type` may be.
pub fn typed(mut schema: Value, kinds: &[&str]) -> Value {
    schema["properties"]["type"] = json!({"enum": kinds});
    schema
}

impl Read for Output {
    fn read(json: Json) -> Reading<Self> {
        let mut content = Content::default();
        match json.kind() {
            Kind::String => return String::read(json).map(Self),
            Kind::Array => content.add_all(json, Media::Mention)?,
            _ => content.add_part(json, Media::Mention)?,
        }
        Ok(Self(content.text.finish()))
    }

    fn schema() -> Value {
        Text::schema()
    }

    fn absent() -> Option<Self> {
        Some(Self::default())
    }
}
