//! Output that has arrived and has not been released.

use std::ops::Deref;

/// Taking from its start costs nothing, however much follows.
#[derive(Debug, Clone)]
pub struct Held {
    text: String,
    start: usize,
}

impl Held {
    pub fn new(text: &str) -> Self {
        Self { text: text.into(), start: 0 }
    }

    pub fn push(&mut self, text: &str) {
        if self.start > self.len() {
            self.text.drain(..std::mem::take(&mut self.start));
        }
        self.text.push_str(text);
    }

    pub fn take(&mut self, length: usize) -> &str {
        self.start += length;
        &self.text[self.start - length..self.start]
    }
}

impl Deref for Held {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text[self.start..]
    }
}
