//! The settings that transformers generates with.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use crate::error::Result;
use crate::layout::GENERATION_CONFIG;
use crate::metadata::{Metadata, is_present};

/// Those that older folders keep in `config.json`, among settings of other kinds.
const OLDER_KEYS: &str = "do_sample temperature top_k top_p min_p top_h typical_p epsilon_cutoff \
    eta_cutoff repetition_penalty presence_penalty frequency_penalty encoder_repetition_penalty \
    no_repeat_ngram_size encoder_no_repeat_ngram_size bad_words_ids sequence_bias suppress_tokens \
    begin_suppress_tokens forced_bos_token_id forced_eos_token_id eos_token_id stop_strings \
    max_new_tokens min_new_tokens min_length max_time num_beams num_return_sequences penalty_alpha \
    guidance_scale exponential_decay_length_penalty";

/// A folder's generation settings, as their file has them.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct GenerationConfig {
    pub path: PathBuf,
    pub values: Map<String, Value>,
}

impl From<&Metadata> for GenerationConfig {
    fn from(file: &Metadata) -> Self {
        Self { path: file.path().to_owned(), values: file.values().clone() }
    }
}

/// As in transformers, `config.json` counts only where the settings have no file of their own.
pub(super) fn read(folder: &Path, config: &Metadata) -> Result<Metadata> {
    let path = folder.join(GENERATION_CONFIG);
    if is_present(&path) {
        return Metadata::read(&path);
    }
    let text_config = config.section("text_config")?;
    let setting = |key: &str| {
        let mut values = [config, &text_config].into_iter().filter_map(|it| it.values().get(key));
        Some((key.to_owned(), values.find(|value| !value.is_null())?.clone()))
    };
    Ok(config.with(OLDER_KEYS.split_whitespace().filter_map(setting).collect()))
}
