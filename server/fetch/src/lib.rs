//! From what a user names to files on a disk: downloads, their cache, and pins.

mod choice;
mod digest;
mod disk;
mod download;
mod failure;
mod fetcher;
mod headers;
mod https;
mod hub;
mod job;
mod local;
mod names;
mod oci;
mod progress;
mod projector;
mod proxy;
mod remote;
mod s3;
mod settings;
mod sink;
mod source;
mod stamp;
mod store;
mod watch;
mod web;

pub use crate::failure::FetchError;
pub use crate::fetcher::Fetcher;
pub use crate::job::{Located, Pinned};
pub use crate::names::without_secrets;
pub use crate::oci::docker_hub_uri;
pub use crate::progress::Progress;
pub use crate::watch::SourceWatch;
