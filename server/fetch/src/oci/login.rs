//! Answers a registry's challenge, with a login if there is one.

use std::io::ErrorKind;

use serde_json::Value;
use url::Url;

use super::reference::DOCKER_HUB;
use crate::failure::{Failure, permanent, unreadable};
use crate::settings::Settings;
use crate::web::{self, Ask, Web};

const USERNAME: &str = "PENSTOCK_OCI_USERNAME";
const PASSWORD: &str = "PENSTOCK_OCI_PASSWORD";

pub(super) enum Login {
    /// An `Authorization` header.
    Basic(String),
    /// What some registries have `docker login` store in place of the password.
    RefreshToken(String),
}

/// The `Authorization` header that meets `challenges`, if any can.
pub(super) fn answer(
    web: &Web,
    registry: &Url,
    repository: &str,
    challenges: &str,
) -> Result<Option<String>, Failure> {
    let login = Login::find(web.settings, registry, repository)?;
    let basic = if let Some(Login::Basic(header)) = &login { Some(header.as_str()) } else { None };
    let challenges = http_auth::parse_challenges(challenges).unwrap_or_default();
    let Some(bearer) = challenges.iter().find(|it| it.scheme.eq_ignore_ascii_case("bearer")) else {
        return Ok(basic.map(Into::into));
    };
    let parameter = |wanted: &str| {
        let found = bearer.params.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted));
        found.map(|(_, value)| value.to_unescaped())
    };
    let mut url = web::endpoint("the registry's realm", &parameter("realm").unwrap_or_default())?;
    web::keep_encrypted(registry, &url)?;
    let (service, scope) = (parameter("service"), format!("repository:{repository}:pull"));
    let mut fields = Vec::from_iter(service.as_deref().map(|service| ("service", service)));
    fields.push(("scope", &scope));
    let answer = if let Some(Login::RefreshToken(token)) = &login {
        fields.extend([("grant_type", "refresh_token"), ("client_id", "penstock")]);
        fields.push(("refresh_token", token));
        web.post_form(&url, &fields)?
    } else {
        url.query_pairs_mut().extend_pairs(fields);
        web.get(&url, Ask::Document("application/json"), basic)?
    };
    let answer = web::accept(&url, answer, |_| advice(login.is_some()))?;
    let grant: Value = serde_json::from_slice(&web::document(&url, answer)?).unwrap_or_default();
    match filled(&grant, "token").or(filled(&grant, "access_token")) {
        Some(token) => Ok(Some(format!("Bearer {token}"))),
        None => Err(permanent(format!("{} did not answer with a token", web::server(&url)))),
    }
}

pub(super) fn advice(has_login: bool) -> String {
    if has_login {
        "the login was refused, or may not read this repository".into()
    } else {
        format!("the repository is private, or does not exist; set {USERNAME} and {PASSWORD}")
    }
}

impl Login {
    /// From the variables, or from what `docker login` stored.
    pub fn find(
        settings: &Settings,
        registry: &Url,
        repository: &str,
    ) -> Result<Option<Self>, Failure> {
        if let Some((user, password)) = settings.pair(USERNAME, PASSWORD)? {
            return Ok(Some(Self::with_password(user, password)));
        }
        let config = stored(settings)?;
        // A `.dockercfg` has its entries at the top.
        let entries = config.get("auths").unwrap_or(&config).as_object().into_iter().flatten();
        let logins = entries.rev().filter_map(|(key, entry)| {
            Some((closeness(key, registry, repository)?, Self::from_entry(entry)?))
        });
        Ok(logins.max_by_key(|(closeness, _)| *closeness).map(|(_, login)| login))
    }

    fn from_entry(entry: &Value) -> Option<Self> {
        match ["identitytoken", "auth", "username", "password"].map(|key| filled(entry, key)) {
            [Some(token), ..] => Some(Self::RefreshToken(token.into())),
            // `base64` breaks long lines.
            [_, Some(encoded), ..] => {
                Some(Self::Basic(format!("Basic {}", encoded.replace(char::is_whitespace, ""))))
            }
            [.., Some(user), Some(password)] => Some(Self::with_password(user, password)),
            _ => None,
        }
    }

    fn with_password(user: &str, password: &str) -> Self {
        Self::Basic(http_auth::basic::encode_credentials(user, password))
    }
}

/// Null if there is no file, or an empty one.
fn stored(settings: &Settings) -> Result<Value, Failure> {
    let named = settings.path("REGISTRY_AUTH_FILE");
    let folder =
        settings.path("DOCKER_CONFIG").or(settings.path("HOME").map(|it| it.join(".docker")));
    let Some(path) = named.clone().or(folder.map(|folder| folder.join("config.json"))) else {
        return Ok(Value::Null);
    };
    match penstock_text::read(&path) {
        Err(cause) if named.is_none() && cause.kind() == ErrorKind::NotFound => Ok(Value::Null),
        Err(cause) => Err(unreadable(&path, &cause)),
        Ok(text) if text.trim().is_empty() => Ok(Value::Null),
        // An error of syntax quotes nothing from the file.
        Ok(text) => serde_json::from_str(&text)
            .map_err(|cause| permanent(format!("{} is not JSON: {cause}", path.display()))),
    }
}

fn filled<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object[key].as_str().filter(|text| !text.is_empty())
}

/// How well a key fits, if it names this registry. As in Podman and the kubelet, the longest path
/// that leads to the repository wins, and a login for another path is not sent.
fn closeness(key: &str, registry: &Url, repository: &str) -> Option<usize> {
    let (host, path) = host_and_path(key);
    let leads_there = path.is_empty() || format!("{repository}/").starts_with(&format!("{path}/"));
    let is_registry = host.eq_ignore_ascii_case(host_and_path(registry.as_str()).0);
    (is_registry && leads_there).then_some(path.len())
}

/// A key may be a URL that ends in the API's version, and Docker Hub has three names.
fn host_and_path(key: &str) -> (&str, &str) {
    let rest = key.split_once("://").map_or(key, |(_, rest)| rest).trim_end_matches('/');
    let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
    let is_hub = matches!(host, "index.docker.io" | "registry-1.docker.io");
    (if is_hub { DOCKER_HUB } else { host }, if matches!(path, "v1" | "v2") { "" } else { path })
}
