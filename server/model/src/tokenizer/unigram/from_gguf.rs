//! The tokenizer that a GGUF file calls `t5`.

use tokenizers::normalizers::Prepend;
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};
use tokenizers::pre_tokenizers::sequence::Sequence;
use tokenizers::pre_tokenizers::whitespace::WhitespaceSplit;

use super::Unigram;
use crate::error::Result;
use crate::metadata::Metadata;
use crate::tokenizer::charsmap::Charsmap;
use crate::tokenizer::normalizer::Normalizer;
use crate::tokenizer::pre_tokenizer::PreTokenizer;
use crate::tokenizer::roles::Roles;
use crate::tokenizer::token::Token;

const CHARSMAP: &str = "tokenizer.ggml.precompiled_charsmap";

/// The encoder, and the roles that hold where the file is silent. They are XLM-RoBERTa's.
pub(in crate::tokenizer) fn from_gguf(
    metadata: &Metadata,
    spellings: &[&str],
    tokens: &[Token],
) -> Result<(Unigram, Roles)> {
    let scores: Vec<f64> = metadata.require("tokenizer.ggml.scores")?;
    if scores.len() != spellings.len() {
        return Err(metadata.error("tokenizer.ggml.scores must have an item for each token"));
    }
    let pieces: Vec<_> = spellings.iter().copied().zip(scores).collect();
    let id_of = |text| spellings.iter().position(|it| *it == text).map(|id| id as u32);
    let unknown = metadata.get("tokenizer.ggml.unknown_token_id")?.or(id_of("<unk>"));
    let encoder = Unigram::new(&pieces, tokens, unknown.unwrap_or(u32::MAX), steps(metadata)?);
    let (bos, eos) = (id_of("<s>"), id_of("</s>"));
    let adds_eos = eos.is_some() && metadata.get("tokenizer.ggml.add_eos_token")? != Some(false);
    let roles = Roles { bos, eos, adds_bos: bos.is_some(), adds_eos, ..Roles::default() };
    Ok((encoder.map_err(|problem| metadata.error(problem))?, roles))
}

fn steps(metadata: &Metadata) -> Result<(Normalizer, PreTokenizer)> {
    // Some writers store signed bytes.
    let bytes: Vec<i16> = metadata.get(CHARSMAP)?.unwrap_or_default();
    let map = Charsmap::parse(&bytes.into_iter().map(|byte| byte as u8).collect::<Vec<_>>());
    let normalizer = map.map_err(|problem| metadata.error(format!("{CHARSMAP} {problem}")))?.into();
    if metadata.get("tokenizer.ggml.remove_extra_whitespaces")? == Some(true) {
        let marks = Metaspace::new('▁', PrependScheme::Always, true);
        let words = Sequence::new(vec![WhitespaceSplit.into(), marks.into()]);
        return Ok((normalizer, PreTokenizer::new(Some(&words.into()))));
    }
    let adds_space = metadata.get("tokenizer.ggml.add_space_prefix")? == Some(true);
    let space = adds_space.then(|| Prepend::new(" ".into()).into());
    let marks = Metaspace::new('▁', PrependScheme::Never, true);
    Ok((normalizer.then(Normalizer::new(space.as_ref())), PreTokenizer::new(Some(&marks.into()))))
}
