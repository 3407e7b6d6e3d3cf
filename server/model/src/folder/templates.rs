//! The places where transformers' tokenizers and processors keep chat templates.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use crate::error::{Result, excerpt};
use crate::layout::{
    DEFAULT_TEMPLATE, NAMED_TEMPLATES, PROCESSOR_CONFIG, PROCESSOR_TEMPLATE, TEMPLATE,
    TOOL_USE_TEMPLATE,
};
use crate::metadata::{Metadata, TemplateSources, is_present, read_text};

const DEFAULT: &str = "default";
const TOOL_USE: &str = "tool_use";

/// The error is the name of a template, in a folder where none is the default.
pub(crate) type Templates = Result<TemplateSources, String>;

type ByName = BTreeMap<String, String>;

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a template, or names and templates")]
enum Configured {
    One(String),
    Listed(Vec<Named>),
    ByName(ByName),
}

#[derive(Deserialize)]
struct Named {
    name: String,
    template: String,
}

pub(super) fn read(
    folder: &Path,
    config: &Metadata,
    tokenizer_config: &Metadata,
) -> Result<Templates> {
    let of_processor = |name| configured(&Metadata::read_optional(&folder.join(name))?);
    let mut places = [
        files(folder)?,
        configured(tokenizer_config)?,
        of_processor(PROCESSOR_CONFIG)?,
        of_processor(PROCESSOR_TEMPLATE)?,
    ];
    // A model that also sees images is used through its processor.
    if config.values().contains_key("vision_config") {
        places.rotate_left(2);
    }
    let mut all = ByName::new();
    for place in places {
        if !all.contains_key(DEFAULT) {
            all = place.into_iter().chain(all).collect();
        }
    }
    let sources = TemplateSources { default: all.remove(DEFAULT), tool_use: all.remove(TOOL_USE) };
    if sources.default.is_some() || sources.tool_use.is_some() {
        return Ok(Ok(sources));
    }
    let others = std::fs::read_dir(folder.join(NAMED_TEMPLATES)).into_iter().flatten().flatten();
    let others = others.map(|entry| entry.file_name().to_string_lossy().into_owned());
    Ok(all.into_keys().chain(others).min().map(excerpt).map_or(Ok(sources), Err))
}

fn files(folder: &Path) -> Result<ByName> {
    let paths = [(DEFAULT, TEMPLATE), (DEFAULT, DEFAULT_TEMPLATE), (TOOL_USE, TOOL_USE_TEMPLATE)];
    let paths = paths.into_iter().map(|(name, file)| (name, folder.join(file)));
    let present = paths.filter(|(_, path)| is_present(path));
    present.map(|(name, path)| Ok((name.into(), read_text(&path)?))).collect()
}

fn configured(file: &Metadata) -> Result<ByName> {
    Ok(match file.get("chat_template")? {
        None => ByName::new(),
        Some(Configured::One(source)) => [(DEFAULT.into(), source)].into(),
        Some(Configured::Listed(all)) => all.into_iter().map(|it| (it.name, it.template)).collect(),
        Some(Configured::ByName(all)) => all,
    })
}
