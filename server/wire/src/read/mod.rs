//! Reads JSON text straight into types, as leniently as llama-server: null means absent, and an
//! unknown field is skipped. No tree is built, but for what a request carries as opaque JSON.

mod declare;
mod error;
mod json;
mod opaque;
mod picture;
mod sizes;
mod values;

pub(crate) use self::declare::{object, words};
pub use self::error::{FieldError, ReadError};
pub(crate) use self::error::{Reading, excerpt, refuse, unimplemented};
pub(crate) use self::json::Kind;
pub use self::json::{Fields, Json};
pub use self::opaque::Object;
pub(crate) use self::opaque::insert;
pub(crate) use self::picture::Pictures;
pub use self::picture::{PictureData, PictureSource};
pub use self::sizes::PICTURE_KEYS;
pub use self::values::FromFields;
pub(crate) use self::values::{
    AtLeast, Bounded, Deferred, Either, Ignored, Read, any_of, list_of, object_schema, one_of,
    reference,
};
