//! The texts that sentence-transformers puts before an input, by name.

use std::collections::BTreeMap;

use crate::error::{Result, excerpt};
use crate::folder::modules::Modules;
use crate::source::Source;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Prompts {
    texts: BTreeMap<String, String>,
    default: Option<String>,
    /// Whether the model's pooling would leave a prompt's tokens out.
    are_unpooled: bool,
}

impl Prompts {
    pub(super) fn read(source: &Source) -> Result<Self> {
        let Source::Folder(folder) = source else { return Ok(Self::default()) };
        let config = &folder.sentence_config;
        let texts: BTreeMap<String, Option<String>> = config.get("prompts")?.unwrap_or_default();
        let pooling = Modules::read(&folder.path)?.pooling;
        let includes = pooling.map(|config| config.get("include_prompt")).transpose()?.flatten();
        Ok(Self {
            texts: texts.into_iter().map(|(name, text)| (name, text.unwrap_or_default())).collect(),
            default: config.get("default_prompt_name")?,
            are_unpooled: includes == Some(false),
        })
    }

    /// The prompt with this name, or else the default one, which may be empty.
    pub fn get(&self, name: Option<&str>) -> Result<&str, String> {
        let default = self.default.as_deref().filter(|name| self.texts.contains_key(*name));
        let Some(name) = name.or(default) else { return Ok("") };
        match self.texts.get(name) {
            Some(text) if self.are_unpooled && !text.is_empty() => Err(format!(
                "the prompt {:?} would need pooling with include_prompt false, which is not supported",
                excerpt(name)
            )),
            Some(text) => Ok(text),
            None if self.texts.is_empty() => {
                Err("this model's files have no prompts; start the input with the text".into())
            }
            None => {
                let known: Vec<_> = self.texts.keys().map(String::as_str).collect();
                Err(format!("must be one of {}", known.join(", ")))
            }
        }
    }
}
