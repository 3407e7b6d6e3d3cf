//! A call that begins in a reasoning block which the model never closed.

use super::Grammar;
use crate::SamplingError;

impl Grammar {
    /// Takes a token as if the model had written `thought`, which closes the block, and then `call`.
    /// If that does not fit, it says so and takes nothing.
    pub fn begin_call(&mut self, thought: &[u8], call: &[u8]) -> Result<bool, SamplingError> {
        // A lazy grammar has read none of the block.
        let text = [if self.search.is_some() { &[] } else { thought }, call].concat();
        let vocabulary = &self.compiled.vocabulary;
        let tokens: Vec<_> = text.iter().map(|&byte| vocabulary.byte_token(byte)).collect();
        let matcher = &mut self.position.matcher;
        if self.has_given_way || matcher.is_stopped() || !matcher.allows(&tokens)? {
            return Ok(false);
        }
        self.search = None;
        for (token, byte) in tokens.into_iter().zip(text) {
            self.consume(token, &[byte])?;
        }
        Ok(true)
    }
}
