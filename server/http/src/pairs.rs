//! How a query and a document become one input to a reranker.

use std::sync::Arc;

use penstock_budget::Tally;
use penstock_engine::Prompt;
use penstock_wire::FieldError;

use crate::context::Context;
use crate::error::ApiError;
use crate::prompts::{Special, Tokens};

pub struct Pairs<'a> {
    context: &'a Context,
    tally: &'a Tally,
    /// The tokens before the query, between it and the document, and after that.
    around: [Arc<[u32]>; 3],
    /// The same as text, for a decoder.
    texts: Option<[String; 3]>,
}

/// A query or a document, and the tokens that it keeps.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub ids: &'a [u32],
    /// Absent if it was cut.
    pub text: Option<&'a str>,
}

impl<'a> Side<'a> {
    pub fn new(text: &'a str, whole: &[u32], ids: &'a [u32]) -> Self {
        Self { ids, text: (ids.len() == whole.len()).then_some(text) }
    }
}

impl<'a> Pairs<'a> {
    pub fn new(
        context: &'a Context,
        instruction: Option<&str>,
        tally: &'a Tally,
    ) -> Result<Self, ApiError> {
        tally.charge(instruction.map_or(0, str::len))?;
        let prompt = context.model.retrieval.pair_prompt.as_ref();
        let texts = prompt.and_then(|prompt| prompt.parts(instruction));
        if instruction.is_some() && texts.is_none() {
            return Err(FieldError::new("instruction", "has no place in this model's input").into());
        }
        let around = if let Some([before, between, after]) = &texts {
            // A space that ends a part goes with the word after it.
            let ids = |text| tokenize(context, tally, &[text]);
            [ids(cut_space(before).0)?, ids(cut_space(between).0)?, ids(after)?]
        } else {
            context.tokenizer.around_a_pair().map(Into::into)
        };
        Ok(Self { context, tally, around, texts })
    }

    /// How many tokens a pair has besides its own.
    pub fn special(&self) -> usize {
        self.around.iter().map(|ids| ids.len()).sum()
    }

    pub fn query(&self, text: &str) -> Result<Arc<[u32]>, ApiError> {
        let start = match &self.texts {
            Some([before, ..]) => cut_space(before).1,
            None => self.context.model.retrieval.prompts.get(None).map_err(ApiError::Invalid)?,
        };
        tokenize(self.context, self.tally, &[start, text])
    }

    pub fn document(&self, text: &str) -> Result<Arc<[u32]>, ApiError> {
        let start = self.texts.as_ref().map_or("", |[_, between, _]| cut_space(between).1);
        tokenize(self.context, self.tally, &[start, text])
    }

    /// Tokens can span the seams of a prompt. So what was not cut is tokenized in one piece, as the
    /// model saw it in training, unless that would make more than `most` tokens.
    pub fn join(&self, query: Side, document: Side, most: usize) -> Result<Prompt, ApiError> {
        let (Self { context, tally, .. }, [before, between, after]) = (self, &self.around);
        let concat = |parts: &[&[u32]]| {
            parts
                .iter()
                .copied()
                .try_fold(Tokens::new(context, tally), Tokens::ids)
                .map(Tokens::finish)
        };
        if let (Some([first, second, last]), Some(query)) = (&self.texts, query.text) {
            let tokens = if let Some(document) = document.text {
                tokenize(context, tally, &[first, query, second, document, last])?
            } else {
                let start = tokenize(context, tally, &[first, query, cut_space(second).0])?;
                let all = concat(&[&start, document.ids, after])?;
                tally.release(size_of_val(&*start));
                all
            };
            if tokens.len() <= most {
                return Ok(tokens.into());
            }
            tally.release(size_of_val(&*tokens));
        }
        let tokens = concat(&[before, query.ids, between, document.ids, after])?;
        // Only BERT's pairs, with their one separator, give the second text a type of its own.
        let has_types = self.texts.is_none() && between.len() < 2;
        let second_text = has_types.then(|| before.len() + query.ids.len() + between.len());
        Ok(Prompt { tokens, second_text, pictures: std::sync::Arc::default() })
    }
}

fn cut_space(text: &str) -> (&str, &str) {
    text.strip_suffix(' ').map_or((text, ""), |rest| (rest, " "))
}

fn tokenize(context: &Context, tally: &Tally, texts: &[&str]) -> Result<Arc<[u32]>, ApiError> {
    let bytes = texts.iter().map(|text| text.len()).sum();
    tally.charge(bytes)?;
    let tokens = Tokens::new(context, tally).text(&texts.concat(), Special::PARSED);
    tally.release(bytes);
    Ok(tokens?.finish())
}
