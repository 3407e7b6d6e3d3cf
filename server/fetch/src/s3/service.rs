//! What S3 and STS have in common: regions, addresses and errors.

use url::Url;

use crate::failure::{Failure, permanent};
use crate::names::is_name;
use crate::settings::Settings;
use crate::web::{self, Response};

pub(super) fn region(settings: &Settings) -> Result<&str, Failure> {
    match settings.first(&["AWS_REGION", "AWS_DEFAULT_REGION"]) {
        Some((_, region)) if is_name(region) => Ok(region),
        Some((name, _)) => Err(permanent(format!("{name} must be a name such as eu-west-1"))),
        None => Ok("us-east-1"),
    }
}

/// A service's address, and whether it is another than Amazon's.
pub(super) fn endpoint(
    settings: &Settings,
    service: &str,
    variable: &str,
) -> Result<(Url, bool), Failure> {
    if let Some((name, text)) = settings.first(&[variable, "AWS_ENDPOINT_URL"]) {
        return Ok((web::endpoint(name, text)?, true));
    }
    let region = region(settings)?;
    let country = if region.starts_with("cn-") { ".cn" } else { "" };
    let address = format!("https://{service}.{region}.amazonaws.com{country}");
    Ok((web::endpoint("AWS_REGION", &address)?, false))
}

/// The rest of an error's body may repeat the request's signature.
pub(super) fn error_code(url: &Url, answer: Response) -> String {
    let body = web::document(url, answer).unwrap_or_default();
    let body = penstock_text::lossy(body);
    element(&body, "Code").filter(|code| is_name(code)).unwrap_or_default().to_owned()
}

/// The text of an element that needs no escapes, as a code does not.
fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    let (_, rest) = xml.split_once(&format!("<{name}>"))?;
    Some(rest.split_once('<')?.0.trim())
}
