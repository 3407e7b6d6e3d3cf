//! The date that a template sees. It comes with the conversation, so that a prompt can be made again.

use std::fmt::Display;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use minijinja::{Error, ErrorKind, State, Value};

/// The variable that holds [`Chat::time`](super::Chat::time).
pub(super) const TIME: &str = "penstock_time";
/// Llama 3's and Firefunction's.
const VARIABLES: [(&str, &str); 2] = [("date_string", "%d %b %Y"), ("datetime", "%b %d %Y")];
const MAX_FORMAT_BYTES: usize = 256;

pub(super) fn variables<'a>(time: u64) -> Result<Vec<(&'a str, Value)>, Error> {
    let variable = |(name, format)| Ok((name, strftime(format, time)?.into()));
    VARIABLES.into_iter().map(variable).collect()
}

pub(super) fn strftime_now(state: &State, format: &str) -> Result<String, Error> {
    if format.len() > MAX_FORMAT_BYTES {
        return Err(invalid("the format is too long"));
    }
    strftime(format, state.lookup(TIME).unwrap_or_default().try_into()?)
}

fn strftime(format: &str, time: u64) -> Result<String, Error> {
    let time = Timestamp::from_second(time.try_into().map_err(invalid)?).map_err(invalid)?;
    jiff::fmt::strtime::format(format, &time.to_zoned(TimeZone::system())).map_err(invalid)
}

fn invalid(cause: impl Display) -> Error {
    Error::new(ErrorKind::InvalidOperation, format!("strftime_now: {cause}"))
}
