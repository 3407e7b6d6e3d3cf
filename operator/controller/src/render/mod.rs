//! The children as they should be, with only the fields that the operator owns.

mod child;
mod fetch;
mod files;
mod gate;
mod gateway;
mod objects;
mod pod;
mod record;
mod server;
mod source;

pub use child::{Child, Kind, MANAGER, OWNER, owned_by};
pub use fetch::FetchJob;
pub use files::{assignment, checkpoint, policy, read_checkpoint};
pub use gate::{Before, TARGET, gate_files, gate_job};
pub use gateway::{gateway, prefill};
pub use objects::{
    budget, deployment, discovery, gateway_budget, keys, selector, service, stored_template, url,
};
pub use pod::{ADMIN_KEY, ADMIN_PORT, GATE_KEY, GATEWAY_ADMIN_KEY, PORT};
pub use record::records;
pub use server::server_pod;
pub use source::{cache_claim, declared_form};
