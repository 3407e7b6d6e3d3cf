use std::str::FromStr;

use axum::http::Uri;

use super::error::NetworkError;

/// The path below which all routes are served. The default is the root.
#[derive(Clone, Default)]
pub struct PathPrefix(String);

impl FromStr for PathPrefix {
    type Err = NetworkError;

    fn from_str(text: &str) -> Result<Self, NetworkError> {
        let path = text.trim_end_matches('/');
        let is_path =
            path.starts_with('/') && path.parse().is_ok_and(|uri: Uri| uri.path() == path);
        if path.is_empty() || is_path && path.is_ascii() {
            return Ok(Self(path.into()));
        }
        Err(NetworkError(format!("expected a URL's path, such as /llama, but got {text:?}")))
    }
}

impl PathPrefix {
    pub(crate) fn health(&self) -> Uri {
        format!("{}/health", self.0).parse().unwrap_or_default()
    }

    /// The URI as the routes know it, if it is below the prefix.
    pub(crate) fn strip(&self, uri: &Uri) -> Option<Uri> {
        let rest = uri.path_and_query()?.as_str().strip_prefix(&self.0)?;
        rest.starts_with('/').then(|| rest.parse().ok())?
    }
}
