//! What sentence-transformers adds to a folder, besides its pooling.

use std::path::Path;

use serde_json::{Map, Value};

use crate::error::Result;
use crate::layout::INPUT_CONFIGS;
use crate::metadata::{Metadata, is_present};

/// Lays the arguments that it hands to transformers over their files, and says whether it puts
/// texts in lower case.
pub(super) fn apply(
    folder: &Path,
    config: &mut Metadata,
    tokenizer_config: &mut Metadata,
) -> Result<bool> {
    let input = input_config(folder)?;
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

pub(super) fn template_variables(folder: &Path) -> Result<Map<String, Value>> {
    let section = input_config(folder)?.section("processing_kwargs")?.section("chat_template")?;
    Ok(section.values().clone())
}

fn input_config(folder: &Path) -> Result<Metadata> {
    let path = INPUT_CONFIGS.iter().map(|name| folder.join(name)).find(|path| is_present(path));
    path.map_or_else(|| Ok(Metadata::new(folder, Map::new())), |path| Metadata::read(&path))
}

pub(super) fn check(config: &Metadata) -> Result<()> {
    let Some(count) = config.get::<usize>("truncate_dim")? else { return Ok(()) };
    Err(config.error(format!(
        "truncate_dim is {count}, which is not supported; ask for that many dimensions, and give \
         --override-kv config_sentence_transformers.truncate_dim=null"
    )))
}
