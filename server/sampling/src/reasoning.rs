//! Follows the reasoning block that an answer may begin with, and ends it when its budget is spent.

use std::sync::Arc;

use penstock_policy::Settings;

use crate::stop::ends_inside_character;
use crate::{SamplingError, Vocabulary};

const MAX_TAG_BYTES: usize = 256;

/// Where a token stands to the block.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    Outside,
    Inside,
    /// It ends the block, and its bytes from this offset on lie outside.
    Ends(usize),
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Before,
    Inside,
    Over,
}

/// Its clones share the tags and the forced ending.
#[derive(Clone)]
pub(crate) struct Reasoning {
    start: Arc<[u8]>,
    ends: Arc<[Vec<u8>]>,
    stage: Stage,
    /// The part of the start tag so far, and then the end of the block's text.
    text: Vec<u8>,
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
        let mut reasoning = Self {
            start: start.trim_ascii_start().as_bytes().into(),
            ends: ends.iter().map(|tag| tag.as_bytes().to_vec()).collect(),
            stage: Stage::Before,
            text: Vec::new(),
            budget: settings.reasoning_budget_tokens.0,
            ending: ending.into(),
            forced: 0,
        };
        reasoning.read(settings.generation_prompt.as_bytes());
        Ok(Some(reasoning))
    }

    pub fn spend_budget(&mut self) {
        self.budget = Some(0);
    }

    pub fn may_force(&self) -> bool {
        self.budget.is_some()
    }

    /// The token that must come next. A character that has begun is finished first.
    pub fn forced(&self) -> Option<u32> {
        let is_due = self.stage == Stage::Inside && self.budget == Some(0);
        let may_speak = || self.forced > 0 || !ends_inside_character(&self.text);
        self.ending.get(self.forced).copied().filter(|_| is_due && may_speak())
    }

    pub fn accept(&mut self, token: u32, piece: &[u8]) -> Place {
        if self.forced() == Some(token) {
            self.forced += 1;
        }
        if self.stage == Stage::Inside {
            self.budget = self.budget.map(|left| left.saturating_sub(1));
        }
        self.read(piece)
    }

    fn read(&mut self, bytes: &[u8]) -> Place {
        for (offset, &byte) in bytes.iter().enumerate() {
            match self.stage {
                Stage::Over => break,
                Stage::Before if self.text.is_empty() && byte.is_ascii_whitespace() => {}
                Stage::Before => {
                    self.text.push(byte);
                    if self.text == *self.start {
                        self.text.clear();
                        self.stage = Stage::Inside;
                    } else if !self.start.starts_with(&self.text) {
                        self.stage = Stage::Over;
                    }
                }
                Stage::Inside => {
                    if self.text.len() == 2 * MAX_TAG_BYTES {
                        self.text.drain(..MAX_TAG_BYTES);
                    }
                    self.text.push(byte);
                    if self.ends.iter().any(|tag| self.text.ends_with(tag)) {
                        self.stage = Stage::Over;
                        return Place::Ends(offset + 1);
                    }
                }
            }
        }
        if self.stage == Stage::Inside { Place::Inside } else { Place::Outside }
    }
}
