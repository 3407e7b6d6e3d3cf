//! Named values from a GGUF header or a JSON file, read with errors that name the file and key.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Map, Value};

use crate::error::{Error, Result, excerpt};
use crate::mapping::MappedFile;

pub(crate) struct Metadata {
    path: PathBuf,
    values: Map<String, Value>,
}

impl Metadata {
    pub fn new(path: &Path, values: Map<String, Value>) -> Self {
        Self { path: path.to_owned(), values }
    }

    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self::new(path, read_json(path)?))
    }

    /// As [`Self::read`], but a file that does not exist has no values.
    pub fn read_optional(path: &Path) -> Result<Self> {
        if is_present(path) { Self::read(path) } else { Ok(Self::new(path, Map::new())) }
    }

    /// The value of `key`, where null counts as absent.
    pub fn get<'a, T: Deserialize<'a>>(&'a self, key: &str) -> Result<Option<T>> {
        let value = self.values.get(key).filter(|value| !value.is_null());
        let wrong = |cause| self.error(format!("{key} is not valid: {}", excerpt(cause)));
        value.map(T::deserialize).transpose().map_err(wrong)
    }

    pub fn require<'a, T: Deserialize<'a>>(&'a self, key: &str) -> Result<T> {
        self.get(key)?.ok_or_else(|| self.error(format!("{key} is missing")))
    }

    /// A count or a size, which is never zero.
    pub fn count(&self, key: &str, default: Option<usize>) -> Result<usize> {
        match self.get::<u32>(key)?.map(|count| count as usize).or(default) {
            Some(0) => Err(self.error(format!("{key} must be at least 1"))),
            Some(count) => Ok(count),
            None => self.require(key),
        }
    }

    pub fn positive(&self, key: &str, default: Option<f32>) -> Result<f32> {
        match self.get::<f32>(key)?.or(default) {
            Some(number) if number.is_finite() && number > 0.0 => Ok(number),
            Some(number) => Err(self.error(format!("{key} must be above 0, but is {number}"))),
            None => self.require(key),
        }
    }

    /// Refuses a `key` that turns on a `feature` which we would otherwise get silently wrong.
    pub fn refuse_unless<T>(&self, key: &str, neutral: &T, feature: &str) -> Result<()>
    where
        T: DeserializeOwned + PartialEq,
    {
        match self.get::<T>(key)? {
            Some(value) if value != *neutral => Err(self.refusal(key, feature)),
            _ => Ok(()),
        }
    }

    pub fn refusal(&self, key: &str, feature: &str) -> Error {
        let value = excerpt(self.values.get(key).unwrap_or(&Value::Null));
        self.error(format!("{key} is {value}, but {feature} is not supported"))
    }

    /// The object under `key`, which is empty if there is none.
    pub fn section(&self, key: &str) -> Result<Self> {
        Ok(self.with(self.get(key)?.unwrap_or_default()))
    }

    /// Other values, said to be from the same file.
    pub fn with(&self, values: Map<String, Value>) -> Self {
        Self::new(&self.path, values)
    }

    pub fn replace(&mut self, values: &Map<String, Value>) {
        self.values.extend(values.clone());
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn values(&self) -> &Map<String, Value> {
        &self.values
    }

    pub fn error(&self, problem: impl Display) -> Error {
        Error::new(&self.path, problem)
    }
}

/// A number of `config.json` that need not be finite, as transformers 5 writes one.
#[derive(Clone, Copy, Deserialize)]
#[serde(untagged)]
pub(crate) enum Float {
    Finite(f32),
    Named {
        #[serde(rename = "__float__")]
        name: NotFinite,
    },
}

#[derive(Clone, Copy, Deserialize)]
pub(crate) enum NotFinite {
    Infinity,
    #[serde(rename = "-Infinity")]
    NegativeInfinity,
    NaN,
}

impl From<Float> for f32 {
    fn from(float: Float) -> Self {
        match float {
            Float::Finite(number) => number,
            Float::Named { name: NotFinite::Infinity } => Self::INFINITY,
            Float::Named { name: NotFinite::NegativeInfinity } => Self::NEG_INFINITY,
            Float::Named { name: NotFinite::NaN } => Self::NAN,
        }
    }
}

/// Python writes such numbers as bare words, which JSON lacks. This makes each a [`Float`].
fn with_named_floats(text: &str) -> String {
    let (mut named, mut rest) = (String::new(), text);
    let (mut is_quoted, mut is_escaped) = (false, false);
    while let Some(next) = rest.chars().next() {
        let word = ["Infinity", "-Infinity", "NaN"].into_iter().find(|it| rest.starts_with(it));
        if let Some(word) = word.filter(|_| !is_quoted) {
            named.extend([r#"{"__float__":""#, word, r#""}"#]);
            rest = &rest[word.len()..];
            continue;
        }
        is_quoted ^= next == '"' && !is_escaped;
        is_escaped = next == '\\' && !is_escaped;
        named.push(next);
        rest = &rest[next.len_utf8()..];
    }
    named
}

/// A model's chat templates, as its files give them.
#[derive(Debug, Clone, Default)]
pub(crate) struct TemplateSources {
    pub default: Option<String>,
    pub tool_use: Option<String>,
}

/// A broken link is present, so that it is reported and not taken for a file left out on purpose.
pub(crate) fn is_present(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

pub(crate) fn read_text(path: &Path) -> Result<String> {
    let file = MappedFile::open(path)?;
    Ok(penstock_text::decode(&file.to_vec()?).map_err(|cause| file.error(cause))?.into_owned())
}

pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let file = MappedFile::open(path)?;
    let bytes = file.to_vec()?;
    let is_cut = |text: &str| serde_json::from_str::<IgnoredAny>(text).is_err_and(|it| it.is_eof());
    let parsed = match penstock_text::decode(&bytes) {
        Ok(text) => serde_json::from_str(&text).or_else(|cause| {
            let named = path.ends_with("config.json").then(|| with_named_floats(&text));
            let parsed = named.and_then(|named| serde_json::from_str(&named).ok());
            parsed.ok_or_else(|| format!("is not valid: {cause}"))
        }),
        Err(cause) => Err(cause.to_string()),
    };
    // A file may be cut inside a character.
    parsed.map_err(|problem| {
        if is_cut(&penstock_text::lossy(&bytes)) {
            file.cut_short("its JSON")
        } else {
            file.error(problem)
        }
    })
}
