//! Each API's body, and how it becomes a [`Request`].

mod blocks;
mod chat;
mod choice;
mod content;
mod conversation;
mod documents;
mod embeddings;
mod format;
mod generation;
mod items;
mod lines;
mod messages;
mod others;
mod parts;
mod pictures;
mod prefill;
mod prose;
mod responses;
mod scores;
mod thinking;
mod tools;
mod unimplemented;
mod unknown;

use serde_json::{Value, json};

use self::conversation::Conversation;
use self::generation::{Completion, Options, Salted};
pub use self::others::{Control, Detokenize, Instance, Lookup, SlotFile, Tokenizable, Tokenize};
pub use self::tools::CUSTOM_INPUT;
pub use self::unknown::DeclaredFields;
use crate::read::{
    Fields, FromFields, Kind, Object, PictureSource, Pictures, Read, ReadError, Reading, reference,
    refuse,
};
use crate::request::{
    ChatRequest, Generation, Infill, Input, Prompt, Request, Sampling, Style, Work,
};
use crate::routes::Operation;

/// What reading must know of the server.
#[derive(Clone, Copy)]
pub struct Bounds<'a> {
    pub embedding_width: usize,
    /// Whether a final assistant message is continued, unless the request says so itself.
    pub prefills: bool,
    /// When the request was first made, in seconds of Unix time.
    pub time: u64,
    /// If not, a user's picture is refused, and one in a tool's result is only mentioned.
    pub takes_pictures: bool,
    /// What stands for a picture in a `prompt_string`. It is not empty.
    pub media_marker: &'a str,
}

impl Request {
    /// Reads the body of an operation that has [`Operation::work`].
    pub fn read(operation: Operation, fields: &Fields, bounds: Bounds) -> Reading<Self> {
        let is_taken = !matches!(operation, Operation::Rerank | Operation::Infill);
        let bounds = Bounds { takes_pictures: bounds.takes_pictures && is_taken, ..bounds };
        let (mut request, pictures) =
            with_pictures(bounds, fields, |fields| Self::of_operation(operation, fields, bounds))?;
        request.pictures = pictures;
        let sampling = &mut request.sampling;
        sampling.finish_schema(fields.tally)?;
        let model = fields.get("model").filter(|model| model.kind() == Kind::String);
        sampling.model = model.map(String::read).transpose()?;
        sampling.cache_salt = Salted::from_fields(fields)?.cache_salt;
        if sampling.cache_salt.as_deref() == Some("") {
            return refuse("cache_salt", "is empty; fill it in or leave it out");
        }
        Ok(request)
    }

    fn of_operation(operation: Operation, fields: &Fields, bounds: Bounds) -> Reading<Self> {
        let work = match operation {
            Operation::OpenAiEmbeddings | Operation::Embeddings => {
                let is_v1 = operation == Operation::OpenAiEmbeddings;
                Work::Embed(embeddings::read(fields, is_v1, bounds.embedding_width)?)
            }
            Operation::Rerank => Work::Score(embeddings::read_rerank(fields)?),
            Operation::Completion | Operation::TextCompletion | Operation::Infill => {
                return completion(operation, fields);
            }
            _ => {
                unimplemented::check(unimplemented::WITH_CONVERSATION, fields)?;
                return read_conversation(operation, fields, bounds)?.request(fields);
            }
        };
        let sampling = Sampling::read(fields, |name| name == "lora")?;
        Ok(Self { sampling, work, pictures: Vec::new() })
    }
}

impl ChatRequest {
    /// Reads the conversation and its pictures alone, for an operation that only renders or counts it.
    pub fn read(
        operation: Operation,
        fields: &Fields,
        bounds: Bounds,
    ) -> Reading<(Self, Vec<PictureSource>)> {
        with_pictures(bounds, fields, |fields| {
            Ok(read_conversation(operation, fields, bounds)?.chat)
        })
    }
}

fn with_pictures<T>(
    bounds: Bounds,
    fields: &Fields,
    read: impl FnOnce(&Fields) -> Reading<T>,
) -> Reading<(T, Vec<PictureSource>)> {
    let pictures = Pictures::new(bounds.media_marker);
    let value =
        if bounds.takes_pictures { read(&fields.taking(&pictures)?) } else { read(fields) }?;
    Ok((value, pictures.into_list()))
}

fn completion(operation: Operation, fields: &Fields) -> Reading<Request> {
    let (input, adds_special) = if operation == Operation::Infill {
        unimplemented::check(unimplemented::INFILL, fields)?;
        (Input::Infill(Infill::from_fields(fields)?), None)
    } else {
        let Completion { prompt, add_special_tokens, .. } = Completion::from_fields(fields)?;
        (Input::Prompts(prompt.0), add_special_tokens)
    };
    unimplemented::check(unimplemented::WITHOUT_CONVERSATION, fields)?;
    let (mut options, response_fields) = generation::read(fields, None)?;
    options.adds_special = adds_special.unwrap_or(true);
    let mut sampling = Sampling::read(fields, |_| true)?;
    format::read(fields, &mut sampling)?;
    let style = if operation == Operation::TextCompletion {
        options.scores = scores::of_text(fields, options.stream, &mut sampling.layer)?;
        Style::Text
    } else {
        unimplemented::check(unimplemented::NATIVE, fields)?;
        Style::Native { response_fields }
    };
    let work = Work::Generate(Generation { input, options, style }.into());
    Ok(Request { sampling, work, pictures: Vec::new() })
}

