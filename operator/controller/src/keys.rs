//! The keys with which the operator and the gate reach a resource's servers.
//!
//! Each is derived from one root key, so the operator knows them all and reads none of their Secrets.

use std::fmt::Write;

use anyhow::{Result, ensure};
use ring::hmac;

use crate::names::Owner;

pub const FEWEST_BYTES: usize = 32;

pub struct RootKey(hmac::Key);

impl RootKey {
    pub fn new(bytes: &[u8]) -> Result<Self> {
        let bytes = bytes.trim_ascii();
        ensure!(bytes.len() >= FEWEST_BYTES, "it must hold at least {FEWEST_BYTES} random bytes");
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, bytes)))
    }

    /// One resource's key for one purpose. It tells nothing of any other key.
    pub fn derive(&self, owner: &Owner, purpose: &str) -> String {
        let subject = format!("v1/{}/{}/{purpose}", owner.namespace, owner.name);
        hex(hmac::sign(&self.0, subject.as_bytes()).as_ref())
    }
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}
