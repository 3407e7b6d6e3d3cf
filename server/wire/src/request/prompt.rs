//! Prompts, as text, token ids and pictures.

use serde_json::{Value, json};

use crate::read::{
    AtLeast, Fields, Json, Kind, Pictures, Read, Reading, any_of, excerpt, list_of, object,
    reference, refuse,
};

/// What llama-server, its older releases and vLLM call a prompt's images and sounds.
const MEDIA: [&str; 3] = [PICTURES, "image_data", "multi_modal_data"];
const PICTURES: &str = "multimodal_data";
/// Where a `prompt_string` has the next of its `multimodal_data`. It is the default, and is not random, so
/// that any server can resume a request.
pub const MEDIA_MARKER: &str = "<__media__>";

/// Text and token ids, in any mix.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Prompt(pub Vec<PromptPart>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PromptPart {
    Text(String),
    Tokens(Vec<u32>),
    /// Its index among the request's. A text, if only an empty one, comes before the first.
    Picture(usize),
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
        let help =
            format!("In base64, one for each {MEDIA_MARKER}, or the server's own media_marker.");
        let pictures = json!({"type": "array", "items": String::schema(), "description": help});
        let properties = json!({"prompt_string": String::schema(), PICTURES: pictures});
        any_of([
            String::schema(),
            list_of(any_of([String::schema(), AtLeast::<0>::schema()])),
            json!({"type": "object", "required": ["prompt_string"], "properties": properties}),
        ])
    }

    fn of_object(fields: &Fields) -> Reading<Self> {
        let given = fields.get(PICTURES).zip(fields.pictures);
        refuse_among(&MEDIA[usize::from(given.is_some())..], fields)?;
        let Some(text) = fields.get("prompt_string").filter(|it| it.kind() == Kind::String) else {
            return refuse("", "an object needs a string in prompt_string");
        };
        let mut prompt = Self::default();
        match given {
            Some((list, pictures)) => {
                let text = text.string()?;
                list.named(PICTURES, |list| prompt.add_marked(&text, list, pictures))?;
            }
            None => prompt.add(text)?,
        }
        Ok(prompt)
    }

    fn add_marked(&mut self, text: &str, list: Json, pictures: &Pictures) -> Reading<()> {
        let marker = pictures.marker;
        let (markers, mut count) = (text.matches(marker).count(), 0);
        list.items(|_| {
            count += 1;
            Ok(())
        })?;
        if count != markers {
            let problem = format!(
                "needs one picture for each {marker} in prompt_string, which has {markers}, \
                 but has {count}"
            );
            return refuse("", problem);
        }
        list.tally.charge(text.len() + 32 * (markers + 1))?;
        let mut texts = text.split(marker).map(|text| PromptPart::Text(text.into()));
        let mut add = |part: Option<_>| part.map_or(Ok(()), |part| list.push(&mut self.0, part));
        add(texts.next())?;
        list.each(|item| {
            add(Some(PromptPart::Picture(item.picture(pictures)?)))?;
            Ok(add(texts.next())?)
        })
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
    refuse_among(&MEDIA, fields)
}

fn refuse_among(names: &[&str], fields: &Fields) -> Reading<()> {
    let is_empty = |media: Json| match media.kind() {
        Kind::Null => true,
        Kind::String => media.text == r#""""#,
        Kind::Array | Kind::Object => media.text[1..media.text.len() - 1].trim().is_empty(),
        Kind::Boolean | Kind::Number => false,
    };
    match fields.iter().find(|&(name, media)| names.contains(&name) && !is_empty(media)) {
        Some((PICTURES, _)) => {
            let problem = "multimodal_data is not implemented here; it needs a model that takes \
                           pictures, and a prompt to complete or embed";
            refuse("", problem)
        }
        Some((name, _)) => refuse("", format!("{name} is not implemented")),
        None => Ok(()),
    }
}

/// A string, an array of strings and ids, or `{prompt_string, multimodal_data}`.
impl Read for Prompt {
    fn read(json: Json) -> Reading<Self> {
        let mut prompt = Self::default();
        match json.kind() {
            Kind::String => prompt.add(json)?,
            Kind::Array => json.items(|part| prompt.add(part))?,
            Kind::Object => return Self::of_object(&json.fields()?),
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
        json.items(|item| {
            let prompt = if item.kind() == Kind::Object && item.pictures.is_some() {
                item.named(format_args!("[{}]", prompts.len()), Prompt::read)
            } else {
                Prompt::read(item)
            };
            Ok(json.push(&mut prompts, prompt?)?)
        })?;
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
