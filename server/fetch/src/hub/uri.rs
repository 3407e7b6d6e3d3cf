//! `hf://owner/repo[@revision][/file.gguf]`, where `:quantization` may stand for the file.

use crate::choice::Selector;
use crate::job::Job;
use crate::names::{is_gguf, is_inner_path, is_name};

const FORM: &str = "hf://owner/repo[@revision][/file.gguf]";
pub(super) const MAIN: &str = "main";

pub(super) struct HubUri {
    /// `owner/repo`.
    pub repo: String,
    pub revision: String,
    pub file: Option<String>,
    pub quantization: Option<String>,
}

impl HubUri {
    pub fn parse(uri: &str) -> Result<Self, String> {
        let rest = uri.trim_start_matches("hf://");
        let mut parts = rest.trim_end_matches('/').splitn(3, '/');
        let (owner, repo) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        let (repo, quantization) =
            repo.split_once(':').map_or((repo, None), |(repo, name)| (repo, Some(name.to_owned())));
        let (repo, revision) = repo.split_once('@').unwrap_or((repo, MAIN));
        let revision = revision.replace("%2F", "/").replace("%2f", "/");
        let file = parts.next();
        if !is_name(owner) || !is_name(repo) || !is_inner_path(&revision) {
            return Err(format!("is not of the form {FORM}"));
        }
        if file.is_some_and(|file| !is_inner_path(file) || !is_gguf(file)) {
            return Err(format!(
                "only a .gguf file can be named, as in {FORM}; write a / in a revision as %2F"
            ));
        }
        Ok(Self {
            repo: format!("{owner}/{repo}"),
            revision,
            file: file.map(str::to_owned),
            quantization,
        })
    }

    /// The URI of a file or of the folder, at a commit.
    pub fn at(&self, commit: &str, file: Option<&str>) -> String {
        let file = file.map(|file| format!("/{file}")).unwrap_or_default();
        format!("hf://{}@{commit}{file}", self.repo)
    }

    pub fn selector(&self, job: &Job) -> Selector<'_> {
        match (&self.file, &self.quantization) {
            (Some(file), _) => Selector::File(file),
            (None, tag) if job.wants_projector => Selector::Projector(tag.as_deref()),
            (None, tag) if job.like_llama_server => Selector::Tagged(tag.as_deref()),
            (None, Some(name)) => Selector::Quantization(name),
            (None, None) => Selector::Any("add one of these files to the URI"),
        }
    }
}
