//! Which of a source's files make the model.

use std::path::PathBuf;

use penstock_model::layout::{
    ADAPTER_FILES, CONFIG, TOKEN_LISTS, TOKENIZER, TOKENIZER_CONFIG, VOCABULARIES, WEIGHTS,
    WEIGHTS_INDEX, lists_added_tokens, optional_files, shard_names,
};

use crate::failure::{Failure, permanent};
use crate::names::{is_gguf, is_later_part, is_projector, is_quantized_as, parts};
use crate::projector;

/// As llama-server has it.
const USUAL_QUANTIZATION: &str = "Q4_K_M";

#[derive(Clone, Copy)]
pub(crate) enum Selector<'a> {
    File(&'a str),
    Quantization(&'a str),
    /// The first GGUF file with this tag in its name, as llama-server picks it.
    Tagged(Option<&'a str>),
    /// A folder's model, or else the only or the usual GGUF file. The text says how to pick another.
    Any(&'static str),
    /// A projector, with this tag in its name.
    Projector(Option<&'a str>),
}

pub(crate) struct Choice {
    /// The file to open, or none for the folder itself.
    pub entry: Option<String>,
    files: Vec<String>,
}

fn has_tag(file: &str, tag: &str) -> bool {
    let (file, tag) = (file.to_lowercase(), tag.to_lowercase());
    ['.', '-'].iter().any(|end| file.contains(&format!("{tag}{end}")))
}

fn first_tagged<'a>(ggufs: &[&'a str], tag: Option<&str>) -> Option<&'a str> {
    const SIDE_FILES: [&str; 6] = ["mmproj", "imatrix", "mtp-", "eagle3-", "dflash-", "dspark-"];
    let is_model = |file: &&str| {
        let name = file.rsplit('/').next().unwrap_or(file);
        !SIDE_FILES.iter().any(|mark| name.contains(mark))
    };
    let mut models = ggufs.iter().copied().filter(is_model);
    let with = |tag: &str| models.clone().find(|file| has_tag(file, tag));
    match tag {
        Some(tag) => with(tag),
        None => with(USUAL_QUANTIZATION).or_else(|| with("Q8_0")).or_else(|| models.next()),
    }
}

impl Choice {
    /// A GGUF file, with its other parts.
    pub fn file(name: &str) -> Self {
        let files = parts(name);
        Self { entry: files.first().cloned(), files }
    }

    pub fn among(files: &[String], selector: Selector) -> Result<Self, Failure> {
        let has = |name: &&str| files.iter().any(|file| file == name);
        let names = files.iter().map(String::as_str);
        let ggufs: Vec<_> = names.filter(|file| is_gguf(file) && !is_later_part(file)).collect();
        let only = |wanted: &dyn Fn(&str) -> bool| {
            let mut found = ggufs.iter().filter(|file| wanted(file));
            found.next().filter(|_| found.next().is_none()).map(|file| Self::file(file))
        };
        let listed = ggufs.join(", ");
        let weights = [WEIGHTS, WEIGHTS_INDEX].into_iter().find(has);
        let vocabulary = VOCABULARIES.into_iter().find(|files| files.iter().all(has));
        let choice = match (selector, weights.zip(vocabulary)) {
            (Selector::File(file), _) if has(&file) => Ok(Self::file(file)),
            (Selector::File(file), _) if ggufs.is_empty() => {
                Err(format!("has no {file}, nor any GGUF file"))
            }
            (Selector::File(file), _) => Err(format!("has no {file}, only {listed}")),
            (Selector::Quantization(name), _) => only(&|file| is_quantized_as(file, name))
                .ok_or_else(|| format!("no one GGUF file is {name}; name one of [{listed}]")),
            (Selector::Projector(tag), _) => {
                // With no dash before it, F16 would stand for BF16 too.
                let is_tagged = |file: &&str| {
                    tag.is_none_or(|tag| {
                        ["-", "."].iter().any(|it| has_tag(file, &format!("{it}{tag}")))
                    })
                };
                let tagged = ggufs.iter().copied().filter(is_tagged);
                let found = projector::best(tagged, "").map(Self::file);
                found.ok_or_else(|| format!("has no such projector; name one of [{listed}]"))
            }
            (Selector::Tagged(None), _) if ggufs.is_empty() => {
                return Self::among(files, Selector::Any(""));
            }
            (Selector::Tagged(tag), _) => {
                first_tagged(&ggufs, tag).map(Self::file).ok_or_else(|| {
                    format!("no GGUF file is {}; name one of [{listed}]", tag.unwrap_or("a model"))
                })
            }
            (Selector::Any(_), Some((weights, vocabulary))) if has(&CONFIG) => {
                let optional = optional_files().chain(TOKEN_LISTS).filter(has);
                let small = [CONFIG].iter().chain(vocabulary).copied().chain(optional);
                Ok(Self { entry: None, files: small.chain([weights]).map(Into::into).collect() })
            }
            (Selector::Any(_), _) if ADAPTER_FILES.iter().all(has) => {
                Ok(Self { entry: None, files: ADAPTER_FILES.map(Into::into).into() })
            }
            (Selector::Any(_), _) if ggufs.is_empty() => {
                Err(format!("has neither a GGUF file, nor {CONFIG}, {TOKENIZER} and {WEIGHTS}"))
            }
            (Selector::Any(advice), _) => only(&|file| !is_projector(file))
                .or_else(|| only(&|file| is_quantized_as(file, USUAL_QUANTIZATION)))
                .ok_or_else(|| format!("{advice}: {listed}")),
        };
        let choice = choice.map_err(permanent)?;
        match choice.files.iter().find(|file| !has(&file.as_str())) {
            Some(part) => Err(permanent(format!("lacks the part {part}"))),
            None => Ok(choice),
        }
    }

    /// Every file of the model. Those that say which others belong to it are got through `obtain`.
    pub fn files(
        &self,
        obtain: impl Fn(&str) -> Result<PathBuf, Failure>,
    ) -> Result<Vec<String>, Failure> {
        let mut files = self.files.clone();
        if TOKEN_LISTS.iter().any(|name| self.has(name))
            && self.has(TOKENIZER_CONFIG)
            && lists_added_tokens(&obtain(TOKENIZER_CONFIG)?)
        {
            files.retain(|file| !TOKEN_LISTS.contains(&file.as_str()));
        }
        if self.entry.is_none() && self.has(WEIGHTS_INDEX) {
            files.extend(shard_names(&obtain(WEIGHTS_INDEX)?).map_err(permanent)?);
        }
        Ok(files)
    }

    /// Whether it takes this file, be it not a shard.
    pub fn has(&self, name: &str) -> bool {
        self.files.iter().any(|file| file == name)
    }

    /// The path to open, where `folder` holds the files.
    pub fn within(&self, mut folder: PathBuf) -> PathBuf {
        folder.extend(&self.entry);
        folder
    }
}
