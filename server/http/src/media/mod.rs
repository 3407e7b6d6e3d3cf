//! From a picture's source to its file.

mod config;

pub use self::config::{MediaConfig, MediaHost};
