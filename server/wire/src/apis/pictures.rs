//! The parts and blocks that are pictures, in the shapes that the APIs and their clients give them.

use serde_json::{Value, json};

use crate::read::{Fields, Json, Kind, PICTURE_KEYS, Read, Reading, any_of};

const KINDS: [&str; 4] = ["image_url", "input_image", "image", "computer_screenshot"];
/// These are pictures if their media type says so.
const FILE_KINDS: [&str; 4] = ["file", "input_file", "base64", "resource"];
/// The keys of an object that holds a part's data for it.
const HOLDERS: [&str; 4] = ["image_url", "source", "file", "resource"];
const MEDIA_TYPES: [&str; 4] = ["media_type", "mimeType", "mime_type", "mediaType"];
const EXTENSIONS: [&str; 5] = ["png", "jpg", "jpeg", "webp", "gif"];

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
        if !KINDS.contains(&kind) && !FILE_KINDS.contains(&kind) {
            return Ok(None);
        }
        let object = |name| Some((name, part.get(name).filter(|it| it.kind() == Kind::Object)?));
        let (path, inner) = match HOLDERS.into_iter().find_map(object) {
            Some((name, holder)) => (format!("{name}."), Some(holder.fields()?)),
            None => (String::new(), None),
        };
        let holder = inner.as_ref().unwrap_or(part);
        let data = first_string(holder, &PICTURE_KEYS);
        Ok(match data {
            _ if FILE_KINDS.contains(&kind) => {
                data.filter(|&data| is_picture_file(holder, data)).map(Self::File)
            }
            Some(data) => Some(Self::Picture(data)),
            None if holder.get("file_id").is_some() => Some(Self::Stored(path + "file_id")),
            None => Some(Self::Empty),
        })
    }
}

fn first_string<'a>(fields: &Fields<'a>, names: &[&str]) -> Option<Json<'a>> {
    let is_given = |json: &Json| json.escaped().is_ok_and(|text| !text.0.is_empty());
    names.iter().filter_map(|name| fields.get(name)).find(is_given)
}

/// SVG is read as the text that it is.
fn is_picture_file(file: &Fields, data: Json) -> bool {
    let text = |names| Some(first_string(file, names)?.string().ok()?.to_ascii_lowercase());
    let header = data.escaped().ok().and_then(|data| Some(data.data_url()?.0));
    match header.or_else(|| text(&MEDIA_TYPES)) {
        Some(name) => name.starts_with("image/") && !name.starts_with("image/svg"),
        None => text(&["filename"]).is_some_and(|name| {
            name.rsplit_once('.').is_some_and(|(_, extension)| EXTENSIONS.contains(&extension))
        }),
    }
}

/// The fields of each API's picture, by its type.
pub fn schemas() -> [(&'static [&'static str], Value); 3] {
    let url = json!({"type": "string", "description": "A data URL, base64, or a URL"});
    let detail = json!({"type": "string", "description": "Has no effect."});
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
