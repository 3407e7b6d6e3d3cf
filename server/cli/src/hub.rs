//! Finds and lists models as the flags direct.

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::Result;
use penstock_fetch::Fetcher;

#[derive(Default, Clone)]
#[expect(clippy::struct_excessive_bools, reason = "they mirror independent flags")]
pub struct HubOptions {
    pub token: Option<String>,
    pub offline: bool,
    pub like_llama_server: bool,
    /// Under its own name, the binary leaves another program's variables alone.
    pub reads_llama_variables: bool,
    pub model_url: Option<String>,
    pub docker_repo: Option<String>,
    pub pin_only: bool,
    pub summary_file: Option<String>,
    pub progress_address: Option<std::net::SocketAddr>,
    pub serve_args: Option<Vec<String>>,
    pub serve_memory: Option<usize>,
    pub tenants_with_keys: Option<Vec<String>>,
    /// For the first of the side files.
    pub pins: Option<Vec<String>>,
}

/// How a file is picked from a repository.
#[derive(Clone, Copy)]
pub enum FileKind {
    /// As the model is.
    Usual,
    /// As `-hf` picks, whichever flag named the model.
    Repository,
    Projector,
}

impl HubOptions {
    pub fn locate(&self, model: &str) -> Result<PathBuf, penstock_model::Error> {
        self.fetcher().locate(model)
    }

    pub fn of(&self, kind: FileKind) -> Fetcher {
        match kind {
            FileKind::Usual => self.fetcher(),
            FileKind::Repository => self.fetcher().like_llama_server(true),
            FileKind::Projector => self.fetcher().for_projector(),
        }
    }

    pub fn fetcher(&self) -> Fetcher {
        let fetcher = Fetcher::from_env()
            .like_llama_server(self.like_llama_server)
            .with_llama_variables(self.reads_llama_variables);
        let fetcher = if self.offline { fetcher.with("HF_HUB_OFFLINE", "1") } else { fetcher };
        match self.token.as_deref().filter(|token| !token.is_empty()) {
            Some(token) => fetcher.with("HF_TOKEN", token),
            None => fetcher,
        }
    }
}

/// It lists URIs for `-m`, or as llama-server does, the names that `-hf` takes.
pub fn cache_listing(hub: &HubOptions, as_names: bool) -> Result<String> {
    let mut models = hub.fetcher().cached_models()?;
    if as_names {
        models = models.iter().filter_map(|uri| hub_name(uri)).collect();
    }
    let mut text = format!("number of models in cache: {}\n", models.len());
    for (uri, number) in models.iter().zip(1..) {
        writeln!(text, "{number:4}. {}", uri.escape_debug())?;
    }
    Ok(text)
}

/// `hf://owner/repo/model-Q8_0.gguf` is `owner/repo:Q8_0`.
fn hub_name(uri: &str) -> Option<String> {
    let mut path = uri.strip_prefix("hf://")?.strip_suffix(".gguf")?.split('/');
    let (owner, repository, file) = (path.next()?, path.next()?, path.next_back()?);
    let file = file.split("-00001-of-").next()?;
    let quantization = file.rsplit(['-', '.']).next()?.to_uppercase();
    Some(format!("{owner}/{}:{quantization}", repository.split('@').next()?))
}