fn read_conversation(
    operation: Operation,
    fields: &Fields,
    bounds: Bounds,
) -> Reading<Conversation> {
    let before = fields.tally.charged();
    let draft = match operation {
        Operation::Chat | Operation::CountChat | Operation::ApplyTemplate => chat::read(fields)?,
        Operation::Messages | Operation::CountMessages => messages::read(fields)?,
        Operation::Responses | Operation::CountResponses => responses::read(fields)?,
        _ => return Err(ReadError::Body(format!("{operation:?} takes no conversation"))),
    };
    let mut conversation = Conversation::new(draft, fields, bounds.prefills)?;
    conversation.chat.time = bounds.time;
    let apart = fields.pictures.map_or(0, Pictures::file_bytes) + conversation.stored_bytes();
    conversation.chat.bytes = fields.tally.charged() - before - apart;
    Ok(conversation)
}

/// The name of its body's schema, among [`schemas`].
pub fn body_schema(operation: Operation) -> Option<&'static str> {
    Some(match operation {
        Operation::Chat | Operation::CountChat | Operation::ApplyTemplate => "Chat",
        Operation::Completion => "Completion",
        Operation::TextCompletion => "TextCompletion",
        Operation::Responses | Operation::CountResponses => "Responses",
        Operation::Messages | Operation::CountMessages => "Messages",
        Operation::Embeddings | Operation::OpenAiEmbeddings => "Embeddings",
        Operation::Infill => "Infill",
        Operation::Control => "Control",
        Operation::Rerank => "Rerank",
        Operation::Tokenize => "Tokenize",
        Operation::Detokenize => "Detokenize",
        Operation::Declaration => "Sampling",
        Operation::SlotAction => "SlotFile",
        Operation::SetAdapters => "Adapters",
        Operation::LookUpStreams => "Lookup",
        _ => return None,
    })
}

/// The schemas of all bodies, as an `OpenAPI` document's components.
pub fn schemas() -> Object {
    use unimplemented::{NATIVE, ONE_ANSWER, WITHOUT_CONVERSATION, schema as refused};
    let generating = |own: &[Value]| json!({"allOf": [joined(own), reference("Generation"), reference("Sampling")]});
    let (options, one_answer) = (
        || joined(&[joined(&conversation::schemas()), refused(unimplemented::WITH_CONVERSATION)]),
        || refused(ONE_ANSWER),
    );
    let plain = || joined(&[refused(WITHOUT_CONVERSATION), format::Formatted::schema()]);
    let scored = scores::PromptLogprobs::schema;
    let (messages, responses) = (messages::schemas(), responses::schemas());
    let schemas = [
        ("Sampling", Sampling::schema()),
        ("Prompt", Prompt::definition()),
        (
            "Generation",
            joined(&[Options::schema(), Salted::schema(), refused(unimplemented::EVERYWHERE)]),
        ),
        ("Completion", generating(&[Completion::schema(), plain(), refused(NATIVE)])),
        (
            "TextCompletion",
            generating(&[Completion::schema(), plain(), scores::Echo::schema(), scored()]),
        ),
        (
            "Infill",
            generating(&[
                Infill::schema(),
                plain(),
                refused(NATIVE),
                refused(unimplemented::INFILL),
            ]),
        ),
        ("Chat", generating(&[options(), joined(&chat::schemas()), scored()])),
        ("Messages", generating(&[options(), one_answer(), joined(&messages)])),
        ("Responses", generating(&[options(), one_answer(), joined(&responses)])),
        ("Embeddings", joined(&embeddings::embeddings_schemas())),
        ("Rerank", joined(&embeddings::rerank_schemas())),
        ("Tokenize", joined(&Tokenize::schemas())),
        ("Detokenize", Detokenize::schema()),
        ("Control", Control::schema()),
        ("SlotFile", SlotFile::schema()),
        ("Adapters", Sampling::adapters_schema()),
        ("Lookup", Lookup::schema()),
    ];
    schemas.into_iter().map(|(name, schema)| (name.into(), schema)).collect()
}

/// One object with the fields of all `parts`.
fn joined(parts: &[Value]) -> Value {
    let required = parts.iter().filter_map(|part| part["required"].as_array()).flatten();
    let properties = parts.iter().filter_map(|part| part["properties"].as_object()).flatten();
    let properties: Object = properties.map(|(name, it)| (name.clone(), it.clone())).collect();
    json!({"type": "object", "required": required.collect::<Vec<_>>(), "properties": properties})
}
