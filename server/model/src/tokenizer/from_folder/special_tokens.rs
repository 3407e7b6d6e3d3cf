//! The tokens that a folder's files add to its vocabulary, and the names that they give some.

use std::collections::{BTreeMap, HashSet};

use serde::Deserialize;
use serde_json::Value;
use tokenizers::models::bpe::Vocab;

use super::class::Class;
use super::description::AddedToken;
use crate::error::Result;
use crate::folder::Folder;
use crate::layout::ADDED_TOKENS;
use crate::metadata::{is_present, read_json};
use crate::tokenizer::token::TokenId;

/// Lists of special tokens. The second may be a map that names them.
const LISTS: [&str; 2] = ["additional_special_tokens", "extra_special_tokens"];

pub(super) struct SpecialTokens {
    pub added: BTreeMap<TokenId, AddedToken>,
    /// Their texts, under names such as `pad_token`.
    pub named: BTreeMap<String, String>,
}

impl SpecialTokens {
    /// `described` are those of `tokenizer.json`.
    pub fn read(
        folder: &Folder,
        class: Class,
        described: &[AddedToken],
        vocabulary: &Vocab,
    ) -> Result<Self> {
        let config = folder.tokenizer_config.values();
        let extra = config.get(LISTS[1]).and_then(Value::as_object).into_iter().flatten();
        let named = config.iter().filter(|(key, _)| key.ends_with("_token")).chain(extra);
        let mut named: Vec<_> =
            named.filter_map(|(key, it)| Some((key.clone(), special(it)?))).collect();
        let lists = LISTS.iter().filter_map(|key| config.get(*key)?.as_array());
        let unnamed: Vec<_> = lists.flatten().filter_map(special).collect();

        let is_special = |text: &str| {
            named.iter().map(|(_, it)| it).chain(&unnamed).any(|it| it.content == text)
        };
        let mut added = listed(folder, described, is_special)?;
        let mut known: HashSet<_> = added.values().map(|it| it.content.clone()).collect();
        let usual = class.usual_tokens().iter().filter(|(name, text)| {
            !config.contains_key(*name) && (known.contains(*text) || vocabulary.contains_key(*text))
        });
        named.extend(usual.filter_map(|&(name, text)| Some((name.into(), special(&text.into())?))));

        // One that no list has keeps its place in the vocabulary, or else takes the next.
        let mut last = vocabulary.values().chain(added.keys()).copied().max().unwrap_or(0);
        for token in named.iter().map(|(_, token)| token).chain(&unnamed) {
            if known.insert(token.content.clone()) {
                let id = vocabulary.get(&token.content).copied().unwrap_or_else(|| {
                    last = last.saturating_add(1);
                    last
                });
                added.entry(id).or_insert_with(|| token.clone());
            }
        }
        Ok(Self { added, named: named.into_iter().map(|(name, it)| (name, it.content)).collect() })
    }
}

/// A token is given as its text, or with its settings.
fn special(given: &Value) -> Option<AddedToken> {
    let token = match given {
        Value::String(text) => AddedToken { content: text.clone(), ..AddedToken::default() },
        Value::Object(_) => AddedToken::deserialize(given).ok()?,
        _ => return None,
    };
    (!token.content.is_empty()).then_some(AddedToken { special: true, ..token })
}

/// The added tokens that have a stated id.
fn listed(
    folder: &Folder,
    described: &[AddedToken],
    is_special: impl Fn(&str) -> bool,
) -> Result<BTreeMap<TokenId, AddedToken>> {
    let mut added: BTreeMap<_, _> = described.iter().map(|it| (it.id, it.clone())).collect();
    let configured: Option<BTreeMap<String, AddedToken>> =
        folder.tokenizer_config.get("added_tokens_decoder")?;
    let path = folder.path.join(ADDED_TOKENS);
    if configured.is_none() && is_present(&path) {
        for (content, id) in read_json::<BTreeMap<String, TokenId>>(&path)? {
            let special = is_special(&content);
            let token = AddedToken { content, special, normalized: !special, ..Default::default() };
            added.entry(id).or_insert(token);
        }
    }
    for (id, token) in configured.into_iter().flatten() {
        // The configuration has the last word on a token's settings, but cannot respell it.
        if let Ok(id) = id.parse()
            && added.get(&id).is_none_or(|it| it.content == token.content)
        {
            added.insert(id, token);
        }
    }
    Ok(added)
}
