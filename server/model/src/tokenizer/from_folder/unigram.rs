//! A folder's Unigram tokenizer, and what transformers makes of XLM-RoBERTa's.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::Deserialize;
use serde_json::{Value, json};
use tokenizers::models::bpe::Vocab;

use super::description::{Description, steps_of_type};
use super::model_proto::ModelProto;
use crate::error::{Result, excerpt};
use crate::mapping::MappedFile;
use crate::metadata::Metadata;
use crate::tokenizer::charsmap::Charsmap;
use crate::tokenizer::normalizer::Normalizer;
use crate::tokenizer::pre_tokenizer::PreTokenizer;
use crate::tokenizer::token::Token;
use crate::tokenizer::unigram::Unigram;

pub(super) fn vocabulary(model: &Metadata) -> Result<Vocab> {
    let pieces: Vec<(String, f64)> = model.require("vocab")?;
    Ok(pieces.into_iter().map(|(spelling, _)| spelling).zip(0..).collect())
}

pub(super) fn encoder(description: &Description, tokens: &[Token]) -> Result<Unigram> {
    let Description { model, steps, .. } = description;
    model.refuse_unless("byte_fallback", &false, "Unigram that falls back to bytes")?;
    let normalizer = normalizer(steps, steps.values().get("normalizer").unwrap_or(&Value::Null))?;
    let words = PreTokenizer::new(steps.get("pre_tokenizer")?.as_ref());
    let pieces: Vec<(&str, f64)> = model.require("vocab")?;
    Unigram::new(&pieces, tokens, model.require("unk_id")?, (normalizer, words))
        .map_err(|problem| model.error(problem))
}

/// The library never sees a `Precompiled` step, since it panics on a damaged one.
fn normalizer(steps: &Metadata, step: &Value) -> Result<Normalizer> {
    if let Some(all) = step["normalizers"].as_array() {
        let then = |all: Normalizer, step| Ok(all.then(normalizer(steps, step)?));
        return all.iter().try_fold(Normalizer::default(), then);
    }
    if step["type"] == "Precompiled" || step.get("precompiled_charsmap").is_some() {
        let text = step["precompiled_charsmap"].as_str().unwrap_or_default();
        let bytes = BASE64_STANDARD.decode(text).map_err(|_| "is not base64".to_owned());
        let map = bytes.and_then(|bytes| Charsmap::parse(&bytes));
        return map.map(Into::into).map_err(|it| steps.error(format!("precompiled_charsmap {it}")));
    }
    let unknown = |_| steps.error(format!("unknown or unsupported normalizer {}", excerpt(step)));
    Ok(Normalizer::new(Option::deserialize(step).map_err(unknown)?.as_ref()))
}

/// The steps that `XLMRobertaTokenizer` builds. Of the normalizer it keeps only the table.
pub(super) fn as_xlm_roberta(config: &Metadata, description: &mut Description) -> Result<()> {
    let table = steps_of_type(&description.steps, "normalizer", "Precompiled").pop().cloned();
    description.set_step("normalizer", table.unwrap_or_default());
    let scheme = if config.get("add_prefix_space")? == Some(false) { "never" } else { "always" };
    let words = json!([
        {"type": "WhitespaceSplit"},
        {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": true},
    ]);
    description.set_step("pre_tokenizer", json!({"type": "Sequence", "pretokenizers": words}));
    Ok(())
}

/// XLM-RoBERTa's `sentencepiece.bpe.model`, which is Unigram despite its name. Four special tokens
/// take the place of its first three, and the mask comes last.
pub(super) fn read_xlm_roberta(path: &Path) -> Result<Description> {
    let file = MappedFile::open(path)?;
    let bytes = file.to_vec()?;
    let Some(proto) = ModelProto::parse(&bytes).filter(|proto| !proto.is_bpe) else {
        return Err(file.error("is cut short, or is not a Unigram model of SentencePiece"));
    };
    let own = proto.pieces.iter().zip(&proto.scores).map(|(piece, &it)| (piece.0, f64::from(it)));
    let first = ["<s>", "<pad>", "</s>", "<unk>"].map(|spelling| (spelling, 0.0));
    let pieces: Vec<_> = first.into_iter().chain(own.skip(3)).chain([("<mask>", 0.0)]).collect();
    let model = json!({"type": "Unigram", "unk_id": 3, "vocab": pieces});
    let mut description = Description::of_model(path, model);
    let table = BASE64_STANDARD.encode(proto.charsmap);
    description
        .set_step("normalizer", json!({"type": "Precompiled", "precompiled_charsmap": table}));
    Ok(description)
}
