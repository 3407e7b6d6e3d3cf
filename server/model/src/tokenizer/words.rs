//! How each family cuts text into words before merging. A GGUF file gives only the name of the way.

use super::pre_tokenizer::{GPT2, PreTokenizer};
use crate::error::excerpt;

pub(super) struct Words {
    /// Values of `tokenizer.ggml.pre`, with spaces between.
    names: &'static str,
    /// Each cuts the pieces of the one before, at both ends of its matches.
    patterns: &'static [&'static str],
    /// Whether a word in the vocabulary is taken whole, and a text starts with BOS by default.
    pub is_like_llama3: bool,
}

/// A pattern of alternatives for what is not white space, then the usual ones for what is.
macro_rules! then_spaces {
    ($($part:literal),+) => { concat!($($part),+, r"|\s*[\r\n]+|\s+(?!\S)|\s+") };
}

const LLAMA3: &str = then_spaces!(
    r"'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL])|[^\r\n\p{L}\p{N}]?\p{L}+",
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
);
pub(super) const QWEN2: &str = then_spaces!(
    r"'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL])|[^\r\n\p{L}\p{N}]?\p{L}+",
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
);
pub(super) const QWEN35: &str = then_spaces!(
    r"'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL])|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+",
    r"|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*"
);
/// A word ends where lower case turns to upper. Letters without case count as both.
pub(super) const TEKKEN: &str = then_spaces!(
    r"[^\r\n\p{L}\p{N}]?[\p{L}\p{M}--\p{Ll}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
    r"|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}--\p{Ll}]+",
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*"
);
const GPT4O: &str = then_spaces!(
    r"(?:[^\r\n\p{L}\p{N}]?[\p{L}\p{M}--\p{Ll}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
    r"|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}--\p{Ll}]+)(?:'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL]))?",
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*"
);
/// As GPT-4o's, but Han characters make words of their own.
pub(super) const KIMI: &str = then_spaces!(
    r"\p{Han}+|(?:[^\r\n\p{L}\p{N}]?[\p{L}\p{M}--\p{Ll}\p{Han}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}--\p{Han}]+",
    r"|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}--\p{Ll}\p{Han}]+)(?:'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL]))?",
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
);
const DEEPSEEK3: &str = then_spaces!(
    r"[[:punct:]][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*"
);
const DEEPSEEK_SCRIPTS: &str = r"[\x{800}-\x{9FA5}\x{AC00}-\x{D7FF}]+";

const fn words(names: &'static str, patterns: &'static [&'static str]) -> Words {
    Words { names, patterns, is_like_llama3: false }
}

const KNOWN: &[Words] = &[
    Words {
        is_like_llama3: true,
        ..words("llama-bpe llama3 llama-v3 falcon3 pixtral lfm2", &[LLAMA3])
    },
    Words { is_like_llama3: true, ..words("tekken", &[TEKKEN]) },
    words("dbrx smaug-bpe glm4 chatglm-bpe", &[LLAMA3]),
    words("qwen2 deepseek-r1-qwen megrez stablelm2 hunyuan", &[QWEN2]),
    words("qwen35", &[QWEN35]),
    words("gpt-4o llama4", &[GPT4O]),
    words("kimi-k2", &[KIMI]),
    words(
        "gpt-2 phi-2 roberta-bpe mpt olmo jais gigachat trillion mellum granite-docling",
        &[GPT2],
    ),
    words("smollm starcoder refact command-r codeshell exaone minerva-7b", &[r"\p{N}", GPT2]),
    words("default", &[r"[\p{P}$+<=>^~|]+", GPT2, r"\p{N}+", "[0-9]{3}"]),
    words("falcon", &[r"[\p{P}$+<=>^~|`]+", GPT2, "[0-9]{3}"]),
    words(
        "deepseek-v3 hunyuan-dense",
        &[r"\p{N}{1,3}", r"[\x{4E00}-\x{9FA5}\x{3040}-\x{30FF}]+", DEEPSEEK3],
    ),
    words("deepseek-coder", &[r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", DEEPSEEK_SCRIPTS, r"\p{N}"]),
    words(
        "deepseek-llm",
        &[
            r"[\r\n]",
            r"\s?[\p{Lu}\p{Ll}\p{Lt}]+",
            r"\s?[!-/:-~\x{FF01}-\x{FF0F}\x{FF1A}-\x{FF5E}\x{2018}-\x{201F}\x{3000}-\x{3002}]+",
            r"\s+$",
            DEEPSEEK_SCRIPTS,
            r"\p{N}+",
        ],
    ),
];

impl Words {
    pub fn named(name: &str) -> Result<&'static Self, String> {
        KNOWN.iter().find(|known| known.names.split(' ').any(|known| known == name)).ok_or_else(
            || {
                let mut known: Vec<_> =
                    KNOWN.iter().flat_map(|known| known.names.split(' ')).collect();
                known.sort_unstable();
                format!(
                    "unknown pre-tokenizer {:?} (supported: {})",
                    excerpt(name),
                    known.join(", ")
                )
            },
        )
    }

    /// Cuts a text, and spells each word's bytes in the byte-level alphabet.
    pub fn pre_tokenizer(&self) -> PreTokenizer {
        PreTokenizer::of_patterns(self.patterns)
    }
}
