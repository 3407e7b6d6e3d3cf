//! Rebuilds a tokenizer from a GGUF file's `tokenizer.ggml.*` metadata.

use super::bpe::{Bpe, BpeConfig};
use super::encoder::{Encoder, Parts, text_token};
use super::markers::{Absorbs, Markers};
use super::merges::parse_merge;
use super::normalizer::Normalizer;
use super::pre_tokenizer::PreTokenizer;
use super::roles::{InfillTokens, Roles, known_ids};
use super::sentencepiece::SentencePiece;
use super::spellings::Spellings;
use super::token::{Token, TokenId, TokenKind, VocabularyKind};
use super::words::Words;
use super::{end_tokens, unigram, wordpiece};
use crate::error::{Result, excerpt};
use crate::metadata::Metadata;

const GEMMA4: &str = "gemma4";

/// Special tokens, by their names in transformers and in GGUF.
const NAMED: [(&str, &str); 5] = [
    ("unk_token", "unknown"),
    ("sep_token", "seperator"),
    ("pad_token", "padding"),
    ("cls_token", "cls"),
    ("mask_token", "mask"),
];

pub(super) fn load(metadata: &Metadata) -> Result<Parts> {
    let model: &str = metadata.require("tokenizer.ggml.model")?;
    let kind = match model {
        "gpt2" => VocabularyKind::ByteLevelBpe,
        "llama" | GEMMA4 => VocabularyKind::SentencePiece,
        "bert" => VocabularyKind::WordPiece,
        "t5" => VocabularyKind::Unigram,
        other => {
            let name = excerpt(other);
            let problem = format!(
                "unknown tokenizer model {name:?} (supported: bert, gemma4, gpt2, llama, t5)"
            );
            return Err(metadata.error(problem));
        }
    };
    let spellings: Vec<&str> = metadata.require("tokenizer.ggml.tokens")?;
    let mut tokens = tokens(metadata, kind, &spellings)?;
    let (encoder, defaults) = match kind {
        VocabularyKind::Unigram => {
            let (encoder, roles) = unigram::from_gguf(metadata, &spellings, &tokens)?;
            (Encoder::Unigram(encoder.into()), roles)
        }
        VocabularyKind::ByteLevelBpe => bpe(metadata, &spellings)?,
        VocabularyKind::SentencePiece if model == GEMMA4 => gemma4(metadata, &spellings)?,
        VocabularyKind::SentencePiece => sentencepiece(metadata, &spellings)?,
        VocabularyKind::WordPiece => {
            let (encoder, roles) = wordpiece::from_gguf(metadata, &spellings)?;
            (Encoder::WordPiece(encoder.into()), roles)
        }
    };
    let mut roles = roles(metadata, &mut tokens, &defaults)?;
    // Early files of Gemma 4 say otherwise, and the model is lost without it.
    roles.adds_bos |= model == GEMMA4;
    let absorbs = absorbs(metadata)?;
    let markers = Markers::new((0..).zip(&tokens), |id| absorbs(spellings[id as usize]));
    Ok(Parts { kind, tokens, markers, normalized_markers: Markers::default(), encoder, roles })
}

fn tokens(metadata: &Metadata, kind: VocabularyKind, spellings: &[&str]) -> Result<Vec<Token>> {
    let types = per_token(metadata, "tokenizer.ggml.token_type", spellings.len(), 1)?;
    let token = |(spelling, number): (&&str, i32)| {
        let verbatim = |kind| Token { bytes: spelling.as_bytes().to_vec(), kind };
        Ok(match number {
            1 if kind == VocabularyKind::WordPiece => {
                text_token(kind, &wordpiece::respell(spelling))
            }
            1 | 6 => text_token(kind, spelling),
            2 | 3 => verbatim(TokenKind::Control),
            4 => verbatim(TokenKind::UserDefined),
            0 | 5 => Token::UNUSED,
            _ => return Err(metadata.error(format!("unknown token type {number}"))),
        })
    };
    spellings.iter().zip(types).map(token).collect()
}

fn per_token<T>(metadata: &Metadata, key: &str, count: usize, default: T) -> Result<Vec<T>>
where
    T: Clone + serde::de::DeserializeOwned,
{
    let values = metadata.get(key)?.unwrap_or_else(|| vec![default; count]);
    if values.len() != count {
        return Err(metadata.error(format!("{key} has {} items for {count} tokens", values.len())));
    }
    Ok(values)
}

