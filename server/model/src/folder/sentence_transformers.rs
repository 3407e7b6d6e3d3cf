//! What sentence-transformers adds to a folder, besides its pooling.

use std::path::Path;

use crate::error::{Result, excerpt};
use crate::layout::INPUT_CONFIGS;
use crate::metadata::{Metadata, is_present};

/// Lays the arguments that it hands to transformers over their files, and says whether it puts
/// texts in lower case.
pub(super) fn apply(
    folder: &Path,
    config: &mut Metadata,
    tokenizer_config: &mut Metadata,
) -> Result<bool> {
    let mut paths = INPUT_CONFIGS.iter().map(|name| folder.join(name));
    let Some(path) = paths.find(|path| is_present(path)) else { return Ok(false) };
    let input = Metadata::read(&path)?;
    for (file, keys) in [
        (config, ["config_args", "config_kwargs"]),
        (tokenizer_config, ["tokenizer_args", "processor_kwargs"]),
    ] {
        for key in keys {
            file.replace(input.section(key)?.values());
        }
    }
    Ok(input.get("do_lower_case")?.unwrap_or(false))
}

pub(super) fn check(config: &Metadata) -> Result<()> {
    let refuse = |key: &str, instead: &str| {
        let value = excerpt(&config.values()[key]);
        Err(config.error(format!(
            "{key} is {value}, which is not supported; {instead}, and give --override-kv \
             config_sentence_transformers.{key}=null"
        )))
    };
    if let Some(name) = config.get::<&str>("default_prompt_name")?
        && config.section("prompts")?.get::<&str>(name)?.is_some_and(|text| !text.is_empty())
    {
        return refuse("default_prompt_name", "start each input with that prompt");
    }
    match config.get::<usize>("truncate_dim")? {
        Some(_) => refuse("truncate_dim", "ask for that many dimensions"),
        None => Ok(()),
    }
}
