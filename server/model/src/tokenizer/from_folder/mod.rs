//! Reads a folder's tokenizer as transformers does: `tokenizer.json` or an older form of it, under
//! the settings of the files beside it.

mod class;
mod description;
mod model_proto;
mod older_files;
mod ranks;
mod roles;
mod special_tokens;
mod unigram;

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use tokenizers::models::bpe::Vocab;

use self::class::Class;
use self::description::{AddedToken, Description, steps_of_type};
use self::special_tokens::SpecialTokens;
use super::bpe::{Bpe, BpeConfig};
use super::encoder::{Encoder, Parts, text_token};
use super::markers::{Absorbs, Markers};
use super::merges::parse_merge;
use super::normalizer::Normalizer;
use super::pre_tokenizer::PreTokenizer;
use super::sentencepiece;
use super::spellings::Spellings;
use super::token::{Token, TokenId, TokenKind, VocabularyKind};
use super::wordpiece::WordPiece;
use crate::error::{Error, Result, excerpt};
use crate::folder::Folder;
use crate::layout::TOKENIZER;
use crate::metadata::Metadata;

/// Far above any real vocabulary. A damaged id must not decide how much is allocated.
const MAX_TOKENS: usize = 1 << 22;

pub(super) fn load(folder: &Folder) -> Result<Parts> {
    let class = Class::of(folder)?;
    let older = older_files::read(folder, class)?;
    let mut description =
        older.map_or_else(|| Description::read(&folder.path.join(TOKENIZER)), Ok)?;
    let vocabulary: Vocab = if description.is_unigram() {
        unigram::vocabulary(&description.model)?
    } else {
        description.model.require("vocab")?
    };
    let SpecialTokens { added, named } =
        SpecialTokens::read(folder, class, &description.added_tokens, &vocabulary)?;
    class.apply(folder, &named, &mut description)?;

    let Description { model, steps, .. } = &description;
    let (kind, mut tokens, encoder);
    if description.is_word_piece() {
        kind = VocabularyKind::WordPiece;
        tokens = self::tokens(model.path(), kind, &vocabulary, &added)?;
        let (normalizer, words) = text_steps(steps)?;
        encoder = Encoder::WordPiece(WordPiece::from_folder(model, normalizer, words)?.into());
    } else if description.is_unigram() {
        kind = VocabularyKind::Unigram;
        tokens = self::tokens(model.path(), kind, &vocabulary, &added)?;
        encoder = Encoder::Unigram(unigram::encoder(&description, &tokens)?.into());
    } else {
        let parts;
        (kind, parts) = bpe_config(model, steps, &vocabulary)?;
        tokens = self::tokens(model.path(), kind, &vocabulary, &added)?;
        encoder = Encoder::Bpe(Bpe::new(parts).map_err(|problem| model.error(problem))?.into());
    }
    let roles = roles::read(folder, steps, named, &mut tokens)?;
    let [markers, normalized_markers] = markers(&tokens, &added, &encoder);
    if kind == VocabularyKind::SentencePiece {
        // Gemma's runs of spaces are added tokens, matched by their spelling and shown as spaces.
        for (&id, added) in &added {
            let token = &mut tokens[id as usize];
            if token.kind == TokenKind::UserDefined {
                token.bytes = sentencepiece::decode(&added.content);
            }
        }
    }
    Ok(Parts { kind, tokens, markers, normalized_markers, encoder, roles })
}

/// Those that are matched in a text as it comes, then those matched once it is normalized.
fn markers(
    tokens: &[Token],
    added: &BTreeMap<TokenId, AddedToken>,
    encoder: &Encoder,
) -> [Markers; 2] {
    let absorbs = |id| {
        let added = added.get(&id);
        added.map(|added| Absorbs { before: added.lstrip, after: added.rstrip }).unwrap_or_default()
    };
    let normalized = added.iter().filter_map(|(&id, added)| {
        let kind = tokens[id as usize].kind;
        let bytes = || encoder.normalize(&added.content).as_bytes().to_vec();
        (added.normalized && kind == TokenKind::UserDefined)
            .then(|| (id, Token { bytes: bytes(), kind }))
    });
    let normalized: BTreeMap<_, _> = normalized.collect();
    [
        Markers::new((0..).zip(tokens).filter(|(id, _)| !normalized.contains_key(id)), absorbs),
        Markers::new(normalized.iter().map(|(&id, token)| (id, token)), absorbs),
    ]
}

fn bpe_config<'a>(
    model: &'a Metadata,
    steps: &Metadata,
    vocabulary: &Vocab,
) -> Result<(VocabularyKind, BpeConfig<'a>)> {
    model.refuse_unless(
        "type",
        &"BPE".to_owned(),
        "a tokenizer model other than BPE, Unigram and WordPiece",
    )?;
    model.refuse_unless("dropout", &0.0, "dropout")?;
    model.refuse_unless("continuing_subword_prefix", &String::new(), "a subword prefix")?;
    model.refuse_unless("end_of_word_suffix", &String::new(), "a word suffix")?;
    let kind = if !steps_of_type(steps, "pre_tokenizer", "ByteLevel").is_empty() {
        VocabularyKind::ByteLevelBpe
    } else if model.get("byte_fallback")? == Some(true) {
        VocabularyKind::SentencePiece
    } else {
        return Err(model.error("BPE is supported only on bytes, or with byte_fallback"));
    };
    let merge = |merge: &'a Value| match merge {
        Value::String(merge) => parse_merge(merge),
        pair => Deserialize::deserialize(pair).map_err(|cause| format!("a merge: {cause}")),
    };
    let Some(Value::Array(merges)) = model.values().get("merges") else {
        return Err(model.error("merges is missing, or is not a list"));
    };
    let merges = merges.iter().map(merge).collect::<Result<_, _>>();
    let (normalizer, pre_tokenizer) = text_steps(steps)?;
    let vocabulary = Spellings::new(vocabulary.iter().map(|(text, &id)| (text.as_str(), id)));
    let config = BpeConfig {
        normalizer,
        pre_tokenizer,
        vocabulary: vocabulary.map_err(|problem| model.error(problem))?,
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