fn roles(metadata: &Metadata, tokens: &mut [Token], defaults: &Roles) -> Result<Roles> {
    let size = tokens.len();
    let id = |role: &str| {
        let key = format!("tokenizer.ggml.{role}_token_id");
        match metadata.get::<TokenId>(&key)? {
            // Some writers store -1 for none.
            Some(TokenId::MAX) => Ok(None),
            Some(id) if id as usize >= size => {
                Err(metadata.error(format!("{key} is {id}, but there are {size} tokens")))
            }
            id => Ok(id),
        }
    };
    let (bos, eos) = (id("bos")?.or(defaults.bos), id("eos")?.or(defaults.eos));
    // BERT's texts end in the separator, whatever a file calls its end token.
    let eos = if defaults.adds_eos { defaults.eos } else { eos };
    let mut ends = Vec::from_iter(eos);
    for role in ["eot", "eom", "fim_pad", "fim_rep", "fim_sep"] {
        ends.extend(id(role)?);
    }
    let infill = InfillTokens {
        prefix: id("fim_pre")?.or(id("prefix")?),
        suffix: id("fim_suf")?.or(id("suffix")?),
        middle: id("fim_mid")?.or(id("middle")?),
        repository: id("fim_rep")?,
        file_separator: id("fim_sep")?,
    };
    // These only name a text, so a stray id does no harm.
    let named = NAMED.into_iter().filter_map(|(name, role)| {
        let token = &tokens[id(role).ok()?? as usize];
        Some((name.into(), String::from_utf8_lossy(&token.bytes).into()))
    });
    Ok(Roles {
        named: named.collect(),
        infill,
        bos,
        eos,
        adds_bos: metadata.get("tokenizer.ggml.add_bos_token")?.unwrap_or(defaults.adds_bos),
        adds_eos: defaults.adds_eos || metadata.get("tokenizer.ggml.add_eos_token")? == Some(true),
        // A file cannot say so. Of the encoders, all but those with BERT's tokenizer do.
        doubles_separator: metadata.get("tokenizer.ggml.model")? != Some("bert"),
        ends: end_tokens::find(tokens, ends),
        suppressed: known_ids(metadata.get("tokenizer.ggml.suppress_tokens")?, size),
    })
}

fn sentencepiece(metadata: &Metadata, spellings: &[&str]) -> Result<(Encoder, Roles)> {
    let scores = per_token(metadata, "tokenizer.ggml.scores", spellings.len(), 0.0)?;
    let adds_space = metadata.get("tokenizer.ggml.add_space_prefix")?.unwrap_or(true);
    let encoder = SentencePiece::new(spellings, scores, adds_space);
    let encoder = encoder.map_err(|problem| metadata.error(problem))?;
    let defaults = Roles { bos: Some(1), eos: Some(2), adds_bos: true, ..Roles::default() };
    Ok((Encoder::SentencePiece(encoder), defaults))
}

/// Phi-3's special tokens take the white space after them along. A GGUF file cannot say so, and
/// llama.cpp goes by the model's name.
fn absorbs(metadata: &Metadata) -> Result<impl Fn(&str) -> Absorbs> {
    let name = metadata.get::<&str>("general.name")?.unwrap_or_default().to_lowercase();
    let is_phi3 = name.contains("phi-3") || name.contains("phi3");
    Ok(move |spelling: &str| Absorbs {
        before: false,
        after: is_phi3 && !matches!(spelling, "<unk>" | "<s>" | "<|endoftext|>"),
    })
}

fn bpe(metadata: &Metadata, spellings: &[&str]) -> Result<(Encoder, Roles)> {
    const KEY: &str = "tokenizer.ggml.pre";
    let name = metadata.get(KEY)?.ok_or_else(|| {
        metadata.error(format!(
            "{KEY} is missing; convert the model again, or give --override-kv {KEY}=str:NAME"
        ))
    })?;
    let words = Words::named(name).map_err(|problem| metadata.error(problem))?;
    let config = BpeConfig {
        whole_words: words.is_like_llama3,
        ..merging(metadata, spellings, words.pre_tokenizer())?
    };
    let bpe = Bpe::new(config).map_err(|problem| metadata.error(problem))?;
    Ok((Encoder::Bpe(bpe.into()), Roles { adds_bos: words.is_like_llama3, ..Roles::default() }))
}

/// The pieces of `SentencePiece`, with a list of merges in place of scores.
fn gemma4(metadata: &Metadata, spellings: &[&str]) -> Result<(Encoder, Roles)> {
    let config = merging(metadata, spellings, PreTokenizer::marking_spaces())?;
    let bpe = Bpe::new(BpeConfig { byte_fallback: true, ..config });
    Ok((Encoder::Bpe(bpe.map_err(|problem| metadata.error(problem))?.into()), Roles::default()))
}

fn merging<'a>(
    metadata: &'a Metadata,
    spellings: &[&str],
    pre_tokenizer: PreTokenizer,
) -> Result<BpeConfig<'a>> {
    let merges: Vec<&str> = metadata.require("tokenizer.ggml.merges")?;
    let merges = merges.into_iter().map(parse_merge).collect::<Result<_, _>>();
    let vocabulary = Spellings::new(spellings.iter().copied().zip(0..));
    Ok(BpeConfig {
        normalizer: Normalizer::default(),
        pre_tokenizer,
        vocabulary: vocabulary.map_err(|problem| metadata.error(problem))?,
        merges: merges.map_err(|problem| metadata.error(problem))?,
        whole_words: false,
        byte_fallback: false,
    })
}
