//! A message's content, as the text and the pictures that a model reads. Every API's parts and blocks are read here.

use serde_json::{Value, json};

use super::lines::Lines;
use super::pictures::{self, PicturePart};
use super::prose::{Media, Writer, is_read, write_reasoning};
use crate::read::{Fields, Json, Kind, Object, Read, Reading, any_of, list_of, refuse};

/// A text is joined by doubling, and base64 is decoded beside it.
const COPIES: usize = 3;
/// The types of blocks that may have pictures among their content.
const CONTAINERS: [&str; 4] = ["document", "content", "search_result", "web_fetch_result"];
/// Each level reads all below it again.
const MAX_CONTAINER_DEPTH: usize = 4;

/// A line for each part.
#[derive(Default)]
pub struct Content {
    pub text: Lines,
    pub reasoning: Lines,
}

/// A string, or an array of parts.
pub struct Text(pub Content);

/// What a tool returned, which may be any JSON.
#[derive(Default)]
pub struct Output(pub Lines);

impl Content {
    pub fn add_part(&mut self, part: Json, media: Media) -> Reading<()> {
        let writer = Writer { media, takes_pictures: part.pictures.is_some() };
        if part.kind() == Kind::String {
            return self.add_text(part, &as_text(part)?.string()?);
        }
        let fields = (media == Media::Refuse || part.kind() == Kind::Object).then(|| part.fields());
        let fields = fields.transpose()?;
        let kind = fields.as_ref().and_then(|fields| fields.get("type")?.string().ok());
        match (kind.as_deref(), &fields) {
            (kind, fields) if media == Media::Mention && !is_block(kind, fields.as_ref())? => {
                self.text.add(as_text(part)?.text);
            }
            (Some("text" | "input_text" | "output_text"), Some(fields)) => {
                as_text(part)?;
                self.add_text(part, &String::field(fields, &["text"])?)?;
            }
            (None, Some(fields)) if fields.get("text").is_none() => {
                return refuse("type", "is required");
            }
            (Some(kind), _) if is_reasoning(kind) => {
                write_reasoning(&as_text(part)?.opaque()?, &mut self.reasoning);
            }
            _ => self.add_block("", part, writer, 0)?,
        }
        Ok(())
    }

    fn add_text(&mut self, part: Json, text: &str) -> Reading<()> {
        if part.pictures.is_some() {
            part.tally.charge(Lines::PART_BYTES)?;
            self.text.add_part(text);
        } else {
            self.text.add(text);
        }
        Ok(())
    }

    /// Pictures are found before any tree is built, which would copy their data.
    fn add_block(&mut self, key: &str, block: Json, writer: Writer, depth: usize) -> Reading<()> {
        let fields = (block.kind() == Kind::Object).then(|| block.fields()).transpose()?;
        let kind = fields.as_ref().and_then(|fields| fields.get("type")?.string().ok());
        if let Some((kind, fields)) = kind.as_deref().zip(fields.as_ref()) {
            if let Some(picture) = PicturePart::of(kind, fields)? {
                return self.add_picture(kind, block, picture, writer);
            }
            let is_file = ["file_data", "file_id"].iter().any(|name| fields.entry(name).is_some());
            if CONTAINERS.contains(&kind) && !is_file && depth < MAX_CONTAINER_DEPTH {
                let mut read = fields.iter().filter(|(key, _)| is_read(key));
                return read.try_for_each(|(key, value)| self.add_held(key, value, writer, depth));
            }
        }
        writer.write(key, &as_text(block)?.opaque()?, &mut self.text)
    }

    /// One field of a container.
    fn add_held(&mut self, key: &str, value: Json, writer: Writer, depth: usize) -> Reading<()> {
        value.tally.charge(COPIES * (key.len() + 3))?;
        if !["source", "content"].contains(&key) {
            return writer.write(key, &as_text(value)?.opaque()?, &mut self.text);
        }
        let mut add = |key, block| self.add_block(key, block, writer, depth + 1);
        // Without pictures, an error names the container as a whole.
        match (value.kind(), writer.takes_pictures) {
            (Kind::Array, true) => value.named(key, |list| list.each(|item| add("", item))),
            (Kind::Array, false) => value.items(|item| add("", item)),
            (_, true) => value.named(key, |block| add(key, block)),
            (_, false) => add(key, value),
        }
    }

