//! Vocabularies in tiktoken's form: the bytes of each token, best first, and no list of merges.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::description::{AddedToken, Description};
use crate::error::{Error, Result, excerpt};
use crate::metadata::{Metadata, read_json, read_text};
use crate::tokenizer::byte_level;
use crate::tokenizer::token::TokenId;
use crate::tokenizer::words::KIMI;

/// Far above any real token, in base64. Each of a token's prefixes is looked up.
const LONGEST_TOKEN: usize = 2048;
const KIMI_SPECIAL_TOKENS: TokenId = 256;
const MAX_SPECIAL_TOKENS: TokenId = 1 << 16;

/// Each line is a token and its rank. The special tokens follow the last.
pub(super) fn kimi(path: &Path, config: &Metadata) -> Result<Description> {
    let text = read_text(path)?;
    let line = |(rank, line): (usize, _)| match str::split_once(line, ' ') {
        Some((token, stated)) if stated.parse() == Ok(rank) => Ok(token),
        _ => Err(Error::new(path, format!("line {} is not a token and its rank", rank + 1))),
    };
    let lines = text.lines().filter(|line| !line.is_empty()).enumerate();
    let tokens = lines.map(line).collect::<Result<Vec<_>>>()?;
    let mut description = describe(path, &tokens, 0, KIMI)?;
    let named: BTreeMap<String, Value> = config.get("added_tokens_decoder")?.unwrap_or_default();
    let ids = (tokens.len() as TokenId..).take(KIMI_SPECIAL_TOKENS as usize);
    let unnamed = ids.filter(|id| !named.contains_key(&id.to_string()));
    description.added_tokens =
        unnamed.map(|id| special(id, format!("<|reserved_token_{id}|>"))).collect();
    Ok(description)
}

#[derive(Deserialize)]
struct Tekken {
    config: TekkenConfig,
    vocab: Vec<TekkenToken>,
    special_tokens: Vec<TekkenSpecial>,
}

#[derive(Deserialize)]
struct TekkenConfig {
    pattern: String,
    default_vocab_size: TokenId,
    default_num_special_tokens: TokenId,
}

#[derive(Deserialize)]
struct TekkenToken {
    token_bytes: String,
}

#[derive(Deserialize)]
struct TekkenSpecial {
    rank: TokenId,
    token_str: String,
}

/// Mistral's own file. The special tokens come first, and it lists more others than the model has.
pub(super) fn tekken(path: &Path) -> Result<Description> {
    let Tekken { config, vocab, special_tokens } = read_json(path)?;
    let first = config.default_num_special_tokens;
    let Some(count) =
        config.default_vocab_size.checked_sub(first).filter(|_| first <= MAX_SPECIAL_TOKENS)
    else {
        return Err(Error::new(path, format!("is damaged: it has {first} special tokens")));
    };
    let tokens: Vec<_> = vocab.iter().take(count as usize).map(|it| &*it.token_bytes).collect();
    let mut description = describe(path, &tokens, first, &config.pattern)?;
    let mut named: BTreeMap<_, _> =
        special_tokens.into_iter().map(|it| (it.rank, it.token_str)).collect();
    description.added_tokens = (0..first)
        .map(|id| special(id, named.remove(&id).unwrap_or_else(|| format!("<SPECIAL_{id}>"))))
        .collect();
    let single = json!([{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]);
    description.set_step("post_processor", json!({"type": "TemplateProcessing", "single": single}));
    Ok(description)
}

fn special(id: TokenId, content: String) -> AddedToken {
    AddedToken { id, content, special: true, ..AddedToken::default() }
}

/// `tokens` are in base64, and take the ids from `first` on.
fn describe(path: &Path, tokens: &[&str], first: TokenId, pattern: &str) -> Result<Description> {
    let spelling = |token: &&str| match BASE64_STANDARD.decode(token) {
        Ok(bytes) if token.len() <= LONGEST_TOKEN => Ok(byte_level::encode(bytes)),
        _ => Err(Error::new(path, format!("{:?} is not a token in base64", excerpt(token)))),
    };
    let spellings = tokens.iter().map(spelling).collect::<Result<Vec<_>>>()?;
    let merges = merges(spellings.iter().map(String::as_str));
    let vocabulary: Map<_, _> = spellings.iter().cloned().zip((first..).map(Value::from)).collect();
    let model = json!({"vocab": vocabulary, "merges": merges, "ignore_merges": true});
    let mut description = Description::of_model(path, model);
    description.set_words(pattern);
    Ok(description)
}

/// Every way to make a piece of two others. Pieces are given best first.
pub(super) fn merges<'a>(pieces: impl Iterator<Item = &'a str> + Clone) -> Vec<(&'a str, &'a str)> {
    let known: HashSet<_> = pieces.clone().collect();
    let halves = pieces
        .flat_map(|text| text.char_indices().skip(1).map(move |(middle, _)| text.split_at(middle)));
    halves.filter(|(left, right)| known.contains(left) && known.contains(right)).collect()
}
