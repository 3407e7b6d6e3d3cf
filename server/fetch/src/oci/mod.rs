//! A model that is an artifact in an OCI registry.

mod login;
mod manifest;
mod reference;

use std::cell::RefCell;

use url::Url;

use self::login::Login;
use self::manifest::{MEDIA_TYPES, Manifest};
use self::reference::{DOCKER_HUB, Reference, WEIGHTS_ONLY};
use crate::choice::{Choice, Selector};
use crate::digest;
use crate::download::RemoteFile;
use crate::failure::{Failure, permanent};
use crate::remote::{OwnPin, Remote};
use crate::settings::Settings;
use crate::web::{self, Ask, Response, Web};

pub(super) struct Artifact {
    reference: Reference,
    endpoint: Url,
    authorization: RefCell<Option<String>>,
    files: Vec<RemoteFile>,
}

/// The URI for llama-server's `[repo/]model[:tag]`.
pub fn docker_hub_uri(model: &str) -> String {
    format!("oci://{DOCKER_HUB}/{}{model}", if model.contains('/') { "" } else { "ai/" })
}

impl Artifact {
    pub fn parse(place: &str, settings: &Settings) -> Result<Self, Failure> {
        let reference = Reference::parse(place)?;
        let endpoint = reference.endpoint(settings)?;
        Ok(Self { reference, endpoint, authorization: RefCell::default(), files: Vec::new() })
    }

    /// The manifest that the reference names, and its digest. Some registries know tags alone.
    fn named_manifest(&self, web: &Web) -> Result<(Manifest, String), Failure> {
        let Some(wanted) = &self.reference.sha256 else { return self.manifest(web, None) };
        self.manifest(web, Some(wanted)).or_else(|refusal| match self.manifest(web, None) {
            Ok(tagged) if tagged.1 == *wanted => Ok(tagged),
            _ => Err(refusal),
        })
    }

    /// The manifest with this digest, or else the tag's, and its digest.
    fn manifest(&self, web: &Web, sha256: Option<&str>) -> Result<(Manifest, String), Failure> {
        let name = sha256.map_or_else(|| self.reference.tag.clone(), |hex| format!("sha256:{hex}"));
        let answer = self.get(web, ["manifests", &name], Ask::Document(MEDIA_TYPES))?;
        let (body, server) = (web::document(&self.endpoint, answer)?, web::server(&self.endpoint));
        let found = digest::of_bytes(&body);
        if sha256.is_some_and(|wanted| wanted != found) {
            return Err(permanent(format!("{server} sent a manifest with the wrong digest")));
        }
        let manifest = serde_json::from_slice(&body)
            .map_err(|_| permanent(format!("{server} did not answer with a manifest")))?;
        Ok((manifest, found))
    }

    fn suffix(&self) -> &'static str {
        if self.reference.is_weights_only { WEIGHTS_ONLY } else { "" }
    }

    fn get(&self, web: &Web, item: [&str; 2], ask: Ask) -> Result<Response, Failure> {
        let repository = &self.reference.repository;
        let url =
            web::below(&self.endpoint, ["v2"].into_iter().chain(repository.split('/')).chain(item));
        let mut authorization = self.authorization.borrow_mut();
        let mut answer = web.get(&url, ask, authorization.as_deref())?;
        // The first request gets this, and so does one whose token has expired.
        if let (401, Some(challenges)) =
            (answer.status().as_u16(), web::header(&answer, "www-authenticate"))
        {
            *authorization = login::answer(web, &self.endpoint, repository, challenges)?;
            answer = web.get(&url, ask, authorization.as_deref())?;
        }
        web::accept(&url, answer, |answer| match answer.status().as_u16() {
            401 | 403 => {
                let login = Login::find(web.settings, &self.endpoint, repository);
                login::advice(matches!(login, Ok(Some(_))))
            }
            404 => format!("{repository} has no {}; check the name", item[1]),
            _ => format!("the request for {} was refused", item[1]),
        })
    }
}

impl Remote for Artifact {
    fn key(&self) -> String {
        let Reference { registry, repository, tag, .. } = &self.reference;
        format!("oci {registry} {repository}:{tag}{}", self.suffix())
    }

    fn choose(&mut self, web: &Web) -> Result<Choice, Failure> {
        let (mut manifest, sha256) = self.named_manifest(web)?;
        if let Some(inner) = manifest.indexed()? {
            manifest = self.manifest(web, Some(inner))?.0;
        }
        (self.reference.sha256, self.files) = (Some(sha256), manifest.files()?);
        let names: Vec<_> = self.files.iter().map(|file| file.name.clone()).collect();
        let choice = Choice::among(
            &names,
            Selector::Any("an artifact must hold one model, but this holds"),
        )?;
        if !self.reference.is_weights_only {
            let used: Vec<_> = self.files.iter().filter(|file| choice.has(&file.name)).collect();
            manifest.refuse_unapplied(&used)?;
        }
        Ok(choice)
    }

    fn describe(&self, _: &Web, name: &str) -> Result<RemoteFile, Failure> {
        let found = self.files.iter().find(|file| file.name == name);
        found.cloned().ok_or_else(|| permanent(format!("has no layer named {name}")))
    }

    fn read(&self, web: &Web, name: &str, ask: Ask) -> Result<Response, Failure> {
        let sha256 = self.describe(web, name)?.stated().map(|it| it.sha256).unwrap_or_default();
        self.get(web, ["blobs", &format!("sha256:{sha256}")], ask)
    }

    fn own_pin(&self) -> Option<OwnPin> {
        let Reference { registry, repository, tag, sha256, .. } = &self.reference;
        let (place, end) = (format!("oci://{registry}/{repository}"), self.suffix());
        let digest = format!("@sha256:{}{end}", sha256.as_ref()?);
        Some(OwnPin { key: format!("{place}{digest}"), uri: format!("{place}:{tag}{digest}") })
    }
}
