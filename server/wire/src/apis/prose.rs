//! The text of a block of any type, and what is said of one that has none.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::lines::Lines;
use crate::read::{Object, Reading, excerpt, refuse};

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

/// What to do with a part that is no text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Media {
    Refuse,
    /// Nobody chose to send what a tool returned, and a refusal would end the conversation.
    Mention,
}

#[derive(Clone, Copy)]
pub struct Writer {
    pub media: Media,
    pub takes_pictures: bool,
}

pub fn is_read(key: &str) -> bool {
    !OPAQUE.contains(&key) && !key.ends_with("_id")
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

impl Writer {
    /// All the text of a block of any type, so that a type which is new to us loses none.
    pub fn write(self, key: &str, value: &Value, lines: &mut Lines) -> Reading<()> {
        let is_nested = value.is_array() || value.is_object();
        if is_nested
            && !key.is_empty()
            && !BODIES.contains(&key)
            && !["file", "source"].contains(&key)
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
                return items.iter().try_for_each(|item| self.write("", item, lines));
            }
            Value::Object(block) => return self.write_block(block, lines),
        }
        Ok(())
    }

    fn write_block(self, block: &Object, lines: &mut Lines) -> Reading<()> {
        let text = |key| block.get(key).and_then(Value::as_str);
        let kind = text("type").unwrap_or_default();
        let medium = medium(kind);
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
                let mut read = block.iter().filter(|(key, _)| is_read(key));
                return read.try_for_each(|(key, value)| self.write(key, value, lines));
            }
            (None, _) if !is_inline => {
                Self { media: Media::Mention, ..self }.leave_out(None, lines)?;
            }
            _ => self.leave_out(medium.map(|_| kind), lines)?,
        }
        Ok(())
    }

    /// For a block that the model cannot take. Without a `kind`, it is a file.
    pub fn leave_out(self, kind: Option<&str>, lines: &mut Lines) -> Reading<()> {
        let medium = kind.and_then(medium);
        let reason = match medium {
            _ if !self.takes_pictures => "this model reads only text",
            Some("image" | "screenshot") => "a picture must be a part of its own, with its data",
            _ => "this model reads only text and pictures",
        };
        match (self.media, kind) {
            (Media::Mention, _) => {
                lines.add(&format!("[{} omitted: {reason}]", medium.unwrap_or("file")));
                Ok(())
            }
            (Media::Refuse, Some(kind)) => {
                refuse("type", format!("{:?} is not implemented; {reason}", excerpt(kind)))
            }
            (Media::Refuse, None) => refuse("type", "a file that is not text is not implemented"),
        }
    }
}

fn medium(kind: &str) -> Option<&'static str> {
    MEDIA.into_iter().find(|medium| kind.contains(medium))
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
