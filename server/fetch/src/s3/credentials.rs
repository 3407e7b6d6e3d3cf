//! Credentials come from keys or a web identity, and only where variables name them. With neither
//! a request is anonymous: nothing asks the machine's metadata service, whose role is the node's.

use std::cell::RefCell;
use std::error::Error as _;

use bytes::Bytes;
use reqsign_aws_core::{AssumeRoleWithWebIdentityCredentialProvider, Credential};
use reqsign_core::{Context, HttpSend, ProvideCredential, SigningCredential};
use rusty_s3::Credentials;
use ureq::http::{Request, Response};
use url::Url;

use super::service::endpoint;
use crate::failure::{Failure, permanent};
use crate::names::is_name;
use crate::settings::Settings;
use crate::web::{self, Web};

const TOKEN_FILE: &str = "AWS_WEB_IDENTITY_TOKEN_FILE";
/// STS sends these with 400, though the same request may succeed later.
const TRANSIENT_CODES: [&str; 3] = ["IDPCommunicationError", "Throttling", "ThrottlingException"];

#[derive(Default)]
pub(super) struct Identity {
    /// A download may outlast it.
    session: RefCell<Option<Credential>>,
}

impl Identity {
    pub fn credentials(&self, web: &Web) -> Result<Option<Credentials>, Failure> {
        let settings = web.settings;
        if let Some((key, secret)) = settings.pair("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")? {
            return Ok(Some(match settings.get("AWS_SESSION_TOKEN") {
                Some(token) => Credentials::new_with_token(key, secret, token),
                None => Credentials::new(key, secret),
            }));
        }
        let Some((role, token_file)) = settings.pair("AWS_ROLE_ARN", TOKEN_FILE)? else {
            return Ok(None);
        };
        let mut session = self.session.borrow_mut();
        if !session.as_ref().is_some_and(Credential::is_valid) {
            *session = assume(settings, role, token_file)?;
        }
        Ok(session.clone().map(|it| {
            let token = it.session_token.unwrap_or_default();
            Credentials::new_with_token(it.access_key_id, it.secret_access_key, token.trim())
        }))
    }
}

fn assume(
    settings: &Settings,
    role: &str,
    token_file: &str,
) -> Result<Option<Credential>, Failure> {
    let token = penstock_text::read(token_file)
        .map_err(|cause| permanent(format!("{TOKEN_FILE}: cannot read {token_file}: {cause}")))?;
    let (url, _) = endpoint(settings, "sts", "AWS_ENDPOINT_URL_STS")?;
    let provider = AssumeRoleWithWebIdentityCredentialProvider::new()
        .with_role_arn(role)
        .with_role_session_name(settings.get("AWS_ROLE_SESSION_NAME").unwrap_or("penstock").into())
        .with_subject_token(token.trim())
        .with_sts_endpoint(url.as_str());
    // It has no variables and no files, and whatever it sends goes to this one address.
    let context = Context::new().with_http_send(Sts { settings: settings.clone(), url });
    futures::executor::block_on(provider.provide_credential(&context))
        .map_err(|error| failure(role, &error))
}

fn failure(role: &str, error: &reqsign_core::Error) -> Failure {
    if let Some(unsent) = error.source().and_then(std::error::Error::source) {
        return match unsent.downcast_ref() {
            Some(Failure::Permanent(cause)) => permanent(cause),
            _ => Failure::Transient(unsent.to_string()),
        };
    }
    let code = error.context().iter().find_map(|fact| fact.strip_prefix("error_code: "));
    let code = code.filter(|code| is_name(code));
    let cause = code.map_or_else(|| penstock_model::excerpt(error), str::to_owned);
    if error.is_retryable() || TRANSIENT_CODES.contains(&cause.as_str()) {
        return Failure::Transient(format!("cannot assume {role} ({cause}); try again later"));
    }
    permanent(format!("the web identity may not assume {role} ({cause})"))
}

/// Sends the library's request through our proxy and certificate authorities.
struct Sts {
    settings: Settings,
    url: Url,
}

impl Sts {
    fn send(&self, form: &[u8]) -> Result<Response<Bytes>, Failure> {
        let answer = Web::new(&self.settings)?.post_encoded(&self.url, form)?;
        let status = answer.status();
        let mut response = Response::new(web::document(&self.url, answer)?.into());
        *response.status_mut() = status;
        Ok(response)
    }
}

impl HttpSend for Sts {
    async fn http_send(&self, request: Request<Bytes>) -> reqsign_core::Result<Response<Bytes>> {
        self.send(request.body())
            .map_err(|it| reqsign_core::Error::unexpected("not sent").with_source(it))
    }
}

impl std::fmt::Debug for Sts {
    /// The settings hold secrets.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&web::server(&self.url))
    }
}
