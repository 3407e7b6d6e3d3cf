//! `oci://registry/repository[:tag][@sha256:digest]`.

use std::net::IpAddr;

use url::Url;

use crate::digest::is_sha256;
use crate::failure::{Failure, permanent};
use crate::names::is_name;
use crate::settings::Settings;
use crate::web;

const FORM: &str = "is not of the form oci://registry/repository[:tag][@sha256:digest]";
const MIRRORS: &str = "PENSTOCK_OCI_MIRRORS";
pub(super) const WEIGHTS_ONLY: &str = "?weights-only";
pub(super) const PROJECTOR: &str = "?projector";
pub(super) const DOCKER_HUB: &str = "docker.io";

pub(super) struct Reference {
    pub registry: String,
    pub repository: String,
    pub tag: String,
    /// [`WEIGHTS_ONLY`] to do without layers that would not be applied, [`PROJECTOR`] for that layer
    /// in place of the model, or empty.
    pub suffix: &'static str,
    /// The manifest's, which beats the tag.
    pub sha256: Option<String>,
}

impl Reference {
    pub fn parse(place: &str) -> Result<Self, Failure> {
        let suffix = [WEIGHTS_ONLY, PROJECTOR].into_iter().find(|it| place.ends_with(it));
        let suffix = suffix.unwrap_or_default();
        let rest = place[..place.len() - suffix.len()].trim_start_matches("oci://");
        let (registry, rest) = rest.split_once('/').ok_or_else(|| permanent(FORM))?;
        let (rest, sha256) =
            rest.split_once("@sha256:").map_or((rest, None), |(a, b)| (a, Some(b)));
        let (repository, tag) = rest.split_once(':').unwrap_or((rest, "latest"));
        let is_host = registry.chars().all(|c| c.is_ascii_alphanumeric() || "-.:[]".contains(c));
        let is_path = repository.split('/').chain([tag]).all(is_name);
        if registry.is_empty() || !is_host || !is_path || !sha256.is_none_or(is_sha256) {
            return Err(permanent(FORM));
        }
        let (registry, repository) = (registry.to_lowercase(), repository.into());
        let sha256 = sha256.map(Into::into);
        Ok(Self { registry, repository, tag: tag.into(), suffix, sha256 })
    }

    /// Where the registry, or its mirror, answers.
    pub fn endpoint(&self, settings: &Settings) -> Result<Url, Failure> {
        for entry in settings.get(MIRRORS).into_iter().flat_map(|list| list.split(',')) {
            let malformed = || permanent(format!("{MIRRORS} must be a list of registry=URL"));
            let (registry, mirror) = entry.split_once('=').ok_or_else(malformed)?;
            if registry.trim().eq_ignore_ascii_case(&self.registry) {
                return web::endpoint(&format!("each mirror in {MIRRORS}"), mirror.trim());
            }
        }
        let address =
            if self.registry == DOCKER_HUB { "registry-1.docker.io" } else { &self.registry };
        let with =
            |scheme| Url::parse(&format!("{scheme}://{address}")).map_err(|_| permanent(FORM));
        let url = with("https")?;
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        // As Docker has it.
        let is_here = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        if is_here { with("http") } else { Ok(url) }
    }
}
