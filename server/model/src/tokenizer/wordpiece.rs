//! `WordPiece`, BERT's tokenizer, through the `tokenizers` crate.
//!
//! `tokenizer.json` marks the pieces that continue a word with `##`, and GGUF marks those that
//! start one with `▁`. In both, a piece that starts a word stands for a space and its text.

use tokenizers::Model;
use tokenizers::models::bpe::Vocab;
use tokenizers::models::wordpiece::WordPiece as Pieces;
use tokenizers::normalizers::BertNormalizer;
use tokenizers::pre_tokenizers::bert::BertPreTokenizer;

use super::normalizer::Normalizer;
use super::pre_tokenizer::PreTokenizer;
use super::roles::Roles;
use super::token::TokenId;
use crate::error::{Result, excerpt};
use crate::metadata::Metadata;

const CONTINUES: &str = "##";
const STARTS: char = '▁';
/// A longer word is unknown.
const LONGEST_WORD: usize = 100;

pub(super) struct WordPiece {
    pub normalizer: Normalizer,
    pub pre_tokenizer: PreTokenizer,
    pieces: Pieces,
}

impl WordPiece {
    /// `model` is that part of `tokenizer.json`.
    pub fn from_folder(
        model: &Metadata,
        normalizer: Normalizer,
        pre_tokenizer: PreTokenizer,
    ) -> Result<Self> {
        model.refuse_unless("continuing_subword_prefix", &CONTINUES.to_owned(), "that prefix")?;
        let longest = model.count("max_input_chars_per_word", Some(LONGEST_WORD))?;
        let pieces = pieces(model, model.require("vocab")?, model.require("unk_token")?, longest)?;
        Ok(Self { normalizer, pre_tokenizer, pieces })
    }

    pub fn encode(&self, text: &str, ids: &mut Vec<TokenId>) {
        self.pre_tokenizer.for_each_word(text, true, &mut |word| {
            let tokens = self.pieces.tokenize(word);
            let tokens = tokens.expect("only a missing unknown token fails, and we have one");
            ids.extend(tokens.iter().map(|token| token.id));
        });
    }
}

/// The encoder, and the tokens that go around each text.
pub(super) fn from_gguf(metadata: &Metadata, spellings: &[&str]) -> Result<(WordPiece, Roles)> {
    let vocabulary: Vocab = spellings.iter().map(|spelling| respell(spelling)).zip(0..).collect();
    let role = |role: &str, usual: &str| -> Result<TokenId> {
        let key = format!("tokenizer.ggml.{role}_token_id");
        let id = metadata.get(&key)?.or(vocabulary.get(usual).copied());
        let missing = || metadata.error(format!("{key} must name a token"));
        id.filter(|&id| (id as usize) < spellings.len()).ok_or_else(missing)
    };
    // GGUF's key for the separator is misspelt.
    let (bos, eos) =
        (Some(role("cls", "[CLS]").or(role("bos", ""))?), Some(role("seperator", "[SEP]")?));
    let unknown = respell(spellings[role("unknown", "[UNK]")? as usize]);
    let lowercase = metadata.get("tokenizer.ggml.normalizer.lowercase")?.unwrap_or(true);
    let strip_accents = metadata.get("tokenizer.ggml.normalizer.strip_accents")?;
    let encoder = WordPiece {
        normalizer: Normalizer::new(Some(
            &BertNormalizer::new(true, true, strip_accents, lowercase).into(),
        )),
        pre_tokenizer: PreTokenizer::new(Some(&BertPreTokenizer.into())),
        pieces: pieces(metadata, vocabulary, &unknown, LONGEST_WORD)?,
    };
    let roles = Roles { bos, eos, adds_bos: true, adds_eos: true, ..Roles::default() };
    Ok((encoder, roles))
}

fn pieces(file: &Metadata, vocabulary: Vocab, unknown: &str, longest: usize) -> Result<Pieces> {
    if !vocabulary.contains_key(unknown) {
        return Err(file.error("the token for unknown words is not in the vocabulary"));
    }
    let builder = Pieces::builder().vocab(vocabulary).unk_token(unknown.into());
    builder.max_input_chars_per_word(longest).build().map_err(|cause| file.error(excerpt(cause)))
}

/// A GGUF file's spelling, as `tokenizer.json` has it. Names in brackets have no mark in either.
pub(super) fn respell(spelling: &str) -> String {
    match spelling.strip_prefix(STARTS) {
        Some(start) if !start.is_empty() => start.into(),
        _ if spelling.len() > 2 && spelling.starts_with('[') && spelling.ends_with(']') => {
            spelling.into()
        }
        _ => format!("{CONTINUES}{spelling}"),
    }
}

pub(super) fn decode(spelling: &str) -> Vec<u8> {
    let rest = spelling.strip_prefix(CONTINUES).filter(|rest| !rest.is_empty());
    rest.map_or_else(|| format!(" {spelling}"), str::to_owned).into_bytes()
}
