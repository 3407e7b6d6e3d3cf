//! Credentials come from keys or a web identity, and only where variables name them. With neither
//! a request is anonymous: nothing asks the machine's metadata service, whose role is the node's.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use rusty_s3::Credentials;

use super::service::{element, endpoint, error_code};
use crate::failure::{Failure, permanent};
use crate::web::{self, Web};

const TOKEN_FILE: &str = "AWS_WEB_IDENTITY_TOKEN_FILE";
/// STS sends these with 400, though the same request may succeed later.
const TRANSIENT_CODES: [&str; 3] = ["IDPCommunicationError", "Throttling", "ThrottlingException"];
/// A role's session lasts at least a quarter of an hour, and a download may last longer.
const RENEW_AFTER: Duration = Duration::from_mins(10);

#[derive(Default)]
pub(super) struct Identity {
    session: RefCell<Option<(Instant, Credentials)>>,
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
        if session.as_ref().is_none_or(|(start, _)| start.elapsed() > RENEW_AFTER) {
            *session = Some((Instant::now(), assume(web, role, token_file)?));
        }
        Ok(session.as_ref().map(|(_, credentials)| credentials.clone()))
    }
}

fn assume(web: &Web, role: &str, token_file: &str) -> Result<Credentials, Failure> {
    let token = penstock_text::read(token_file)
        .map_err(|cause| permanent(format!("{TOKEN_FILE}: cannot read {token_file}: {cause}")))?;
    let (url, _) = endpoint(web.settings, "sts", "AWS_ENDPOINT_URL_STS")?;
    let fields = [
        ("Action", "AssumeRoleWithWebIdentity"),
        ("Version", "2011-06-15"),
        ("RoleArn", role),
        ("RoleSessionName", web.settings.get("AWS_ROLE_SESSION_NAME").unwrap_or("penstock")),
        ("WebIdentityToken", token.trim()),
    ];
    let mut code = String::new();
    let answer = web::accept(&url, web.post_form(&url, &fields)?, |answer| {
        code = error_code(&url, answer);
        format!("the web identity may not assume {role} ({code})")
    });
    if TRANSIENT_CODES.contains(&code.as_str()) {
        return Err(Failure::Transient(format!("cannot assume {role} ({code}); try again later")));
    }
    let answer = answer?;
    let body = web::document(&url, answer)?;
    let body = penstock_text::lossy(body);
    match ["AccessKeyId", "SecretAccessKey", "SessionToken"].map(|name| element(&body, name)) {
        [Some(key), Some(secret), Some(token)] => {
            Ok(Credentials::new_with_token(key, secret, token))
        }
        _ => Err(permanent(format!("{} did not answer with credentials", web::server(&url)))),
    }
}
