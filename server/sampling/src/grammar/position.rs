//! A place in a grammar, with the members of the containers that may repeat none.

use super::distinct::{Distinct, MARK};
use super::matcher::Matcher;
use crate::{SamplingError, Vocabulary};

/// What the parser takes for each byte of text.
const TEXT_BYTES: usize = 256;
/// For one byte that the search for a new member tries.
const TRY_WORK: usize = 8;

#[derive(Clone)]
pub(super) struct Position {
    pub matcher: Matcher,
    /// Present if the grammar marks any container.
    distinct: Option<Distinct>,
    /// The length of the text.
    bytes: usize,
}

impl Position {
    pub fn new(matcher: Matcher, has_marks: bool) -> Self {
        Self { matcher, distinct: has_marks.then(Distinct::default), bytes: 0 }
    }

    /// What it has grown by.
    pub fn memory(&self) -> usize {
        self.bytes * TEXT_BYTES
            + self.matcher.item_bytes()
            + self.distinct.as_ref().map_or(0, Distinct::bytes)
    }

    /// Whether `piece`, which the matcher allows, leaves the members distinct.
    pub fn keeps_distinct(&mut self, piece: &[u8]) -> Result<bool, SamplingError> {
        match &mut self.distinct {
            Some(_) if piece.contains(&MARK) => Ok(false),
            Some(distinct) if !distinct.ignores(piece) => {
                self.matcher.try_bytes(|it| distinct.allows(piece, it))
            }
            _ => Ok(true),
        }
    }

    pub fn consume(&mut self, token: u32, piece: &[u8]) -> Result<(), SamplingError> {
        self.bytes += piece.len();
        if let Some(distinct) = &mut self.distinct {
            self.matcher.try_bytes(|it| distinct.advance(piece, it))?;
        }
        self.matcher.consume(token)?;
        self.matcher.settle()
    }

    /// Consumes as much of `text` as fits, and gives its length. For each byte, `pay` is told of
    /// the growth so far, and of the work on that byte.
    pub fn read(
        &mut self,
        text: &[u8],
        vocabulary: &Vocabulary,
        pay: impl Fn(usize, usize) -> Result<(), SamplingError>,
    ) -> Result<usize, SamplingError> {
        for (length, piece) in text.chunks(1).enumerate() {
            let (token, before) = (vocabulary.byte_token(piece[0]), self.matcher.work());
            if self.matcher.is_stopped()
                || !self.matcher.allows(&[token])?
                || !self.keeps_distinct(piece)?
            {
                return Ok(length);
            }
            let tries = self.distinct.as_ref().map_or(0, Distinct::tries);
            self.consume(token, piece)?;
            pay(self.memory(), self.matcher.work().saturating_sub(before) + tries * TRY_WORK)?;
        }
        Ok(text.len())
    }
}
