//! From a request's texts to tokens, within its memory.

use std::sync::Arc;

use penstock_budget::Tally;
use penstock_wire::{FieldError, Prompt, PromptPart, ReadError, Truncation};

use crate::error::ApiError;
use crate::limits;
use crate::service::Service;

const TOKEN_BYTES: usize = size_of::<u32>();

/// Builds one prompt, and charges for it as it grows.
pub struct Tokens<'a> {
    service: &'a Service,
    tally: &'a Tally,
    ids: Vec<u32>,
}

/// What becomes of special tokens.
#[derive(Clone, Copy)]
pub struct Special {
    /// Whether BOS and EOS are added, if the model asks for them.
    pub adds: bool,
    /// Whether the text of a control token is read as that token.
    pub parses: bool,
}

impl Special {
    pub const ALL: Self = Self { adds: true, parses: true };
    pub const PARSED: Self = Self { adds: false, parses: true };
    pub const NONE: Self = Self { adds: false, parses: false };
}

impl<'a> Tokens<'a> {
    pub fn new(service: &'a Service, tally: &'a Tally) -> Self {
        Self { service, tally, ids: Vec::new() }
    }

    pub fn ids(mut self, ids: &[u32]) -> Result<Self, ApiError> {
        self.tally.charge(size_of_val(ids))?;
        // While the list doubles, or is copied at the end.
        self.tally.make_room(2 * TOKEN_BYTES * (self.ids.len() + ids.len()))?;
        self.ids.extend_from_slice(ids);
        Ok(self)
    }

    pub fn text(self, text: &str, special: Special) -> Result<Self, ApiError> {
        let (tokenizer, most) = (&self.service.tokenizer, limits::longest_text(self.service));
        if text.len() > most {
            return Err(ReadError::long_text(text.len(), most).into());
        }
        let (tally, cost) = (self.tally, tokenizer.encode_cost(text.len()));
        tally.charge(cost)?;
        let longer = self.ids(&tokenizer.encode(text, special.adds, special.parses));
        tally.release(cost);
        longer
    }

    /// A rendered conversation. It gains no end token, after which a model would say nothing.
    pub fn conversation(self, text: &str) -> Result<Self, ApiError> {
        let start = self.service.tokenizer.added_bos();
        self.ids(start.as_slice())?.text(text, Special::PARSED)
    }

    /// Special tokens are added only around a first part that is text.
    pub fn prompt(self, field: &str, prompt: &Prompt, special: Special) -> Result<Self, ApiError> {
        let size = self.service.tokenizer.vocabulary_size();
        prompt.0.iter().enumerate().try_fold(self, |tokens, (position, part)| match part {
            PromptPart::Text(text) => {
                tokens.text(text, Special { adds: special.adds && position == 0, ..special })
            }
            PromptPart::Picture(_) => Err(FieldError::new(field, "cannot have pictures").into()),
            PromptPart::Tokens(ids) => match ids.iter().find(|&&id| id as usize >= size) {
                None => tokens.ids(ids),
                Some(id) => {
                    let problem = format!("token {id} is not in the vocabulary of {size} tokens");
                    Err(FieldError::new(field, problem).into())
                }
            },
        })
    }

    /// A prompt's text as it was sent, if all of that is read, or else that of its tokens.
    pub fn echo(&self, prompt: Option<&Prompt>, ids: &[u32]) -> Result<Arc<str>, ApiError> {
        if let Some([PromptPart::Text(text)]) = prompt.map(|prompt| &prompt.0[..]) {
            self.tally.charge(text.len())?;
            return Ok(text.as_str().into());
        }
        let tokenizer = &self.service.tokenizer;
        // A byte that is no text becomes three.
        let most = 3 * ids.iter().map(|&id| tokenizer.token_bytes(id).len()).sum::<usize>();
        self.tally.charge(most)?;
        self.tally.make_room(2 * most)?;
        Ok(tokenizer.decode(ids, true).into())
    }

    pub fn finish(self) -> Arc<[u32]> {
        self.ids.into()
    }
}

/// Cuts a prompt that is too long, and says whether it was. An answer that could take the whole
/// context is left room for one token.
pub fn truncate(
    prompt: &mut Arc<[u32]>,
    Truncation { tokens, keeps_start }: Truncation,
    (context_size, max_tokens): (usize, Option<usize>),
    tally: &Tally,
) -> Result<bool, ApiError> {
    let answer = max_tokens.filter(|&most| most < context_size).unwrap_or(1).max(1);
    let kept = tokens.map_or(context_size - answer, Into::into);
    if prompt.len() <= kept {
        return Ok(false);
    }
    tally.make_room(TOKEN_BYTES * kept)?;
    *prompt = cut(prompt, kept, keeps_start).into();
    Ok(true)
}

pub fn cut(ids: &[u32], most: usize, keeps_start: bool) -> &[u32] {
    let kept = most.min(ids.len());
    if keeps_start { &ids[..kept] } else { &ids[ids.len() - kept..] }
}
