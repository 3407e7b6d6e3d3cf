//! Follows the tags of the reasoning block that an answer may begin with.

use std::sync::Arc;

pub(crate) const MAX_TAG_BYTES: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    /// The text so far may yet open the block.
    Before,
    Inside,
    Over,
}

/// Its clones share the tags.
#[derive(Debug, Clone)]
pub(crate) struct Block {
    start: Arc<[u8]>,
    ends: Arc<[Vec<u8>]>,
    pub stage: Stage,
    /// The part of the start tag so far, and then the end of the block's text.
    pub text: Vec<u8>,
}

impl Block {
    pub fn new(start: &str, ends: &[impl AsRef<str>]) -> Self {
        Self {
            start: start.trim_ascii_start().as_bytes().into(),
            ends: ends.iter().map(|tag| tag.as_ref().into()).collect(),
            stage: Stage::Before,
            text: Vec::new(),
        }
    }

    /// If an end tag ends within `bytes`, gives the offset just past it.
    pub fn read(&mut self, bytes: &[u8]) -> Option<usize> {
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
                        return Some(offset + 1);
                    }
                }
            }
        }
        None
    }
}
