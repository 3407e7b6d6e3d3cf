//! A request, the answer that it got, and holding one to the other.

use std::fmt::Display;

use serde_json::Value;

use crate::outcome::{CheckError, Failure, Outcome, excerpt, hide};

pub(crate) struct Exchange {
    pub(super) request: String,
    pub(super) description: String,
    pub(super) curl: String,
    /// The key that was sent, which the answer may repeat.
    pub(super) secret: Option<String>,
    pub status: u16,
    pub text: String,
    /// Null unless the answer is one JSON value.
    pub json: Value,
}

impl Exchange {
    /// Says what is special about the request, for a failure to show.
    pub fn described(mut self, description: impl Display) -> Self {
        self.description = format!("{} {description}", self.description).trim().into();
        self
    }

    pub fn description(&self) -> &str {
        &self.description
    }

    pub fn fail(&self, expected: impl Display, came: impl Display) -> CheckError {
        let shown =
            |text: &dyn Display| excerpt(hide(&text.to_string(), self.secret.as_deref()), 300);
        CheckError::Failed(Failure {
            request: excerpt(format!("{} {}", self.request, self.description).trim_end(), 200),
            expected: shown(&expected),
            came: shown(&came),
            curl: self.curl.clone(),
        })
    }

    /// Holds the answer to one value at a JSON pointer.
    pub fn expect(&self, pointer: &str, expected: impl Into<Value>) -> Outcome<()> {
        let expected = expected.into();
        match self.json.pointer(pointer) {
            Some(came) if *came == expected => Ok(()),
            Some(came) => Err(self.fail(format!("{expected} at {pointer}"), came)),
            None => Err(self.fail(format!("{expected} at {pointer}"), &self.text)),
        }
    }

    pub fn read<T: serde::de::DeserializeOwned>(&self, pointer: &str) -> Outcome<T> {
        T::deserialize(self.json.pointer(pointer).unwrap_or(&Value::Null)).map_err(|error| {
            self.fail(format!("a well-formed {pointer}"), format!("{error}, in {}", self.text))
        })
    }

    pub(super) fn accepted(self) -> Outcome<Self> {
        match self.status {
            200 => Ok(self),
            status => Err(self.fail("status 200", format!("status {status}: {}", self.text))),
        }
    }
}
