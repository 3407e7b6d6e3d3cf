//! A Kubernetes cluster made of plain processes, for the demo and the tests.
//!
//! etcd, the API server, the controller manager and the scheduler are the real programs. The node
//! is a test fixture: it runs each container's command from the local build, with no image and no
//! isolation. `docs/local-cluster.md` says what that does and does not prove.

mod addresses;
mod api;
mod cluster;
mod control_plane;
mod credentials;
pub mod demo;
mod endpoint;
mod images;
mod ledger;
mod node;
mod state;
mod supervisor;
mod text;
mod tools;

pub use cluster::{Cluster, Options};
pub use endpoint::Endpoint;
pub use supervisor::supervise;
pub use tools::repository;
