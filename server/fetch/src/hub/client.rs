//! The three requests that we make of a hub.

use std::io::ErrorKind;

use serde::Deserialize;
use url::Url;

use super::uri::HubUri;
use crate::digest::{Checksum, is_sha1, is_sha256};
use crate::download::RemoteFile;
use crate::failure::{Failure, permanent, unreadable};
use crate::names::{is_inner_path, is_name};
use crate::settings::Settings;
use crate::web::{self, Ask, Response, Web, header};

/// A revision's commit, and the names of its files.
pub(super) struct Listing {
    pub commit: String,
    pub files: Vec<String>,
}

pub(super) struct Client<'a> {
    web: Web<'a>,
    endpoint: Url,
    uri: &'a HubUri,
    authorization: Option<String>,
}

impl<'a> Client<'a> {
    pub fn new(settings: &'a Settings, uri: &'a HubUri) -> Result<Self, Failure> {
        let (variable, endpoint) =
            settings.hub_endpoint().unwrap_or(("HF_ENDPOINT", "https://huggingface.co"));
        let token = settings.get("HF_TOKEN").map(Into::into).or_else(|| stored_token(settings));
        Ok(Self {
            web: Web::new(settings)?,
            endpoint: web::endpoint(variable, endpoint)?,
            uri,
            authorization: token.map(|token| format!("Bearer {token}")),
        })
    }

    pub fn listing(&self) -> Result<Listing, Failure> {
        #[derive(Deserialize)]
        struct Repository {
            sha: String,
            siblings: Vec<Sibling>,
        }
        #[derive(Deserialize)]
        struct Sibling {
            rfilename: String,
        }
        let HubUri { repo, revision, .. } = self.uri;
        let path = ["api", "models"].into_iter().chain(repo.split('/'));
        let url = web::below(&self.endpoint, path.chain(["revision", revision]));
        let ask = Ask::Document("application/json");
        let body = web::document(&url, self.send(&url, ask, "the repository or its revision")?)?;
        let is_right =
            |it: &Repository| is_name(&it.sha) && (!is_sha1(revision) || it.sha == *revision);
        let found = serde_json::from_slice(&body).ok().filter(is_right);
        let Repository { sha, siblings } =
            found.ok_or_else(|| self.not_a_hub("the revision's list of files"))?;
        let files = siblings.into_iter().map(|sibling| sibling.rfilename);
        Ok(Listing { commit: sha, files: files.filter(|file| is_inner_path(file)).collect() })
    }

    /// Its version is the tag that names it in the cache. The hub states that before it redirects
    /// to another host, which knows the file by another.
    pub fn describe(&self, commit: &str, name: &str) -> Result<RemoteFile, Failure> {
        let answer = self.send(&self.file_url(commit, name), Ask::Head, name)?;
        let own = |name| header(&answer, name).filter(|_| answer.status().is_success());
        let tag = header(&answer, "x-linked-etag").or(own("etag"));
        let tag = tag.map(|tag| tag.trim_start_matches("W/").trim_matches('"'));
        let tag = tag.filter(|tag| is_name(tag));
        let tag = tag.ok_or_else(|| self.not_a_hub(&format!("the hash of {name}")))?;
        let checksum = is_sha256(tag).then(|| Checksum::Sha256(tag.into()));
        let checksum = checksum.or_else(|| is_sha1(tag).then(|| Checksum::GitBlob(tag.into())));
        let size = header(&answer, "x-linked-size").or(own("content-length"));
        let size = size.and_then(|size| size.parse().ok()).filter(|&size| size > 0);
        Ok(RemoteFile { name: name.into(), checksum, size, version: Some(tag.into()) })
    }

    pub fn contents(&self, commit: &str, name: &str, ask: Ask) -> Result<Response, Failure> {
        self.send(&self.file_url(commit, name), ask, name)
    }

    fn file_url(&self, commit: &str, name: &str) -> Url {
        let path = self.uri.repo.split('/').chain(["resolve", commit]).chain(name.split('/'));
        web::below(&self.endpoint, path)
    }

    fn send(&self, url: &Url, ask: Ask, what: &str) -> Result<Response, Failure> {
        let answer = self.web.get(url, ask, self.authorization.as_deref())?;
        web::accept(url, answer, |answer| {
            let is_gated = header(&answer, "x-error-code") == Some("GatedRepo");
            let terms = format!("accept the model's licence at {}", self.page());
            match (answer.status().as_u16(), self.authorization.is_some()) {
                (401, true) => "the token was refused; check HF_TOKEN".into(),
                (401 | 403, false) if is_gated => format!("it is gated; {terms}, and set HF_TOKEN"),
                (401 | 403, false) => "the repository does not exist, or is private; \
                     check its name, or set HF_TOKEN"
                    .into(),
                (403, true) if is_gated => {
                    format!("the token is valid, but its owner must {terms}")
                }
                (403, true) => "the token lacks permission to read this repository".into(),
                (404, _) => format!("{what} does not exist; check the name"),
                _ => format!("the request for {what} was refused"),
            }
        })
    }

    fn page(&self) -> String {
        format!("{}/{}", web::server(&self.endpoint), self.uri.repo)
    }

    fn not_a_hub(&self, wanted: &str) -> Failure {
        let server = web::server(&self.endpoint);
        permanent(format!("{server} did not answer with {wanted}; check HF_ENDPOINT"))
    }
}

/// What `hf auth login` stored. A public model needs none, so a file that cannot be read only warns.
fn stored_token(settings: &Settings) -> Option<String> {
    let path =
        settings.path("HF_TOKEN_PATH").or(settings.home().ok().map(|it| it.join("token")))?;
    let token = penstock_text::read(&path).inspect_err(|cause| {
        if cause.kind() != ErrorKind::NotFound {
            tracing::warn!("sending no token: {}", unreadable(&path, cause));
        }
    });
    token.ok().map(|token| token.trim().to_owned()).filter(|token| !token.is_empty())
}
