//! Which tokens end a generation. Model files often declare too few, so llama-server also knows
//! some by their text, and a drop-in must stop where it does.

use super::token::{Token, TokenId, TokenKind};

/// Ends of a text or a turn.
const ENDS: &[&str] = &[
    "</s>",
    "<EOT>",
    "<end_of_turn>",
    "<end_of_utterance>",
    "<eos>",
    "<turn|>",
    "<|call|>",
    "<|calls|>",
    "<|end_of_text|>",
    "<|endoftext|>",
    "<|end|>",
    "<|eom_id|>",
    "<|eot_id|>",
    "<|flush|>",
    "<|im_end|>",
    "<|return|>",
    "<|tool_response>",
    "<｜end▁of▁sentence｜>",
    "[EOS]",
    "[EOT]",
    "[e~[",
    "_<EOT>",
];

/// Padding and separators for fill-in-the-middle, which end a generation too.
const INFILL_ENDS: &[&str] = &[
    "<PAD>",
    "<REPO>",
    "<fim-pad>",
    "<fim-repo>",
    "<fim_pad>",
    "<reponame>",
    "<|file_sep|>",
    "<|fim_pad|>",
    "<|fim_repo|>",
    "<|repo_name|>",
    "[PAD]",
];

/// The `declared` end tokens and those known by their text, which become control tokens.
pub(super) fn find(tokens: &mut [Token], mut declared: Vec<TokenId>) -> Vec<TokenId> {
    for (id, token) in (0..).zip(tokens) {
        let is_known = |text: &&str| text.as_bytes() == token.bytes;
        // The last byte rules out nearly every token at once.
        if matches!(token.bytes.last(), Some(b'>' | b']' | b'['))
            && ENDS.iter().chain(INFILL_ENDS).any(is_known)
        {
            token.kind = TokenKind::Control;
            declared.push(id);
        }
    }
    declared.sort_unstable();
    declared.dedup();
    declared
}
