//! A policy file that is read again as it changes.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use penstock_policy::Policy;
use ring::digest::{SHA256, digest};

use super::config::PolicyRefusal;
use super::keys::SETTLE_TIME;

pub struct PolicyFile {
    path: PathBuf,
    /// What it last held, good or bad, so that each change is reported once.
    seen: Result<Policy, String>,
    /// The bytes that `seen` was read from. Comparing them spares parsing at every poll.
    bytes: Option<Vec<u8>>,
}

impl PolicyFile {
    /// A pipe can be read only once, so it is not followed.
    pub fn follow(path: &Path, policy: &Policy) -> Option<Self> {
        let is_pipe = path.metadata().is_ok_and(|found| !found.is_file());
        (!is_pipe).then(|| Self { path: path.into(), seen: Ok(policy.clone()), bytes: None })
    }

    /// What the file holds now, if that is new.
    pub fn change(&mut self) -> Option<Result<Policy, PolicyRefusal>> {
        let read = || std::fs::read(&self.path).ok();
        let bytes = read();
        if bytes.is_some() && bytes == self.bytes {
            return None;
        }
        std::thread::sleep(SETTLE_TIME);
        let found = Policy::read(&self.path).map_err(|cause| cause.to_string());
        if read() != bytes {
            return None;
        }
        self.bytes = bytes;
        let is_new = std::mem::replace(&mut self.seen, found.clone()) != found;
        is_new.then(|| found.map_err(PolicyRefusal))
    }
}

/// Equal policies have equal ids, however they are written.
pub fn id_of(policy: &Policy) -> String {
    let mut declared = policy.clone();
    declared.api_keys_dir = None;
    let hash = digest(&SHA256, declared.to_yaml().as_bytes());
    hash.as_ref()[..6].iter().fold(String::new(), |mut id, byte| {
        let _ = write!(id, "{byte:02x}");
        id
    })
}
