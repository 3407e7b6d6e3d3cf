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

/// The tokens of one family that the lists above would misjudge.
struct Family {
    /// A vocabulary that has all of these is the family's.
    signs: &'static [&'static str],
    ends: &'static [&'static str],
    /// Markup inside an answer. It ends nothing, and is always shown.
    markup: &'static [&'static str],
    /// They only look like another family's end.
    text: &'static [&'static str],
}

const FAMILIES: [Family; 3] = [
    // gpt-oss: an answer is several messages.
    Family {
        signs: &["<|return|>", "<|call|>"],
        ends: &[],
        markup: &["<|end|>", "<|start|>", "<|channel|>", "<|constrain|>", "<|message|>"],
        text: &[],
    },
    // Gemma 4
    Family {
        signs: &["<|tool_response>"],
        ends: &[],
        markup: &[
            "<|channel>",
            "<channel|>",
            "<|tool_call>",
            "<tool_call|>",
            "<tool_response|>",
            "<|\"|>",
        ],
        text: &["</s>"],
    },
    // GLM: a turn ends with the next one's role.
    Family {
        signs: &["[gMASK]", "<|observation|>"],
        ends: &["<|user|>", "<|observation|>"],
        markup: &[],
        text: &[],
    },
];

/// The `declared` end tokens and those known by their text, which become control tokens.
pub(super) fn find(tokens: &mut [Token], mut declared: Vec<TokenId>) -> Vec<TokenId> {
    // The last byte rules out nearly every token at once.
    let is_tag = |token: &Token| matches!(token.bytes.last(), Some(b'>' | b']' | b'['));
    let tags: Vec<_> = (0..).zip(tokens).filter(|(_, token)| is_tag(token)).collect();
    let has = |text: &&str| tags.iter().any(|(_, token)| token.bytes == text.as_bytes());
    let families: Vec<_> = FAMILIES.iter().filter(|it| it.signs.iter().all(has)).collect();
    for (id, Token { bytes, kind }) in tags {
        let is_in = |texts: &[&str]| texts.iter().any(|text| text.as_bytes() == *bytes);
        let is_usual = is_in(ENDS) || is_in(INFILL_ENDS);
        if families.iter().any(|it| is_in(it.markup)) {
            *kind = TokenKind::UserDefined;
            declared.retain(|&end| end != id);
        } else if families.iter().any(|it| is_in(it.ends))
            || is_usual && !families.iter().any(|it| is_in(it.text))
        {
            *kind = TokenKind::Control;
            declared.push(id);
        }
    }
    declared.sort_unstable();
    declared.dedup();
    declared
}
