//! How a model says that its tokens' states become one embedding.

use std::fmt;
use std::str::FromStr;

use crate::error::{Result, excerpt};
use crate::folder::modules::Modules;
use crate::metadata::Metadata;
use crate::source::Source;

/// In the order of their numbers in GGUF.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pooling {
    /// Each token keeps its own state.
    None,
    Mean,
    /// The first token's state.
    Cls,
    Last,
    /// The classifier's score for an encoder's first token, or a decoder's last.
    Rank,
}

impl Pooling {
    const ALL: [Self; 5] = [Self::None, Self::Mean, Self::Cls, Self::Last, Self::Rank];

    pub(crate) fn declared(source: &Source, architecture: &str) -> Result<Option<Self>> {
        match source {
            Source::Folder(folder) => match Modules::read(&folder.path)? {
                Modules { logit_score: Some(_), .. } => Ok(Some(Self::Rank)),
                Modules { pooling, .. } => pooling.as_ref().map(Self::from_config).transpose(),
            },
            Source::Gguf(gguf) => {
                let key = format!("{architecture}.pooling_type");
                let Some(number) = gguf.metadata.get::<usize>(&key)? else { return Ok(None) };
                let unknown =
                    || gguf.metadata.error(format!("{key} is {number}, which is unknown"));
                Self::ALL.get(number).copied().map(Some).ok_or_else(unknown)
            }
        }
    }

    /// Newer files name the mode, and older ones have a switch for each.
    fn from_config(config: &Metadata) -> Result<Self> {
        let switches = config.values().iter().filter(|(_, is_on)| **is_on == true);
        let mut modes: Vec<_> =
            switches.filter_map(|(key, _)| key.strip_prefix("pooling_mode_")).collect();
        modes.extend(config.get::<&str>("pooling_mode")?);
        match modes[..] {
            ["mean" | "mean_tokens"] => Ok(Self::Mean),
            ["cls" | "cls_token"] => Ok(Self::Cls),
            ["lasttoken"] => Ok(Self::Last),
            _ => Err(config.error(format!(
                "pooling by {} is not supported (supported: one of mean, cls and lasttoken)",
                excerpt(format!("{modes:?}"))
            ))),
        }
    }
}

impl fmt::Display for Pooling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["none", "mean", "cls", "last", "rank"][*self as usize])
    }
}

impl FromStr for Pooling {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        (Self::ALL.into_iter().find(|pooling| pooling.to_string() == name))
            .ok_or_else(|| format!("expected none, mean, cls, last or rank, but got {name:?}"))
    }
}
