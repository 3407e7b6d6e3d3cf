//! The parts and blocks that are pictures, in the shapes that the APIs and their clients give them.

use serde_json::{Value, json};

use crate::read::{Fields, Json, Kind, PICTURE_KEYS, Read, Reading, any_of, words};

/// `OpenAI`'s own, which may have a `detail`.
const DETAILED_KINDS: [&str; 3] = ["image_url", "input_image", "computer_screenshot"];
const KINDS: [&str; 2] = ["image", "image-data"];
/// These are pictures if their media type says so.
const FILE_KINDS: [&str; 6] = ["file", "input_file", "file-data", "media", "base64", "resource"];
/// The keys of an object that holds a part's data for it.
const HOLDERS: [&str; 4] = ["image_url", "source", "file", "resource"];
const MEDIA_TYPES: [&str; 4] = ["media_type", "mimeType", "mime_type", "mediaType"];
const EXTENSIONS: [&str; 5] = ["png", "jpg", "jpeg", "webp", "gif"];

words! {
    enum Detail { Auto = "auto", Low = "low", High = "high", Original = "original", }
    else |word, known| format!("must be {known}, but is {word:?}")
}

pub enum PicturePart<'a> {
    /// A string with its data or its URL.
    Picture(Json<'a>),
    /// The same, sent as a file.
    File(Json<'a>),
    /// The path of its `file_id`.
    Stored(String),
    Empty,
}

impl<'a> PicturePart<'a> {
    /// Nothing if a part of this type, with these fields, is no picture.
    pub fn of(kind: &str, part: &Fields<'a>) -> Reading<Option<Self>> {
        if !may_be_picture(kind) {
            return Ok(None);
        }
        let object = |name| Some((name, part.get(name).filter(|it| it.kind() == Kind::Object)?));
        let (parent, inner) = match HOLDERS.into_iter().find_map(object) {
            Some((name, holder)) => (name, Some(holder.fields()?)),
            None => ("", None),
        };
        let holder = inner.as_ref().unwrap_or(part);
        if DETAILED_KINDS.contains(&kind) && part.pictures.is_some() {
            Option::<Detail>::field(part, &["detail"])?;
            Option::<Detail>::field(holder, &["detail"]).map_err(|it| it.within(parent))?;
        }
        let data = first_string(holder, &PICTURE_KEYS);
        Ok(match data {
            _ if FILE_KINDS.contains(&kind) => {
                data.filter(|&data| is_picture_file(holder, data)).map(Self::File)
            }
            Some(data) => Some(Self::Picture(data)),
            None if holder.get("file_id").is_some() => {
                let dot = if parent.is_empty() { "" } else { "." };
                Some(Self::Stored(format!("{parent}{dot}file_id")))
            }
            None => Some(Self::Empty),
        })
    }
}

/// Whether a part has a picture's bytes in it, and says so. A tool's own data never does.
pub fn is_inline(kind: &str, part: &Fields) -> bool {
    let is_link =
        |data: Json| data.escaped().is_ok_and(|it| it.has_scheme() && it.data_url().is_none());
    let data = may_be_picture(kind).then(|| first_string(part, &PICTURE_KEYS)).flatten();
    let name = data.filter(|&data| !is_link(data)).and_then(|data| media_type(part, data));
    name.is_some_and(|name| is_picture_type(&name))
}

fn may_be_picture(kind: &str) -> bool {
    [&DETAILED_KINDS[..], &KINDS, &FILE_KINDS].iter().any(|kinds| kinds.contains(&kind))
}

fn first_string<'a>(fields: &Fields<'a>, names: &[&str]) -> Option<Json<'a>> {
    let is_given = |json: &Json| json.escaped().is_ok_and(|text| !text.0.is_empty());
    names.iter().filter_map(|name| fields.get(name)).find(is_given)
}

fn in_lower_case(fields: &Fields, names: &[&str]) -> Option<String> {
    Some(first_string(fields, names)?.string().ok()?.to_ascii_lowercase())
}

fn media_type(file: &Fields, data: Json) -> Option<String> {
    let header = data.escaped().ok().and_then(|data| Some(data.data_url()?.0));
    header.or_else(|| in_lower_case(file, &MEDIA_TYPES))
}

/// SVG is read as the text that it is.
fn is_picture_type(name: &str) -> bool {
    name.starts_with("image/") && !name.starts_with("image/svg")
}

fn is_picture_file(file: &Fields, data: Json) -> bool {
    match media_type(file, data) {
        Some(name) => is_picture_type(&name),
        None => in_lower_case(file, &["filename"]).is_some_and(|name| {
            name.rsplit_once('.').is_some_and(|(_, extension)| EXTENSIONS.contains(&extension))
        }),
    }
}

/// The fields of each API's picture, by its type.
pub fn schemas() -> [(&'static [&'static str], Value); 3] {
    let url = json!({"type": "string", "description": "A data URL, base64, or a URL"});
    let mut detail = Detail::schema();
    detail["description"] = "A hint, which changes no answer.".into();
    let object = |properties: Value| json!({"type": "object", "properties": properties});
    let long_form = object(json!({"url": url, "detail": detail}));
    let source = object(json!({
        "type": {"enum": ["base64", "url"]},
        "media_type": String::schema(),
        "data": String::schema(),
        "url": url,
    }));
    [
        (&["image_url"], object(json!({"image_url": any_of([long_form, url.clone()])}))),
        (
            &["input_image", "computer_screenshot"],
            object(json!({"image_url": url, "detail": detail})),
        ),
        (&["image"], object(json!({"source": source, "data": url, "mimeType": String::schema()}))),
    ]
}