    fn add_picture(
        &mut self,
        kind: &str,
        block: Json,
        picture: PicturePart,
        writer: Writer,
    ) -> Reading<()> {
        // Or for the line that mentions it.
        block.tally.charge(2 * Lines::PART_BYTES)?;
        match (picture, block.pictures, writer.media) {
            (PicturePart::Picture(data) | PicturePart::File(data), Some(pictures), _) => {
                self.text.add_picture(data.picture(pictures)?);
                Ok(())
            }
            (PicturePart::File(_), None, _) => writer.leave_out(None, &mut self.text),
            (PicturePart::Stored(field), Some(_), Media::Refuse) => {
                refuse(&field, "is not implemented, as no files are kept; send the picture's data")
            }
            (PicturePart::Empty, Some(_), Media::Refuse) => {
                refuse("", "the picture has neither data nor a URL")
            }
            _ => writer.leave_out(Some(kind), &mut self.text),
        }
    }

    /// For a message whose role has no reasoning.
    pub fn all(self) -> Lines {
        let Self { mut text, reasoning } = self;
        if text.is_empty() {
            return reasoning;
        }
        if !reasoning.is_empty() {
            text.prepend(&(reasoning.finish() + "\n"));
        }
        text
    }

    fn add_all(&mut self, parts: Json, media: Media) -> Reading<()> {
        parts.each(|part| self.add_part(part, media))
    }
}

/// Charges for a value whose text joins the content.
fn as_text(json: Json) -> Reading<Json> {
    json.check_texts()?;
    json.tally.charge(COPIES * json.text.len())?;
    Ok(json)
}

/// A tool's own data may have a `type` too, so a block is known by what it carries as well.
fn is_block(kind: Option<&str>, fields: Option<&Fields>) -> Reading<bool> {
    let Some((kind, fields)) = kind.zip(fields) else { return Ok(false) };
    let payloads: &[_] = match kind {
        "text" | "input_text" | "output_text" => {
            return Ok(fields.get("text").is_some_and(|text| text.kind() == Kind::String));
        }
        "document" | "search_result" => &["source"],
        "file" => &["file"],
        "input_file" => &["file_data", "file_id", "file_url"],
        "tool_reference" => &["tool_name"],
        "web_fetch_result" => &["content"],
        "web_search_result" => &["encrypted_content"],
        "image" | "audio" | "video" => &["source", "data", "base64"],
        "image_url" | "input_image" | "computer_screenshot" => &["image_url", "file_id"],
        "audio_url" | "input_audio" | "input_video" | "video_url" => return Ok(true),
        "resource" => return Ok(PicturePart::of(kind, fields)?.is_some()),
        _ => &[],
    };
    Ok(payloads.iter().any(|name| fields.get(name).is_some()) || pictures::is_inline(kind, fields))
}

fn is_reasoning(kind: &str) -> bool {
    kind.contains("thinking") || kind.starts_with("reasoning") || kind == "summary_text"
}

impl Read for Text {
    fn read(json: Json) -> Reading<Self> {
        let mut content = Content::default();
        match json.kind() {
            Kind::String => content.text = String::read(json)?.into(),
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
    let [chat, responses, messages] =
        pictures::schemas().map(|(kinds, schema)| typed(schema, kinds));
    any_of([
        part(&["text", "input_text", "output_text", "reasoning_text"], "text", String::schema()),
        chat,
        responses,
        messages,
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
            Kind::String => return String::read(json).map(|text| Self(text.into())),
            Kind::Array => content.add_all(json, Media::Mention)?,
            _ => content.add_part(json, Media::Mention)?,
        }
        Ok(Self(content.text))
    }

    fn schema() -> Value {
        Text::schema()
    }

    fn absent() -> Option<Self> {
        Some(Self::default())
    }
}
