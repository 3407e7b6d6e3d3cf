//! From a request's texts to tokens, within its memory.

use std::ops::Range;
use std::sync::Arc;

use penstock_budget::Tally;
use penstock_chat::Turn;
use penstock_engine::{self as engine, PlacedPicture};
use penstock_wire::{FieldError, Prompt, PromptPart, ReadError, Truncation};

use crate::error::ApiError;
use crate::limits;
use crate::pictures::Pictures;
use crate::service::Service;

const TOKEN_BYTES: usize = size_of::<u32>();

/// Builds one prompt, and charges for it as it grows.
pub struct Tokens<'a> {
    service: &'a Service,
    tally: &'a Tally,
    ids: Vec<u32>,
    pictures: Option<&'a Pictures>,
    placed: Vec<PlacedPicture>,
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
        Self { service, tally, ids: Vec::new(), pictures: None, placed: Vec::new() }
    }

    /// For a prompt that may name some of `pictures`.
    pub fn with(self, pictures: &'a Pictures) -> Self {
        Self { pictures: Some(pictures), ..self }
    }

    pub fn ids(mut self, ids: &[u32]) -> Result<Self, ApiError> {
        self.tally.charge(size_of_val(ids))?;
        // While the list doubles, or is copied at the end.
        self.tally.make_room(2 * TOKEN_BYTES * (self.ids.len() + ids.len()))?;
        self.ids.extend_from_slice(ids);
        Ok(self)
    }

    pub fn text(self, text: &str, special: Special) -> Result<Self, ApiError> {
        check_text(self.service, text)?;
        let tokenizer = &self.service.tokenizer;
        let (tally, cost) = (self.tally, tokenizer.encode_cost(text.len()));
        tally.charge(cost)?;
        let longer = self.ids(&tokenizer.encode(text, special.adds, special.parses));
        tally.release(cost);
        longer
    }

    fn picture(mut self, index: usize) -> Result<Self, ApiError> {
        let pictures = self.pictures.expect("only some prompts are read with pictures");
        let placed = pictures.place(index, self.ids.len());
        self = self.ids(&placed.layout.tokens)?;
        self.placed.push(placed);
        Ok(self)
    }

    /// A text that follows a picture is tokenized behind the picture's last mark, as it would be in
    /// one long text: some tokenizers treat the start of a text in a way of its own.
    fn text_between_pictures(self, text: &str) -> Result<Self, ApiError> {
        let mark = self.placed.last().and_then(|placed| placed.layout.tokens.last());
        let Some(&mark) = mark else { return self.text(text, Special::PARSED) };
        let (lead, start) = (self.service.tokenizer.decode(&[mark], true), self.ids.len());
        let (tally, bytes) = (self.tally, lead.len() + text.len());
        tally.charge(bytes)?;
        let mut longer = self.text(&[&lead, text].concat(), Special::PARSED)?;
        tally.release(bytes);
        if longer.ids.get(start) != Some(&mark) {
            longer.ids.truncate(start);
            return longer.text(text, Special::PARSED);
        }
        longer.ids.remove(start);
        Ok(longer)
    }

    /// A rendered conversation. It gains no end token, after which a model would say nothing.
    pub fn conversation(self, turn: &Turn) -> Result<Self, ApiError> {
        let (start, text) = (self.service.tokenizer.added_bos(), turn.prompt());
        check_text(self.service, text)?;
        let (mut tokens, mut from) = (self.ids(start.as_slice())?, 0);
        for span in turn.pictures() {
            tokens = tokens.text_between_pictures(&text[from..span.text.start])?;
            (tokens, from) = (tokens.picture(span.index)?, span.text.end);
        }
        tokens.text_between_pictures(&text[from..])
    }

    /// Special tokens are added only around a first part that is text, or around all of a text that
    /// has pictures in it.
    pub fn prompt(self, field: &str, prompt: &Prompt, special: Special) -> Result<Self, ApiError> {
        let tokenizer = &self.service.tokenizer;
        let size = tokenizer.vocabulary_size();
        let has_pictures = prompt.0.iter().any(|part| matches!(part, PromptPart::Picture(_)));
        let [start, end] = [tokenizer.added_bos(), tokenizer.added_eos()]
            .map(|id| id.filter(|_| special.adds && has_pictures));
        let add = |tokens: Self, (position, part): (usize, &PromptPart)| match part {
            PromptPart::Text(text) if has_pictures => tokens.text_between_pictures(text),
            PromptPart::Text(text) => {
                tokens.text(text, Special { adds: special.adds && position == 0, ..special })
            }
            PromptPart::Picture(index) => tokens.picture(*index),
            PromptPart::Tokens(ids) => match ids.iter().find(|&&id| id as usize >= size) {
                None => tokens.ids(ids),
                Some(id) => {
                    let problem = format!("token {id} is not in the vocabulary of {size} tokens");
                    Err(FieldError::new(field, problem).into())
                }
            },
        };
        prompt.0.iter().enumerate().try_fold(self.ids(start.as_slice())?, add)?.ids(end.as_slice())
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

    pub fn finish_with_pictures(self) -> engine::Prompt {
        engine::Prompt { pictures: self.placed.into(), ..self.ids.into() }
    }
}

fn check_text(service: &Service, text: &str) -> Result<(), ReadError> {
    let most = limits::longest_text(service);
    if text.len() > most { Err(ReadError::long_text(text.len(), most)) } else { Ok(()) }
}

/// Cuts a prompt that is too long, and says whether it was. An answer that could take the whole
/// context is left room for one token.
pub fn truncate(
    prompt: &mut engine::Prompt,
    Truncation { tokens, keeps_start }: Truncation,
    (context_size, max_tokens): (usize, Option<usize>),
    tally: &Tally,
) -> Result<bool, ApiError> {
    let answer = max_tokens.filter(|&most| most < context_size).unwrap_or(1).max(1);
    let kept = tokens.map_or(context_size - answer, Into::into);
    shorten(prompt, 0..prompt.tokens.len(), kept, keeps_start, tally)
}

/// Leaves at most `most` of the tokens `within`, and says whether it took any. A picture that does
/// not fit whole goes whole.
pub fn shorten(
    prompt: &mut engine::Prompt,
    within: Range<usize>,
    most: usize,
    keeps_start: bool,
    tally: &Tally,
) -> Result<bool, ApiError> {
    if within.len() <= most {
        return Ok(false);
    }
    let Range { start, end } = within;
    let mut gone = if keeps_start { start + most..end } else { start..end - most };
    let mut kept = Vec::new();
    for placed in prompt.pictures.iter() {
        let end = placed.start + placed.layout.tokens.len();
        if placed.start < gone.end && end > gone.start {
            gone = gone.start.min(placed.start)..gone.end.max(end);
        } else {
            let shift = if end > gone.start { gone.len() } else { 0 };
            kept.push(PlacedPicture { start: placed.start - shift, ..placed.clone() });
        }
    }
    tally.make_room(TOKEN_BYTES * (prompt.tokens.len() - gone.len()))?;
    let (before, after) = (&prompt.tokens[..gone.start], &prompt.tokens[gone.end..]);
    (prompt.tokens, prompt.pictures) = (before.iter().chain(after).copied().collect(), kept.into());
    Ok(true)
}

pub fn cut(ids: &[u32], most: usize, keeps_start: bool) -> &[u32] {
    let kept = most.min(ids.len());
    if keeps_start { &ids[..kept] } else { &ids[ids.len() - kept..] }
}
