//! A new replica's check of itself against its revision's record.

use serde::Deserialize;
use serde_json::Value;

use super::distance::Distance;
use super::record::{Identity, Record, Scores};

/// A start must not take long, and a fault in weights or a device shows at every token.
const TEXTS: usize = 3;
const TOKENS: usize = 16;

/// A model that has been loaded, under the record's adapters.
pub trait Replica {
    /// As `model_identity` in `/props`.
    fn identity(&self) -> Value;
    /// Absent if its numbers vary with its load.
    fn numerics_id(&self) -> Option<String>;
    /// For each token after the first: the likeliest token there, and then those in `named`.
    fn scores(&self, tokens: &[u32], named: &[Vec<u32>]) -> Result<Vec<Scores>, String>;
    fn embedding(&self, text: &str) -> Result<Vec<f32>, String>;
    fn relevance(&self, query: &str, document: &str) -> Result<f32, String>;
}

impl Record {
    /// Either way, it says what was found.
    pub fn verify(&self, replica: &impl Replica) -> Result<String, String> {
        let (old, new) =
            (&self.identity, Identity::deserialize(replica.identity()).unwrap_or_default());
        let parts = [
            (&old.weights, &new.weights, "the model's files"),
            (&old.quantization, &new.quantization, "the quantization"),
            (&old.adapters, &new.adapters, "an adapter or a control vector"),
            (&old.tower, &new.tower, "the vision tower or its settings"),
            (&old.flags, &new.flags, "a flag or a variable of the pass or the pooling"),
            (
                &old.settings,
                &new.settings,
                "the chat template, an adapter, or a flag or a variable that shapes answers",
            ),
        ];
        if let Some((.., what)) = parts.iter().find(|(old, new, _)| old != new) {
            return Err(format!("{what} changed since the record was made"));
        }

        let mut distance = Distance::default();
        for text in self.texts.iter().take(TEXTS) {
            let (tokens, named) = text.start(TOKENS);
            distance.add_text(text, &replica.scores(tokens, &named)?, |id| format!("id {id}"));
        }
        for embedding in self.embeddings.iter().take(TEXTS) {
            distance.add_embedding(embedding, &replica.embedding(&embedding.text)?);
        }
        for search in self.searches.iter().take(1) {
            let scores = search.documents.iter().map(|it| replica.relevance(&search.query, it));
            distance.add_search(search, &scores.collect::<Result<Vec<_>, _>>()?);
        }

        let is_alike = old.numerics.is_some() && old.numerics == replica.numerics_id();
        match (&distance.first_difference, distance.beyond(None)) {
            (None, _) => Ok("the results are identical".into()),
            (Some(place), _) if is_alike => Err(format!(
                "the results differ on the same kind of device, which may be faulty, at {place}"
            )),
            (_, Some(bound)) => Err(format!(
                "the results on this kind of device miss {bound}: {}",
                distance.describe()
            )),
            (_, None) => Ok(format!("the results are similar: {}", distance.describe())),
        }
    }
}
