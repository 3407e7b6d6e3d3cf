//! The tokens that lay out a fill-in-the-middle prompt.

use super::roles::InfillTokens;
use super::token::{TokenId, TokenTable};

const PREFIX: &str =
    "<|fim_prefix|> <fim-prefix> <fim_prefix> <｜fim▁begin｜> <PRE> <|code_prefix|>";
const SUFFIX: &str =
    "<|fim_suffix|> <fim-suffix> <fim_suffix> <｜fim▁hole｜> <SUF> <|code_suffix|>";
const MIDDLE: &str = "<|fim_middle|> <fim-middle> <fim_middle> <｜fim▁end｜> <MID> <|code_middle|>";
const REPOSITORY: &str = "<|fim_repo|> <|repo_name|> <fim-repo> <REPO> <reponame>";
const FILE_SEPARATOR: &str = "<|file_sep|>";

/// Those that the model declares, or else those known by their text.
pub(super) fn find(tokens: &TokenTable, declared: InfillTokens) -> InfillTokens {
    let tags = (0..tokens.len() as TokenId).filter(|&id| tokens.bytes(id).ends_with(b">"));
    // Code Llama's have a space before them.
    let tags: Vec<_> = tags.map(|id| (id, tokens.bytes(id).trim_ascii_start())).collect();
    let find = |texts: &str| {
        let is_known = |tag| texts.split(' ').any(|text| text.as_bytes() == tag);
        tags.iter().find(|(_, tag)| is_known(*tag)).map(|(id, _)| *id)
    };
    InfillTokens {
        prefix: declared.prefix.or_else(|| find(PREFIX)),
        suffix: declared.suffix.or_else(|| find(SUFFIX)),
        middle: declared.middle.or_else(|| find(MIDDLE)),
        repository: declared.repository.or_else(|| find(REPOSITORY)),
        file_separator: declared.file_separator.or_else(|| find(FILE_SEPARATOR)),
    }
}
