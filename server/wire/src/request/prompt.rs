//! Prompts, as text and token ids.

use serde_json::Value;

use crate::read::{
    AtLeast, Fields, Json, Kind, Read, Reading, any_of, excerpt, list_of, object, reference, refuse,
};

/// What llama-server, its older releases and vLLM call a prompt's images and sounds.
const MEDIA: [&str; 3] = ["multimodal_data", "image_data", "multi_modal_data"];

/// Text and token ids, in any mix.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Prompt(pub Vec<PromptPart>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PromptPart {
    Text(String),
    Tokens(Vec<u32>),
}

/// One prompt or several. An array with no id at its top level holds several.
pub struct Prompts(pub Vec<Prompt>);

object! {
    pub struct Infill {
        input_prefix: Prompt,
        input_suffix: Prompt,
        /// What has been typed at the cursor.
        prompt: Option<String>,
        input_extra: Option<Vec<InfillFile>>,
    }
}

object! {
    pub struct InfillFile {
        filename: Option<String>,
        text: String,
    }
}

impl Prompt {
    /// What its [`Read::schema`] refers to.
    pub(crate) fn definition() -> Value {
        any_of([String::schema(), list_of(any_of([String::schema(), AtLeast::<0>::schema()]))])
    }

    fn add(&mut self, part: Json) -> Reading<()> {
        match part.kind() {
            Kind::String => Ok(part.push(&mut self.0, PromptPart::Text(String::read(part)?))?),
            Kind::Number => {
                let Ok(id) = part.text.parse() else {
                    return refuse("", format!("{} is not a token id", excerpt(part.text)));
                };
                if let Some(PromptPart::Tokens(ids)) = self.0.last_mut() {
                    return Ok(part.push(ids, id)?);
                }
                let mut ids = Vec::new();
                part.push(&mut ids, id)?;
                Ok(part.push(&mut self.0, PromptPart::Tokens(ids))?)
            }
            kind => {
                if kind == Kind::Object {
                    refuse_media(&part.fields()?)?;
                }
                part.wrong_type("made of strings and token ids")
            }
        }
    }
}

/// Refuses an object that has media, unless that is null or empty.
pub fn refuse_media(fields: &Fields) -> Reading<()> {
    let is_empty = |media: Json| match media.kind() {
        Kind::Null => true,
        Kind::String => media.text == r#""""#,
        Kind::Array | Kind::Object => media.text[1..media.text.len() - 1].trim().is_empty(),
        Kind::Boolean | Kind::Number => false,
    };
    match fields.iter().find(|&(name, media)| MEDIA.contains(&name) && !is_empty(media)) {
        Some((name, _)) => refuse("", format!("{name} is not implemented")),
        None => Ok(()),
    }
}

/// A string, an array of strings and ids, or `{prompt_string}`.
impl Read for Prompt {
    fn read(json: Json) -> Reading<Self> {
        let mut prompt = Self::default();
        match json.kind() {
            Kind::String => prompt.add(json)?,
            Kind::Array => json.items(|part| prompt.add(part))?,
            Kind::Object => {
                let fields = json.fields()?;
                refuse_media(&fields)?;
                match fields.get("prompt_string").filter(|text| text.kind() == Kind::String) {
                    Some(text) => prompt.add(text)?,
                    None => return refuse("", "an object needs a string in prompt_string"),
                }
            }
            _ => return json.wrong_type("a string or an array"),
        }
        Ok(prompt)
    }

    fn schema() -> Value {
        reference("Prompt")
    }
}

impl Read for Prompts {
    fn read(json: Json) -> Reading<Self> {
        let has_id = |item: Json| if item.kind() == Kind::Number { refuse("", "") } else { Ok(()) };
        if json.items(has_id).is_err() {
            return Ok(Self(vec![Prompt::read(json)?]));
        }
        let mut prompts = Vec::new();
        json.items(|item| Ok(json.push(&mut prompts, Prompt::read(item)?)?))?;
        if prompts.is_empty() {
            refuse("", "must not be an empty array")
        } else {
            Ok(Self(prompts))
        }
    }

    fn schema() -> Value {
        any_of([Prompt::schema(), list_of(Prompt::schema())])
    }
}
