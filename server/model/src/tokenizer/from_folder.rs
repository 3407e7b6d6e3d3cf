//! Reads a folder's `tokenizer.json`, and the tokens' roles from the files beside it.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use tokenizers::models::bpe::Vocab;

use super::bpe::{Bpe, BpeConfig, parse_merge};
use super::encoder::{Encoder, Parts, text_token};
use super::markers::{Absorbs, Markers};
use super::normalizer::Normalizer;
use super::pre_tokenizer::PreTokenizer;
use super::roles::{Roles, known_ids};
use super::token::{Token, TokenId, TokenKind, VocabularyKind};
use super::wordpiece::WordPiece;
use super::{end_tokens, sentencepiece};
use crate::error::{Error, Result, excerpt};
use crate::folder::Folder;
use crate::layout::TOKENIZER;
use crate::metadata::{Metadata, read_json};

/// Far above any real vocabulary. A damaged id must not decide how much is allocated.
const MAX_TOKENS: usize = 1 << 22;

#[derive(Deserialize)]
struct File {
    #[serde(default)]
    added_tokens: Vec<AddedToken>,
    model: serde_json::Map<String, Value>,
    #[serde(flatten)]
    steps: serde_json::Map<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
#[expect(clippy::struct_excessive_bools, reason = "the file's own fields")]
struct AddedToken {
    id: TokenId,
    content: String,
    special: bool,
    lstrip: bool,
    rstrip: bool,
    single_word: bool,
}

pub(super) fn load(folder: &Folder) -> Result<Parts> {
    let path = folder.path.join(TOKENIZER);
    let File { added_tokens, model, steps } = read_json(&path)?;
    let (model, steps) = (Metadata::new(&path, model), Metadata::new(&path, steps));
    let added_tokens = with_configured(added_tokens, &folder.tokenizer_config)?;
    let (kind, mut tokens, encoder);
    // Old files leave the type out.
    if model.get("type")? == Some("WordPiece")
        || model.values().contains_key("max_input_chars_per_word")
    {
        kind = VocabularyKind::WordPiece;
        tokens = self::tokens(&path, kind, &model.require("vocab")?, &added_tokens)?;
        let (normalizer, words) = text_steps(&steps)?;
        encoder = Encoder::WordPiece(WordPiece::from_folder(&model, normalizer, words)?.into());
    } else {
        let parts;
        (kind, parts) = bpe_config(&model, &steps)?;
        tokens = self::tokens(&path, kind, &parts.vocabulary, &added_tokens)?;
        encoder = Encoder::Bpe(Bpe::new(parts).map_err(|problem| model.error(problem))?.into());
    }
    let roles = roles(folder, &steps, &mut tokens)?;
    let markers = Markers::new(&tokens, |id| {
        let added = added_tokens.get(&id);
        added.map(|added| Absorbs { before: added.lstrip, after: added.rstrip }).unwrap_or_default()
    });
    if kind == VocabularyKind::SentencePiece {
        // Gemma's runs of spaces are added tokens, matched by their spelling and shown as spaces.
        for (&id, added) in &added_tokens {
            let token = &mut tokens[id as usize];
            if token.kind == TokenKind::UserDefined {
                token.bytes = sentencepiece::decode(&added.content);
            }
        }
    }
    Ok(Parts { kind, tokens, markers, encoder, roles })
}

/// Some models list a few of their added tokens only in `tokenizer_config.json`.
fn with_configured(
    added: Vec<AddedToken>,
    config: &Metadata,
) -> Result<BTreeMap<TokenId, AddedToken>> {
    let configured: BTreeMap<String, _> = config.get("added_tokens_decoder")?.unwrap_or_default();
    let configured =
        configured.into_iter().filter_map(|(id, added)| Some((id.parse().ok()?, added)));
    Ok(configured.chain(added.into_iter().map(|added| (added.id, added))).collect())
}

fn bpe_config(model: &Metadata, steps: &Metadata) -> Result<(VocabularyKind, BpeConfig)> {
    model.refuse_unless(
        "type",
        &"BPE".to_owned(),
        "a tokenizer model other than BPE and WordPiece",
    )?;
    model.refuse_unless("dropout", &0.0, "dropout")?;
    model.refuse_unless("continuing_subword_prefix", &String::new(), "a subword prefix")?;
    model.refuse_unless("end_of_word_suffix", &String::new(), "a word suffix")?;
    let vocabulary: Vocab = model.require("vocab")?;
    let kind = if !steps_of_type(steps, "pre_tokenizer", "ByteLevel").is_empty() {
        VocabularyKind::ByteLevelBpe
    } else if model.get("byte_fallback")? == Some(true) {
        let byte_tokens = sentencepiece::byte_tokens(|spelling| vocabulary.get(spelling).copied());
        byte_tokens.map_err(|problem| model.error(problem))?;
        VocabularyKind::SentencePiece
    } else {
        return Err(model.error("BPE is supported only on bytes, or with byte_fallback"));
    };
    let merge = |merge: &Value| match merge {
        Value::String(merge) => parse_merge(merge),
        pair => Deserialize::deserialize(pair).map_err(|cause| format!("a merge: {cause}")),
    };
    let Some(Value::Array(merges)) = model.values().get("merges") else {
        return Err(model.error("merges is missing, or is not a list"));
    };
    let merges = merges.iter().map(merge).collect::<Result<_, _>>();
    let (normalizer, pre_tokenizer) = text_steps(steps)?;
    let config = BpeConfig {
        normalizer,
        pre_tokenizer,
        vocabulary,
        merges: merges.map_err(|problem| model.error(problem))?,
        whole_words: model.get("ignore_merges")?.unwrap_or(false),
        byte_fallback: kind == VocabularyKind::SentencePiece,
    };
    Ok((kind, config))
}

fn text_steps(steps: &Metadata) -> Result<(Normalizer, PreTokenizer)> {
    let normalizer = Normalizer::new(step(steps, "normalizer")?.as_ref());
    Ok((normalizer, PreTokenizer::new(step(steps, "pre_tokenizer")?.as_ref())))
}

/// The step under `key`. The library's errors do not say which step it failed to read.
fn step<T: serde::de::DeserializeOwned>(steps: &Metadata, key: &str) -> Result<Option<T>> {
    // The library panics on a damaged table of this kind, which no BPE model has.
    let step = steps_of_type(steps, key, "Precompiled").is_empty().then(|| steps.get(key).ok());
    step.flatten().ok_or_else(|| {
        steps.error(format!("unknown or unsupported {key} {}", excerpt(&steps.values()[key])))
    })
}

/// The steps under `key` that have the type `wanted`, however deep in sequences.
fn steps_of_type<'a>(steps: &'a Metadata, key: &str, wanted: &str) -> Vec<&'a Value> {
    let (mut pending, mut found) = (Vec::from_iter(steps.values().get(key)), Vec::new());
    while let Some(value) = pending.pop() {
        match value {
            Value::Object(_) if value["type"] == wanted => found.push(value),
            Value::Object(fields) => pending.extend(fields.values()),
            Value::Array(items) => pending.extend(items),
            _ => {}
        }
    }
    found
}

