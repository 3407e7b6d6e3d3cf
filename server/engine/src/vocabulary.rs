//! A model's tokenizer, as the samplers see it.

use std::sync::Arc;

use penstock_model::Tokenizer;
use penstock_sampling::{Pieces, SamplingError, Vocabulary, VocabularyData};

pub fn vocabulary(tokenizer: Arc<Tokenizer>) -> Result<Vocabulary, SamplingError> {
    let ids = 0..tokenizer.vocabulary_size() as u32;
    let data = VocabularyData {
        pieces: TokenizerPieces(tokenizer.clone()),
        control_tokens: ids.filter(|&id| tokenizer.is_control(id)).collect(),
        end_tokens: tokenizer.end_tokens().to_vec(),
        suppressed_tokens: tokenizer.suppressed_tokens().to_vec(),
    };
    let same = tokenizer.clone();
    let tokenize = move |text: &str, parse_special| tokenizer.encode(text, false, parse_special);
    Ok(Vocabulary::new(data, tokenize)?.with_tokenizing_cost(move |bytes| same.encode_cost(bytes)))
}

/// Lends the samplers a tokenizer's own bytes.
struct TokenizerPieces(Arc<Tokenizer>);

impl Pieces for TokenizerPieces {
    fn count(&self) -> usize {
        self.0.vocabulary_size()
    }

    fn piece(&self, token: u32) -> &[u8] {
        self.0.token_bytes(token)
    }
}
