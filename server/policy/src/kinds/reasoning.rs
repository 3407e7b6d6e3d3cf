//! A reasoning block's tags and budget. Only a request sets them.

use serde_json::{Value, json};

use super::grammar::REQUEST_ONLY;
use super::number::request_count;
use super::{Kind, Reading, Setting, wrong_type};
use crate::Parameter;
use crate::flags::FlagValue;

/// The most tokens that a reasoning block may take, or no limit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Budget(pub Option<usize>);

impl Setting for Budget {
    const KIND: Kind = Kind::Integer;

    fn from_request(value: &Value, _: &Parameter) -> Reading<Option<Self>> {
        match request_count(value)? {
            tokens @ -1.. => Ok(Some(Self(usize::try_from(tokens).ok()))),
            other => {
                Err(format!("Value must be between -1 <= value <= {}, but got {other}", i32::MAX))
            }
        }
    }

    fn from_declaration(_: &Value, _: &Parameter) -> Reading<Self> {
        Err(REQUEST_ONLY.into())
    }

    fn from_flag(_: FlagValue, _: Option<&Self>, _: &Parameter) -> Reading<Option<Self>> {
        Err(REQUEST_ONLY.into())
    }

    fn to_declaration(&self) -> Value {
        self.0.map_or(json!(-1), Value::from)
    }
}

impl Setting for String {
    const KIND: Kind = Kind::Text;

    fn from_request(value: &Value, _: &Parameter) -> Reading<Option<Self>> {
        value.as_str().map(|text| Some(text.into())).ok_or_else(|| wrong_type("string", value))
    }

    fn from_declaration(_: &Value, _: &Parameter) -> Reading<Self> {
        Err(REQUEST_ONLY.into())
    }

    fn from_flag(_: FlagValue, _: Option<&Self>, _: &Parameter) -> Reading<Option<Self>> {
        Err(REQUEST_ONLY.into())
    }

    fn to_declaration(&self) -> Value {
        json!(self)
    }
}
