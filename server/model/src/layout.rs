//! Which files make a model, and what they are called.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::error::{Result, excerpt};
use crate::metadata::Metadata;

pub const CONFIG: &str = "config.json";
pub const TOKENIZER: &str = "tokenizer.json";
pub const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
pub const WEIGHTS: &str = "model.safetensors";
pub const WEIGHTS_INDEX: &str = "model.safetensors.index.json";
pub(crate) const GENERATION_CONFIG: &str = "generation_config.json";
/// Where `ModelOpt` and GPTQ describe their weights, if `config.json` does not.
pub(crate) const MODELOPT_CONFIG: &str = "hf_quant_config.json";
pub(crate) const GPTQ_CONFIG: &str = "quantize_config.json";
pub(crate) const SENTENCEPIECE: &str = "tokenizer.model";
pub(crate) const VOCABULARY: &str = "vocab.json";
pub(crate) const MERGES: &str = "merges.txt";
pub(crate) const WORD_PIECES: &str = "vocab.txt";
pub(crate) const TIKTOKEN: &str = "tiktoken.model";
pub(crate) const TEKKEN: &str = "tekken.json";
pub(crate) const UNIGRAM: &str = "sentencepiece.bpe.model";
pub(crate) const SPECIAL_TOKENS: &str = "special_tokens_map.json";
pub(crate) const ADDED_TOKENS: &str = "added_tokens.json";
pub(crate) const TEMPLATE: &str = "chat_template.jinja";
pub(crate) const NAMED_TEMPLATES: &str = "additional_chat_templates";
pub(crate) const DEFAULT_TEMPLATE: &str = "additional_chat_templates/default.jinja";
pub(crate) const TOOL_USE_TEMPLATE: &str = "additional_chat_templates/tool_use.jinja";
pub(crate) const PROCESSOR_TEMPLATE: &str = "chat_template.json";
pub(crate) const PROCESSOR_CONFIG: &str = "processor_config.json";
pub const PREPROCESSOR_CONFIG: &str = "preprocessor_config.json";
/// With the next three, where sentence-transformers keeps a model's first and last steps.
pub(crate) const MODULES: &str = "modules.json";
pub(crate) const POOLING_CONFIG: &str = "1_Pooling/config.json";
pub(crate) const SENTENCE_CONFIG: &str = "config_sentence_transformers.json";
/// The modules that may follow the model or its pooling, where sentence-transformers saves them.
const LAST_MODULES: [&str; 5] = [
    "1_LogitScore/config.json",
    "2_Dense/config.json",
    "2_Dense/model.safetensors",
    "3_Dense/config.json",
    "3_Dense/model.safetensors",
];
/// The tensors that hold those `Dense` modules in a GGUF file, with no bias and no activation.
pub(crate) const GGUF_DENSE: [&str; 2] = ["dense_2.weight", "dense_3.weight"];
/// The first of these that exists counts.
pub(crate) const INPUT_CONFIGS: [&str; 7] = [
    "sentence_bert_config.json",
    "sentence_roberta_config.json",
    "sentence_distilbert_config.json",
    "sentence_camembert_config.json",
    "sentence_albert_config.json",
    "sentence_xlm-roberta_config.json",
    "sentence_xlnet_config.json",
];
pub(crate) const ADAPTER_CONFIG: &str = "adapter_config.json";
pub(crate) const ADAPTER_WEIGHTS: &str = "adapter_model.safetensors";

/// The forms of a vocabulary. The first whose files all exist counts.
pub const VOCABULARIES: [&[&str]; 7] = [
    &[TOKENIZER],
    &[SENTENCEPIECE],
    &[VOCABULARY, MERGES],
    &[WORD_PIECES],
    &[TIKTOKEN],
    &[TEKKEN],
    &[UNIGRAM],
];
/// They are read if they exist, unless [`lists_added_tokens`].
pub const TOKEN_LISTS: [&str; 2] = [SPECIAL_TOKENS, ADDED_TOKENS];
pub const ADAPTER_FILES: [&str; 2] = [ADAPTER_CONFIG, ADAPTER_WEIGHTS];

/// The files of a folder that are read if they exist.
pub fn optional_files() -> impl Iterator<Item = &'static str> {
    [GENERATION_CONFIG, TOKENIZER_CONFIG, TEMPLATE, TOOL_USE_TEMPLATE, MODULES, POOLING_CONFIG]
        .into_iter()
        .chain(LAST_MODULES)
        .chain(rarer_files())
}

/// The optional files that seldom change anything, and that a cache may lack.
fn rarer_files() -> impl Iterator<Item = &'static str> {
    [DEFAULT_TEMPLATE, PROCESSOR_TEMPLATE, PROCESSOR_CONFIG, PREPROCESSOR_CONFIG, SENTENCE_CONFIG]
        .into_iter()
        .chain([MODELOPT_CONFIG, GPTQ_CONFIG])
        .chain(INPUT_CONFIGS)
}

/// Whether a folder that was pinned or cached without this file is still whole.
pub fn is_extra(file: &str) -> bool {
    rarer_files().chain(TOKEN_LISTS).any(|name| name == file)
}

/// Whether this `tokenizer_config.json` has taken the place of the [`TOKEN_LISTS`].
pub fn lists_added_tokens(tokenizer_config: &Path) -> bool {
    Metadata::read(tokenizer_config)
        .is_ok_and(|it| it.values().contains_key("added_tokens_decoder"))
}

/// The files that an index refers to, all of them in the index's own folder.
pub fn shard_names(index: &Path) -> Result<BTreeSet<String>> {
    let index = Metadata::read(index)?;
    let files: BTreeMap<String, String> = index.require("weight_map")?;
    match files.values().find(|name| Path::new(name).file_name() != Some(name.as_ref())) {
        Some(name) => Err(index.error(format!("{:?} is not a plain file name", excerpt(name)))),
        None => Ok(files.into_values().collect()),
    }
}

/// The name of every part of a split GGUF file, in order, if `name` is that of one.
pub fn part_names(name: &str) -> Option<Vec<String>> {
    let (stem, count) = split_of(name)?;
    Some((1..=count).map(|part| part_name(stem, part, count)).collect())
}

pub fn part_name(stem: &str, part: usize, count: usize) -> String {
    format!("{stem}-{part:05}-of-{count:05}.gguf")
}

/// The stem and the count in a part's name.
pub fn split_of(name: &str) -> Option<(&str, usize)> {
    let (rest, count) = name.strip_suffix(".gguf")?.rsplit_once("-of-")?;
    let (stem, part) = rest.rsplit_once('-')?;
    let (part, count) = (part.parse().ok()?, count.parse().ok()?);
    let is_split = count < 100_000 && (1..=count).contains(&part);
    (is_split && name == part_name(stem, part, count)).then_some((stem, count))
}
