//! How a request of the Responses API gets what earlier responses left.
//!
//! A server keeps each response in its own memory. Whoever receives a request first, a server or a
//! gateway, looks up its [`References`] and adds what was [`Found`] to its body. The body then stands
//! alone, so any server can answer it, resume it or read its prompt.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use penstock_budget::{Refusal, Tally};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::read::{Fields, Json, Kind, Read, ReadError, object};

/// Where a gateway posts [`References`] with its client's key, and is told what was [`Found`].
pub const LOOKUP_PATH: &str = "/relay/responses";
/// The field of a body that holds what was [`Found`].
pub const FIELD: &str = "stored_items";
/// No id of ours is longer.
const MAX_ID_BYTES: usize = 128;
/// How our own `encrypted_content` begins.
const PACKED: &str = "penstock:";

object! {
    #[derive(Default, Serialize)]
    pub struct References {
        previous_response_id: Option<String>,
        items: Vec<String>,
    }
}

/// Items, as the JSON that they were sent or answered in.
#[derive(Default, Serialize, Deserialize)]
pub struct Found<'a> {
    /// The conversation of the previous response, with its answer.
    #[serde(borrow)]
    pub previous: Option<Vec<&'a RawValue>>,
    #[serde(borrow)]
    pub referenced: Vec<&'a RawValue>,
}

impl References {
    /// Absent if the body needs nothing. One that is faulty is left for its reader to refuse.
    pub fn of(body: &[u8], tally: &Tally) -> Result<Option<Self>, Refusal> {
        match Self::read_body(body, tally) {
            Ok(found) if found.previous_response_id.is_some() || !found.items.is_empty() => {
                Ok(Some(found))
            }
            Err(ReadError::Memory(refusal)) => Err(refusal),
            _ => Ok(None),
        }
    }

    fn read_body(body: &[u8], tally: &Tally) -> Result<Self, ReadError> {
        let text = Json::decode(body, tally)?;
        let (body, mut found) = (Json::of_body(&text, usize::MAX, tally)?, Self::default());
        let fields = body.body_fields()?;
        if fields.get(FIELD).is_some() {
            return Ok(found);
        }
        let could_be_ours = |id: &str| (1..=MAX_ID_BYTES).contains(&id.len());
        let previous = Option::<String>::field(&fields, &["previous_response_id"])?;
        found.previous_response_id = previous.filter(|id| could_be_ours(id));
        if let Some(input) = fields.get("input").filter(|input| input.kind() == Kind::Array) {
            input.items(|item| {
                if let Some(id) = referenced_id(&item.fields()?).filter(|id| could_be_ours(id)) {
                    tally.charge(2 * MAX_ID_BYTES)?;
                    item.push(&mut found.items, id.into_owned())?;
                }
                Ok(())
            })?;
        }
        Ok(found)
    }
}

impl Found<'_> {
    pub fn join(&mut self, other: Self) {
        self.previous = self.previous.take().or(other.previous);
        self.referenced.extend(other.referenced);
    }

    pub fn has_all(&self, references: &References) -> bool {
        self.previous.is_some() == references.previous_response_id.is_some()
            && self.referenced.len() >= references.items.len()
    }

    /// A body that had [`References`], with this in it. `tally` is charged its length.
    pub fn add_to(&self, body: &[u8], tally: &Tally) -> Result<Vec<u8>, Refusal> {
        let text = penstock_text::decode_cut(body).unwrap_or_default();
        let body = text.as_bytes();
        let items = self.previous.iter().flatten().chain(&self.referenced);
        let most = body.len() + 128 + items.map(|item| item.get().len() + 1).sum::<usize>();
        tally.charge(most)?;
        let open = body.trim_ascii_end().strip_suffix(b"}").unwrap_or(body);
        let mut whole = Vec::with_capacity(most);
        whole.extend([open, format!(",\"{FIELD}\":").as_bytes()].into_iter().flatten());
        serde_json::to_writer(&mut whole, self).expect("JSON can be written to memory");
        whole.push(b'}');
        Ok(whole)
    }
}

/// The id of the item that this one stands for, if it is a mere reference.
pub(crate) fn referenced_id<'a>(item: &Fields<'a>) -> Option<Cow<'a, str>> {
    let is_reference = match item.get("type") {
        Some(kind) => kind.string().is_ok_and(|kind| kind == "item_reference"),
        None => item.get("role").is_none(),
    };
    item.get("id").filter(|_| is_reference)?.string().ok()
}

/// A reasoning item's `encrypted_content`, which some clients replay in place of its text. It hides
/// nothing, as the text is beside it.
pub fn pack_reasoning(text: &str) -> String {
    format!("{PACKED}{}", BASE64_STANDARD.encode(text))
}

pub(crate) fn unpack_reasoning(packed: &str) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(packed.strip_prefix(PACKED)?).ok()?).ok()
}
