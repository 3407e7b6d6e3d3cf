//! The tokens that `min_tokens`, `allowed_token_ids` and `bad_words` rule out before the chain runs.

use penstock_policy::Settings;

use crate::candidate::MASKED;
use crate::{SamplingError, Vocabulary};

/// A spelling's list, with what the allocator adds, and the word that it was made from.
const WORD_BYTES: usize = 128;

pub(crate) struct Bans {
    min_tokens: usize,
    /// The end tokens and the stop tokens.
    endings: Vec<u32>,
    /// Empty if all are.
    allowed: Vec<u32>,
    /// Each spelling of each bad word. None is empty.
    words: Vec<Vec<u32>>,
}

impl Bans {
    /// With the settings that it is made of.
    pub fn cost(settings: &Settings, vocabulary: &Vocabulary) -> usize {
        let listed = settings.allowed_token_ids.capacity() + settings.stop_token_ids.capacity();
        let spelled: usize = settings.bad_words.iter().map(|word| 2 * (word.length() + 2)).sum();
        size_of::<u32>() * (3 * (listed + spelled) + vocabulary.end_tokens().len())
            + 2 * WORD_BYTES * settings.bad_words.len()
    }

    pub fn new(settings: &Settings, vocabulary: &Vocabulary) -> Result<Self, SamplingError> {
        let tokenize = |text: &str, special| vocabulary.tokenize(text, special);
        let words: Vec<_> =
            settings.bad_words.iter().flat_map(|word| word.spellings(&tokenize)).collect();
        words.iter().try_for_each(|word| vocabulary.check("bad_words", word))?;
        vocabulary.check("stop_token_ids", &settings.stop_token_ids)?;
        vocabulary.check("allowed_token_ids", &settings.allowed_token_ids)?;
        let mut allowed = settings.allowed_token_ids.clone();
        allowed.sort_unstable();
        allowed.dedup();
        let endings = [vocabulary.end_tokens(), &settings.stop_token_ids].concat();
        Ok(Self { min_tokens: settings.min_tokens, endings, allowed, words })
    }

    /// Whether it is over, for an answer that has this many tokens and for any longer one.
    pub fn bans_nothing(&self, generated: usize) -> bool {
        generated >= self.min_tokens && self.allowed.is_empty() && self.words.is_empty()
    }

    /// About how many tokens it looks at in a step.
    pub fn work(&self) -> usize {
        self.allowed.len() + self.words.len()
    }

    /// The logits with the banned tokens masked, if any are banned after `generated`.
    pub fn apply(&self, logits: &[f32], generated: &[u32]) -> Option<Vec<f32>> {
        let early = self.endings.iter().filter(|_| generated.len() < self.min_tokens);
        let completing = self.words.iter().filter_map(|word| {
            word.split_last().filter(|(_, start)| generated.ends_with(start)).map(|(last, _)| last)
        });
        let mut banned = early.chain(completing).peekable();
        let mut left = if self.allowed.is_empty() {
            banned.peek()?;
            logits.to_vec()
        } else {
            vec![MASKED; logits.len()]
        };
        for &token in &self.allowed {
            left[token as usize] = logits[token as usize];
        }
        banned.for_each(|&token| left[token as usize] = MASKED);
        Some(left)
    }
}
