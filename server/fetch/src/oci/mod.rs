//! A model that is an artifact in an OCI registry.

mod login;
mod manifest;
mod reference;

use std::cell::RefCell;

use url::Url;

use self::login::Login;
use self::manifest::{MEDIA_TYPES, Manifest};
use self::reference::{DOCKER_HUB, PROJECTOR, Reference};
use crate::choice::{Choice, Selector};
use crate::digest;
use crate::download::RemoteFile;
use crate::failure::{Failure, permanent};
use crate::job::Job;
use crate::projector;
use crate::remote::{OwnPin, Remote};
use crate::store::Store;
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

/// The URI of the projector in an artifact that is named by its digest, and holds a GGUF model.
pub(super) fn projector(job: &Job) -> Result<Option<String>, Failure> {
    let (mut artifact, store) = (Artifact::parse(job)?, Store::new(job.settings)?);
    let is_model = std::mem::replace(&mut artifact.reference.suffix, PROJECTOR) != PROJECTOR;
    let Some(OwnPin { uri, key }) = artifact.own_pin().filter(|_| is_model) else {
        return Ok(None);
    };
    if let Some(has_one) = store.note(&key).and_then(|note| note.parse::<bool>().ok()) {
        return Ok(has_one.then_some(uri));
    }
    let (_, names) = artifact.list(&Web::new(job.settings)?)?;
    let has_one = own_projector(&names).is_some();
    store.keep_note(&key, &has_one.to_string());
    Ok(has_one.then_some(uri))
}

fn model(names: &[String]) -> Result<Choice, Failure> {
    Choice::among(names, Selector::Any("an artifact must hold one model, but this holds"))
}

fn own_projector(names: &[String]) -> Option<&str> {
    projector::of(&model(names).ok()?.entry?, names)
}

impl Artifact {
    pub fn parse(job: &Job) -> Result<Self, Failure> {
        let mut reference = Reference::parse(job.source.place)?;
        if job.wants_projector {
            reference.suffix = PROJECTOR;
        }
        let endpoint = reference.endpoint(job.settings)?;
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

    /// Learns the files, and gives their names.
    fn list(&mut self, web: &Web) -> Result<(Manifest, Vec<String>), Failure> {
        let (mut manifest, sha256) = self.named_manifest(web)?;
        if let Some(inner) = manifest.indexed()? {
            manifest = self.manifest(web, Some(inner))?.0;
        }
        (self.reference.sha256, self.files) = (Some(sha256), manifest.files()?);
        Ok((manifest, self.files.iter().map(|file| file.name.clone()).collect()))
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
        format!("oci {registry} {repository}:{tag}{}", self.reference.suffix)
    }

    fn choose(&mut self, web: &Web) -> Result<Choice, Failure> {
        let (manifest, names) = self.list(web)?;
        if self.reference.suffix == PROJECTOR {
            return match (own_projector(&names), &names[..]) {
                (Some(file), _) => Ok(Choice::file(file)),
                // An artifact of its own needs no telling name.
                (None, [only]) => Ok(Choice::file(only)),
                (None, _) => Choice::among(&names, Selector::Projector(None)),
            };
        }
        let choice = model(&names)?;
        if self.reference.suffix.is_empty() {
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
        let (place, end) = (format!("oci://{registry}/{repository}"), self.reference.suffix);
        let digest = format!("@sha256:{}{end}", sha256.as_ref()?);
        Some(OwnPin { key: format!("{place}{digest}"), uri: format!("{place}:{tag}{digest}") })
    }
}
