//! The steps that sentence-transformers' `modules.json` lists.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::error::{Error, Result, excerpt};
use crate::layout::{CONFIG, MODULES, POOLING_CONFIG};
use crate::metadata::{Metadata, is_present, read_json};

/// Each `Dense` module is read into memory. Released models have up to two.
const MOST_DENSE: usize = 8;

#[derive(Default)]
pub(crate) struct Modules {
    pub pooling: Option<Metadata>,
    /// The folder of each, in order.
    pub dense: Vec<PathBuf>,
    /// Names the tokens whose logits make a score.
    pub logit_score: Option<Metadata>,
}

#[derive(Deserialize)]
struct Module {
    #[serde(rename = "type")]
    class: String,
    #[serde(default)]
    path: String,
}

impl Modules {
    pub fn read(folder: &Path) -> Result<Self> {
        let file = folder.join(MODULES);
        let listed: Vec<Module> = if is_present(&file) { read_json(&file)? } else { Vec::new() };
        let (mut modules, mut is_normalized) = (Self::default(), false);
        for Module { class, path } in listed {
            let refuse =
                |problem| Error::new(&file, format!("the module {:?} {problem}", excerpt(&class)));
            let is_plain = Path::new(&path).file_name() == Some(path.as_ref());
            let own = is_plain.then(|| folder.join(&path));
            let own = own.ok_or_else(|| refuse("needs a plain folder name as its path"));
            match class.rsplit('.').next() {
                Some("Transformer") => {}
                // Whether an embedding is normalized is the request's choice.
                Some("Normalize") => is_normalized = true,
                Some("Pooling") => {
                    modules.pooling = Some(Metadata::read(&folder.join(POOLING_CONFIG))?);
                }
                Some("Dense") if modules.pooling.is_none() || is_normalized => {
                    return Err(refuse("is supported only between Pooling and Normalize"));
                }
                Some("Dense") if modules.dense.len() < MOST_DENSE => modules.dense.push(own?),
                Some("LogitScore") => {
                    modules.logit_score = Some(Metadata::read(&own?.join(CONFIG))?);
                }
                _ => return Err(refuse("is not supported")),
            }
        }
        Ok(modules)
    }
}
