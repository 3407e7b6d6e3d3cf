//! The bodies of the routes that run no model.

use serde_json::Value;

use crate::read::{AtLeast, Fields, Json, Kind, Read, Reading, list_of, object, refuse, words};
use crate::request::{Prompt, PromptPart};
use crate::routes::{Method, Operation, ROUTES};

const MAX_INSTANCES: usize = 128;

object! {
    pub struct Tokenize {
        content: Option<Prompt>,
        add_special: bool,
        /// Read the text of a control token as that token. On unless it is false.
        parse_special: Option<bool>,
        with_pieces: bool,
    }
}

object! {
    pub struct Detokenize {
        tokens: TokenIds,
    }
}

object! {
    pub struct Control {
        id: String,
        action: Action,
    }
}

object! {
    pub struct SlotFile {
        /// A plain name, with no folder.
        filename: Option<String>,
    }
}

object! {
    pub struct Lookup {
        conversation_ids: Option<Vec<String>>,
    }
}

words! {
    pub enum Action { EndReasoning = "reasoning_end", }
    else |_, known| format!("must be {known}")
}

/// A prompt with no text in it.
pub struct TokenIds(pub Prompt);

impl Read for TokenIds {
    fn read(json: Json) -> Reading<Self> {
        let prompt = Prompt::read(json)?;
        if prompt.0.iter().any(|part| matches!(part, PromptPart::Text(_))) {
            return refuse("", "must be an array of token ids");
        }
        Ok(Self(prompt))
    }

    fn schema() -> Value {
        list_of(AtLeast::<0>::schema())
    }

    fn absent() -> Option<Self> {
        Some(Self(Prompt::default()))
    }
}

/// One of the requests for other routes that Vertex AI's route takes.
pub struct Instance<'a> {
    /// Absent if `@requestFormat` names no route.
    pub operation: Option<Operation>,
    pub body: &'a str,
}

impl<'a> Instance<'a> {
    pub fn all(fields: &Fields<'a>) -> Reading<Vec<Self>> {
        let too_many =
            || refuse("instances", format!("must be an array of up to {MAX_INSTANCES} requests"));
        let Some(list) = fields.get("instances").filter(|list| list.kind() == Kind::Array) else {
            return too_many().map(|()| Vec::new());
        };
        let mut instances = Vec::new();
        list.items(|item| {
            let fields = (item.kind() == Kind::Object).then(|| item.fields()).transpose()?;
            let format = fields.and_then(|fields| fields.get("@requestFormat")?.string().ok());
            let operation = format.and_then(|format| operation_named(&format));
            instances.push(Self { operation, body: item.text });
            if instances.len() > MAX_INSTANCES { too_many() } else { Ok(()) }
        })?;
        Ok(instances)
    }
}

/// By its path, or by that in camel case: `/v1/chat/completions` is `chatCompletions`.
fn operation_named(format: &str) -> Option<Operation> {
    let camel_case = |path: &str| {
        let mut words = path.trim_start_matches("/v1").split(['/', '-', '_']).skip(1);
        let first = words.next().unwrap_or_default().to_owned();
        words
            .filter_map(|word| word.split_at_checked(1))
            .fold(first, |name, (initial, rest)| name + &initial.to_ascii_uppercase() + rest)
    };
    let posts = ROUTES.iter().filter(|route| route.method == Method::Post);
    let paths = posts.flat_map(|route| route.paths.iter().map(|path| (*path, route.operation)));
    // `completions` is the OpenAI route, whose path sorts after the native one's.
    let named = paths.filter(|(path, _)| *path == format || camel_case(path) == format);
    named.max_by_key(|(path, _)| *path).map(|(_, operation)| operation)
}
