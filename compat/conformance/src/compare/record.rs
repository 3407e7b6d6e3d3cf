//! What a revision gave for some texts, kept so that another can be compared with it later.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::fields::Token;

pub(super) const VERSION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    pub(super) version: u32,
    pub(super) identity: Identity,
    /// The adapters' scales that were in force, as a request states them.
    pub lora: Value,
    pub(super) texts: Vec<Text>,
    pub(super) embeddings: Vec<Embedding>,
    pub(super) searches: Vec<Search>,
}

/// All that a comparison needs to know of a server. Only equality counts.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Identity {
    pub weights: String,
    pub norms: String,
    pub quantization: String,
    pub adapters: String,
    pub flags: String,
    pub settings: String,
    /// Its weights and settings. Empty for a server that takes no pictures.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub tower: String,
    /// Absent for a server whose numbers vary with its load.
    pub numerics: Option<String>,
    /// The size of the vocabulary, and the tokens of one text.
    pub tokenizer: (usize, Vec<Token>),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Text {
    pub name: String,
    pub tokens: Vec<Token>,
    /// For each token after the first.
    #[serde(with = "packed")]
    pub scores: Vec<Scores>,
    /// A path and a body, and the text that they got.
    pub request: (String, Value),
    pub answer: String,
}

/// The log-probabilities at one position.
#[derive(Debug, Clone, PartialEq)]
pub struct Scores {
    /// Of the token that stands there.
    pub own: f32,
    /// The likeliest token first.
    pub listed: Vec<(Token, f32)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Embedding {
    pub text: String,
    #[serde(serialize_with = "write_numbers", deserialize_with = "read_numbers")]
    pub vector: Vec<f32>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Search {
    pub query: String,
    pub documents: Vec<String>,
    #[serde(serialize_with = "write_numbers", deserialize_with = "read_numbers")]
    pub scores: Vec<f32>,
}

impl Identity {
    /// Whether it took pictures, and `new` would make something else of them.
    pub fn has_other_tower_than(&self, new: &Self) -> bool {
        !self.tower.is_empty() && self.tower != new.tower
    }
}

impl Text {
    /// Its first tokens, and for each after the first the tokens that were listed there.
    pub fn start(&self, most: usize) -> (&[Token], Vec<Vec<Token>>) {
        let tokens = &self.tokens[..self.tokens.len().min(most)];
        let listed = |scores: &Scores| scores.listed.iter().map(|(id, _)| *id).collect();
        (tokens, self.scores.iter().take(tokens.len().saturating_sub(1)).map(listed).collect())
    }
}

impl Record {
    /// Errors start with its path.
    pub fn read(path: &Path) -> Result<Self, String> {
        let text = penstock_text::read(path).map_err(|cause| cause.to_string());
        text.and_then(|text| Self::parse(&text)).map_err(|it| format!("{}: {it}", path.display()))
    }

    fn parse(text: &str) -> Result<Self, String> {
        let no_record = |cause| format!("it is no record, or is damaged: {cause}");
        let value: Value = serde_json::from_str(text).map_err(no_record)?;
        if value["version"].as_u64() > Some(VERSION.into()) {
            return Err("it is a record of a newer version of Penstock".into());
        }
        let record: Self = serde_json::from_value(value).map_err(no_record)?;
        let is_whole = record.texts.iter().all(|it| it.scores.len() + 1 == it.tokens.len())
            && record.searches.iter().all(|it| it.scores.len() == it.documents.len());
        is_whole.then_some(record).ok_or_else(|| "it is damaged: some scores are missing".into())
    }

    /// One line of JSON.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a record is plain data") + "\n"
    }
}

/// Little-endian words in base 64, which keep every bit and take half the room of decimals.
fn encode(words: impl Iterator<Item = u32>) -> String {
    BASE64_STANDARD.encode(words.flat_map(u32::to_le_bytes).collect::<Vec<_>>())
}

fn decode<E: serde::de::Error>(text: &str) -> Result<Vec<u32>, E> {
    let bytes = BASE64_STANDARD.decode(text).map_err(E::custom)?;
    Ok(bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect())
}

fn write_numbers<S: Serializer>(numbers: &[f32], serializer: S) -> Result<S::Ok, S::Error> {
    encode(numbers.iter().map(|number| number.to_bits())).serialize(serializer)
}

fn read_numbers<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<f32>, D::Error> {
    Ok(decode(&String::deserialize(deserializer)?)?.into_iter().map(f32::from_bits).collect())
}

/// Each position is its own number, and then an id and a number for each listed token.
mod packed {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    use super::{Scores, decode, encode};

    pub fn serialize<S: Serializer>(all: &[Scores], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(all.iter().map(|Scores { own, listed }| {
            let listed = listed.iter().flat_map(|(id, number)| [*id, number.to_bits()]);
            encode([own.to_bits()].into_iter().chain(listed))
        }))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Scores>, D::Error> {
        let read = |text: &String| {
            let words = decode(text)?;
            let Some((own, listed @ [_, _, ..])) = words.split_first() else {
                return Err(D::Error::custom("a position lists no token"));
            };
            let listed = listed.as_chunks().0.iter().map(|&[id, bits]| (id, f32::from_bits(bits)));
            Ok(Scores { own: f32::from_bits(*own), listed: listed.collect() })
        };
        Vec::<String>::deserialize(from)?.iter().map(read).collect()
    }
}