fn tokens(
    path: &Path,
    kind: VocabularyKind,
    vocabulary: &Vocab,
    added_tokens: &BTreeMap<TokenId, AddedToken>,
) -> Result<Vec<Token>> {
    let ids = vocabulary.values().chain(added_tokens.keys()).copied();
    let size = ids.max().map_or(0, |last| last as usize + 1);
    if size > MAX_TOKENS {
        return Err(Error::new(path, format!("is damaged: it has a token id of {}", size - 1)));
    }
    let mut tokens = vec![Token::UNUSED; size];
    for (spelling, &id) in vocabulary {
        tokens[id as usize] = text_token(kind, spelling);
    }
    for (id, AddedToken { content, special, single_word, .. }) in added_tokens {
        if *single_word {
            let problem = format!("{:?} is single_word, which is not supported", excerpt(content));
            return Err(Error::new(path, problem));
        }
        // Models often forget to mark these, and conversion to GGUF makes them control tokens.
        let is_between = |(start, end)| content.starts_with(start) && content.ends_with(end);
        let is_control = *special || [("<|", "|>"), ("<｜", "｜>")].into_iter().any(is_between);
        let kind = if is_control { TokenKind::Control } else { TokenKind::UserDefined };
        tokens[*id as usize] = Token { bytes: content.clone().into_bytes(), kind };
    }
    Ok(tokens)
}

fn roles(folder: &Folder, steps: &Metadata, tokens: &mut [Token]) -> Result<Roles> {
    let Folder { config, generation_config, tokenizer_config, .. } = folder;
    let size = tokens.len();
    let listed = |file: &Metadata, key: &str| -> Result<Vec<TokenId>> {
        let one = file.values().get(key).and_then(Value::as_i64);
        Ok(known_ids(if let Some(id) = one { Some(vec![id]) } else { file.get(key)? }, size))
    };
    let named = |name: &Value| {
        let text = name.get("content").unwrap_or(name).as_str()?.as_bytes();
        tokens.iter().rposition(|token| token.bytes == text).map(|id| id as TokenId)
    };
    let role = |role: &str| -> Result<Option<TokenId>> {
        let name = tokenizer_config.values().get(&format!("{role}_token"));
        Ok(name.and_then(named).or(listed(config, &format!("{role}_token_id"))?.first().copied()))
    };

    // The post-processor says what surrounds a text, unless `tokenizer_config.json` overrules it.
    let templates = steps_of_type(steps, "post_processor", "TemplateProcessing");
    let template = templates.first().and_then(|template| template["single"].as_array());
    let special = |piece: &Value| named(&piece["SpecialToken"]["id"]);
    let (first, last) = match template.map(Vec::as_slice) {
        None | Some([_]) => (None, None),
        Some([first, last]) => (special(first), special(last)),
        Some([first, text, last]) if special(text).is_none() => (special(first), special(last)),
        Some(_) => return Err(steps.error("post_processor may add only one token at each end")),
    };
    let (bos, eos) = (first.or(role("bos")?), last.or(role("eos")?));
    let ends = [listed(config, "eos_token_id")?, listed(generation_config, "eos_token_id")?];
    Ok(Roles {
        bos,
        eos,
        adds_bos: tokenizer_config.get("add_bos_token")?.unwrap_or(first.is_some()),
        adds_eos: tokenizer_config.get("add_eos_token")?.unwrap_or(last.is_some()),
        suppressed: listed(generation_config, "suppress_tokens")?,
        ends: end_tokens::find(tokens, ends.into_iter().flatten().chain(eos).collect()),
        ..Roles::default()
    })
}
