//! `https://host/path/file.gguf`, with its other parts if it is split.

use percent_encoding::percent_decode_str;
use url::Url;

use crate::choice::Choice;
use crate::download::RemoteFile;
use crate::failure::{Failure, permanent};
use crate::names::{is_inner_path, parts};
use crate::remote::Remote;
use crate::web::{self, Ask, Response, Web};

const TOKEN: &str = "PENSTOCK_HTTPS_TOKEN";

pub(crate) struct WebFile {
    url: Url,
    name: String,
}

impl WebFile {
    pub fn parse(place: &str) -> Result<Self, Failure> {
        let url = Url::parse(place).map_err(|cause| permanent(format!("is no URL: {cause}")))?;
        let name = percent_decode_str(url.path().rsplit('/').next().unwrap_or_default());
        let name = name.decode_utf8_lossy().into_owned();
        if name.is_empty() {
            return Err(permanent("names no file; a URL must lead to a GGUF file"));
        }
        let is_plain = is_inner_path(&name) && !name.contains('/') && name.len() < 200;
        Ok(Self { url, name: if is_plain { name } else { "model.gguf".into() } })
    }

    pub fn stamp(&self, web: &Web) -> Result<String, Failure> {
        self.versions(web, &parts(&self.name))
    }
}

impl Remote for WebFile {
    fn key(&self) -> String {
        self.url.to_string()
    }

    fn choose(&mut self, _: &Web) -> Result<Choice, Failure> {
        Ok(Choice::file(&self.name))
    }

    fn describe(&self, web: &Web, name: &str) -> Result<RemoteFile, Failure> {
        let answer = self.read(web, name, Ask::Probe)?;
        if web::header(&answer, "content-type").is_some_and(|it| it.starts_with("text/html")) {
            return Err(permanent("is a web page, not a model; use the link that downloads it"));
        }
        Ok(RemoteFile::probed(name, &answer))
    }

    fn read(&self, web: &Web, name: &str, ask: Ask) -> Result<Response, Failure> {
        let mut url = self.url.clone();
        if name != self.name
            && let Ok(mut path) = url.path_segments_mut()
        {
            path.pop().push(name);
        }
        let bearer = web.settings.get(TOKEN).map(|token| format!("Bearer {token}"));
        let has_credentials = bearer.is_some() || !url.username().is_empty();
        let answer = web.get(&url, ask, bearer.as_deref())?;
        web::accept(&url, answer, |answer| match answer.status().as_u16() {
            401 | 403 if has_credentials => "the credentials were refused".into(),
            401 | 403 => format!("access is denied; set {TOKEN}, or renew the URL's signature"),
            404 => format!("{name} does not exist; check the URL"),
            _ => format!("the request for {name} was refused"),
        })
    }
}
