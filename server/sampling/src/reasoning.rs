//! Follows the reasoning block that an answer may begin with, and ends it when its budget is spent.

use std::sync::Arc;

use penstock_policy::Settings;

use crate::block::{Block, MAX_TAG_BYTES, Stage};
use crate::markup::{Match, after};
use crate::stop::ends_inside_character;
use crate::{SamplingError, Vocabulary};

/// Where a token stands to the block.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    Outside,
    Inside,
    /// It ends the block, and its bytes from this offset on lie outside.
    Ends(usize),
}

/// Its clones share the tags and the forced ending.
#[derive(Clone)]
pub(crate) struct Reasoning {
    block: Block,
    /// Tokens that the block may still take.
    budget: Option<usize>,
    /// The message and the end tag, and how many of their tokens have been forced.
    ending: Arc<[u32]>,
    forced: usize,
}

impl Reasoning {
    /// There is nothing to follow without a start tag and an end tag.
    pub fn new(
        settings: &Settings,
        vocabulary: &Vocabulary,
    ) -> Result<Option<Self>, SamplingError> {
        let (start, ends) =
            (&settings.reasoning_budget_start_tag, &settings.reasoning_budget_end_tags);
        let Some(end) = ends.first().filter(|_| !start.is_empty()) else { return Ok(None) };
        if let Some(long) = ends.iter().chain([start]).find(|tag| tag.len() > MAX_TAG_BYTES) {
            let field = if long == start {
                "reasoning_budget_start_tag"
            } else {
                "reasoning_budget_end_tags"
            };
            let reason = format!("a tag may have {MAX_TAG_BYTES} bytes at most");
            return Err(SamplingError::Grammar { field, reason });
        }
        let mut ending = vocabulary.tokenize(&settings.reasoning_budget_message, false);
        ending.extend(vocabulary.tokenize(end, true));
        let (mut block, budget) = (Block::new(start, ends), settings.reasoning_budget_tokens.0);
        block.read(settings.generation_prompt.as_bytes());
        Ok(Some(Self { block, budget, ending: ending.into(), forced: 0 }))
    }

    pub fn spend_budget(&mut self) {
        self.budget = Some(0);
    }

    pub fn may_force(&self) -> bool {
        self.budget.is_some()
    }

    /// The token that must come next. A character that has begun is finished first.
    pub fn forced(&self) -> Option<u32> {
        let is_due = self.is_open() && self.budget == Some(0);
        let may_speak = || self.forced > 0 || !ends_inside_character(&self.block.text);
        self.ending.get(self.forced).copied().filter(|_| is_due && may_speak())
    }

    pub fn accept(&mut self, token: u32, piece: &[u8]) -> Place {
        if self.forced() == Some(token) {
            self.forced += 1;
        }
        if self.is_open() {
            self.budget = self.budget.map(|left| left.saturating_sub(1));
        }
        match self.block.read(piece) {
            Some(offset) => Place::Ends(offset),
            None if self.is_open() => Place::Inside,
            None => Place::Outside,
        }
    }

    /// The offset in `piece` at which the model completes a call's `opening` in the open block.
    pub fn call_in(&self, piece: &[u8], opening: &str) -> Option<usize> {
        if !self.is_open() || self.forced > 0 {
            return None;
        }
        let text = [&self.block.text[..], piece].concat();
        (0..text.len()).find_map(|at| match after(&text[at..], opening) {
            Match::Yes(rest) if rest.len() < piece.len() => Some(piece.len() - rest.len()),
            _ => None,
        })
    }

    pub fn close(&mut self) {
        self.block.stage = Stage::Over;
    }

    fn is_open(&self) -> bool {
        self.block.stage == Stage::Inside
    }
}
