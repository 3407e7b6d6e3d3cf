//! A hand-off from a prefill server to a decode server, within a seal.
//!
//! | Bytes | Content |
//! |---|---|
//! | 4 | The length of the head, little-endian |
//! | that many | The head, as JSON: the fingerprint, and each answer's sampler and bytes of KV |
//! | the rest | Each answer's keys and values |

use std::collections::VecDeque;
use std::fmt::Display;

use penstock_sampling::SamplerFrame;
use serde::{Deserialize, Serialize};

use crate::error::ApiError;
use crate::json::to_json;
use crate::sealed::{DAMAGED, SEAL_BYTES, Seal};

const SEAL: Seal = Seal { magic: b"PENHAND\n", version: 1, foreign: DAMAGED };

#[derive(Default)]
pub struct Frame {
    pub fingerprint: String,
    pub parts: VecDeque<Part>,
}

pub struct Part {
    pub sampler: SamplerFrame,
    pub kv: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct Head {
    fingerprint: String,
    answers: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    sampler: SamplerFrame,
    #[serde(default)]
    kv_bytes: usize,
}

pub fn declined(cause: &dyn Display) -> ApiError {
    ApiError::Conflict(format!("The hand-off cannot be read: {cause}"))
}

impl Frame {
    pub fn encode(self) -> Vec<u8> {
        let split = |Part { sampler, kv }: Part| (Entry { sampler, kv_bytes: kv.len() }, kv);
        let (answers, kv): (_, Vec<_>) = self.parts.into_iter().map(split).unzip();
        let head = to_json(&Head { fingerprint: self.fingerprint, answers });
        let length = (head.len() as u32).to_le_bytes();
        let mut content = vec![&length[..], head.as_bytes()];
        content.extend(kv.iter().map(Vec::as_slice));
        let size: usize = content.iter().map(|part| part.len()).sum();
        let mut bytes = Vec::with_capacity(SEAL_BYTES + size);
        SEAL.write(&content, &mut bytes).expect("memory takes every write");
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, String> {
        let (length, mut rest) = SEAL.open(bytes)?.split_first_chunk().ok_or(DAMAGED)?;
        let head = rest.split_off(..u32::from_le_bytes(*length) as usize).ok_or(DAMAGED)?;
        let Head { fingerprint, answers } =
            serde_json::from_slice(head).map_err(|cause| cause.to_string())?;
        let parts = answers.into_iter().map(|Entry { sampler, kv_bytes }| {
            Some(Part { sampler, kv: rest.split_off(..kv_bytes)?.to_vec() })
        });
        Ok(Self { fingerprint, parts: parts.collect::<Option<_>>().ok_or(DAMAGED)? })
    }
}
