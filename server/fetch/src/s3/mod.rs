//! `s3://bucket/key.gguf`, or `s3://bucket/prefix` for a folder.

mod credentials;
mod service;

use std::time::Duration;

use rusty_s3::actions::ListObjectsV2;
use rusty_s3::{Bucket, S3Action, UrlStyle};
use url::Url;

use self::credentials::Identity;
use self::service::{endpoint, error_code, region};
use crate::choice::{Choice, Selector};
use crate::download::RemoteFile;
use crate::failure::{Failure, permanent};
use crate::names::{is_gguf, is_inner_path, is_name, parts};
use crate::remote::Remote;
use crate::settings::Settings;
use crate::web::{self, Ask, Response, Web};

const FORM: &str = "is not of the form s3://bucket/key.gguf or s3://bucket/folder";
/// A request need only start in this time.
const SIGNATURE_LIFE: Duration = Duration::from_mins(15);
const MAX_PAGES: usize = 20;

pub(super) struct S3Place {
    bucket: Bucket,
    /// Empty, or with a `/` at its end.
    prefix: String,
    file: Option<String>,
    identity: Identity,
}

impl S3Place {
    pub fn parse(place: &str, settings: &Settings) -> Result<Self, Failure> {
        let rest = place.trim_start_matches("s3://").trim_end_matches('/');
        let (name, key) = rest.split_once('/').unwrap_or((rest, ""));
        if !is_name(name) || !key.is_empty() && !is_inner_path(key) {
            return Err(permanent(FORM));
        }
        let (prefix, file) = match key.split_at(key.rfind('/').map_or(0, |slash| slash + 1)) {
            (prefix, file) if is_gguf(file) => (prefix.to_owned(), Some(file.to_owned())),
            (_, "") => (String::new(), None),
            _ => (format!("{key}/"), None),
        };
        let region = region(settings)?;
        let (endpoint, is_custom) = endpoint(settings, "s3", "AWS_ENDPOINT_URL_S3")?;
        // A wildcard certificate does not cover a name with a dot, and old names are no host names.
        let is_host = !is_custom && !name.contains(|c| matches!(c, '.' | '_' | 'A'..='Z'));
        let style = if is_host { UrlStyle::VirtualHost } else { UrlStyle::Path };
        let bucket = Bucket::new(endpoint, style, name.to_owned(), region.to_owned());
        let bucket = bucket.map_err(|_| permanent(FORM))?;
        Ok(Self { bucket, prefix, file, identity: Identity::default() })
    }

    pub fn stamp(&self, web: &Web) -> Result<String, Failure> {
        match &self.file {
            Some(file) => self.versions(web, &parts(file)),
            None => Ok(format!("{:?}", self.list(web)?)),
        }
    }

    /// Each object's name and tag.
    fn list(&self, web: &Web) -> Result<Vec<(String, Option<String>)>, Failure> {
        let credentials = self.identity.credentials(web)?;
        let mut action = self.bucket.list_objects_v2(credentials.as_ref());
        action.with_prefix(&*self.prefix);
        let mut names = Vec::new();
        for _ in 0..MAX_PAGES {
            let url = action.sign(SIGNATURE_LIFE);
            let answer = send(web, &url, Ask::Document("*/*"), credentials.is_some())?;
            let page = web::document(&url, answer)?;
            let page = ListObjectsV2::parse_response(&penstock_text::lossy(page));
            let page = page.map_err(|_| {
                permanent(format!("{} did not answer with a list of objects", web::server(&url)))
            })?;
            names.extend(page.contents.iter().filter_map(|it| {
                let name = it.key.strip_prefix(&self.prefix).filter(|name| is_inner_path(name))?;
                Some((name.to_owned(), it.etag.clone()))
            }));
            match page.next_continuation_token {
                Some(token) => action.with_continuation_token(token),
                None if names.is_empty() => return Err(permanent("no object has this prefix")),
                None => return Ok(names),
            }
        }
        Err(permanent("too many objects have this prefix; name the model's own folder"))
    }
}

impl Remote for S3Place {
    fn key(&self) -> String {
        let file = self.file.as_deref().unwrap_or_default();
        format!("s3 {}{}{file}", self.bucket.base_url(), self.prefix)
    }

    fn choose(&mut self, web: &Web) -> Result<Choice, Failure> {
        if let Some(file) = &self.file {
            return Ok(Choice::file(file));
        }
        let names: Vec<_> = self.list(web)?.into_iter().map(|(name, _)| name).collect();
        Choice::among(&names, Selector::Any("add one of these files to the URI"))
    }

    fn describe(&self, web: &Web, name: &str) -> Result<RemoteFile, Failure> {
        Ok(RemoteFile::probed(name, &self.read(web, name, Ask::Probe)?))
    }

    fn read(&self, web: &Web, name: &str, ask: Ask) -> Result<Response, Failure> {
        let (credentials, key) = (self.identity.credentials(web)?, self.prefix.clone() + name);
        let url = self.bucket.get_object(credentials.as_ref(), &key).sign(SIGNATURE_LIFE);
        send(web, &url, ask, credentials.is_some())
    }
}

fn send(web: &Web, url: &Url, ask: Ask, is_signed: bool) -> Result<Response, Failure> {
    let answer = web.get(url, ask, None)?;
    let home = web::header(&answer, "x-amz-bucket-region").filter(|home| is_name(home));
    if let (301 | 400, Some(home)) = (answer.status().as_u16(), home)
        && home != region(web.settings)?
    {
        return Err(permanent(format!("the bucket is in another region; set AWS_REGION={home}")));
    }
    web::accept(url, answer, |answer| {
        let status = answer.status().as_u16();
        let code = error_code(url, answer);
        let advice = match (status, code.as_str()) {
            (_, "NoSuchBucket") => "the bucket does not exist",
            (_, "InvalidObjectState") => "the object is archived; restore it first",
            (404, _) => "the object does not exist; check its key",
            _ if !is_signed => {
                "it needs credentials; set AWS_ACCESS_KEY_ID and its secret, or a role"
            }
            (_, "AccessDenied") => "these credentials may not read it, or it does not exist",
            (_, "AuthorizationQueryParametersError") => "check AWS_REGION",
            _ => "the credentials were refused; check them",
        };
        if code.is_empty() { advice.into() } else { format!("{code}: {advice}") }
    })
}
