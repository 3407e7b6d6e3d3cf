//! The variables that direct downloads.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::failure::{Failure, permanent};

#[derive(Clone)]
pub(crate) struct Settings {
    variables: HashMap<String, String>,
    /// Whether llama.cpp's own variables count too.
    pub is_llama_servers: bool,
}

impl Settings {
    pub fn new(variables: impl IntoIterator<Item = (String, String)>) -> Self {
        let text = |(name, value)| (name, penstock_text::lossy(value));
        Self { variables: variables.into_iter().map(text).collect(), is_llama_servers: false }
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.variables.insert(name.into(), penstock_text::lossy(value));
    }

    /// A Secret's value often ends in a line break, and an empty variable sets nothing.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    /// The first of `names` that is set, and its value.
    pub fn first<'a>(&self, names: &[&'a str]) -> Option<(&'a str, &str)> {
        names.iter().find_map(|&name| Some((name, self.get(name)?)))
    }

    /// No shell expands the `~` in a pod's variables, and the hub's own client does.
    pub fn path(&self, name: &str) -> Option<PathBuf> {
        let path = self.get(name)?;
        let at_home = path.strip_prefix("~/").zip(self.get("HOME"));
        Some(at_home.map_or_else(|| path.into(), |(rest, home)| Path::new(home).join(rest)))
    }

    /// Two variables that make sense only together.
    pub fn pair(&self, first: &str, second: &str) -> Result<Option<(&str, &str)>, Failure> {
        match (self.get(first), self.get(second)) {
            (Some(first), Some(second)) => Ok(Some((first, second))),
            (None, None) => Ok(None),
            _ => Err(permanent(format!("set both {first} and {second}, or neither"))),
        }
    }

    pub fn is_offline(&self) -> bool {
        let is_on = |value: &str| matches!(&*value.to_lowercase(), "1" | "on" | "true" | "yes");
        self.get("HF_HUB_OFFLINE").is_some_and(is_on)
    }

    pub fn home(&self) -> Result<PathBuf, Failure> {
        let caches =
            || self.path("XDG_CACHE_HOME").or(self.path("HOME").map(|it| it.join(".cache")));
        let home = self.path("HF_HOME").or_else(|| Some(caches()?.join("huggingface")));
        home.ok_or_else(|| permanent("there is no home folder for the cache; set HF_HOME"))
    }

    /// For what other Hugging Face clients have no place for.
    pub fn own_cache(&self) -> Result<PathBuf, Failure> {
        Ok(self.llama_cache().map_or_else(|| self.home(), Ok)?.join("penstock"))
    }

    pub fn hub_cache(&self) -> Result<PathBuf, Failure> {
        let named = ["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"].iter().find_map(|it| self.path(it));
        self.llama_cache().or(named).map_or_else(|| Ok(self.home()?.join("hub")), Ok)
    }

    /// The variable that names a mirror of the hub, and its value.
    pub fn hub_endpoint(&self) -> Option<(&'static str, &str)> {
        let own = self.first(&["MODEL_ENDPOINT"]).filter(|_| self.is_llama_servers);
        own.or_else(|| self.first(&["HF_ENDPOINT"]))
    }

    fn llama_cache(&self) -> Option<PathBuf> {
        self.path("LLAMA_CACHE").filter(|_| self.is_llama_servers)
    }
}
