//! What a gateway and a server tell each other, so that a request can move between servers.
//!
//! The gateway sends a [`Pin`] with each request. The server follows each group of a stream's
//! events with a [`Mark`], as a comment that the gateway takes out. To resume, the gateway sends the
//! request again with the newest marks, and the next server replays in silence up to them.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

pub const VERSION: u32 = 1;

/// Every header of this protocol starts so. The gateway lets none through, either way.
pub const HEADER_PREFIX: &str = "x-penstock-relay-";
/// A [`Pin`] as JSON.
pub const PIN_HEADER: &str = "x-penstock-relay-pin";
/// The gateway's own key. The client's stays in `Authorization`.
pub const KEY_HEADER: &str = "x-penstock-relay-key";
/// On a response: a digest of everything that decides its tokens.
pub const FINGERPRINT_HEADER: &str = "x-penstock-relay-fingerprint";
/// On a request to any route: it is answered as `/health` is. The gateway sends one where requests
/// have gone unanswered.
pub const PROBE_HEADER: &str = "x-penstock-relay-probe";
/// On a preflight's answer: the server's own rule allows this origin.
pub const ORIGIN_HEADER: &str = "x-penstock-relay-origin";
/// Gives a [`Meter`], to the gateway's key alone.
pub const METER_PATH: &str = "/relay/meter";
/// The status with which a server declines a resume or a hand-off.
pub const DECLINED: u16 = 409;

/// The choices that a server would otherwise make at random.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pin {
    pub version: u32,
    /// Used only where the request's seed is random.
    pub seed: u32,
    /// Letters and digits, from which the ids of the response and its tool calls are made.
    pub id: String,
    /// In seconds of Unix time.
    pub created: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resume: Option<Resume>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handoff: Option<Handoff>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resume {
    pub fingerprint: String,
    /// One for each answer that has begun.
    pub delivered: Vec<Position>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Handoff {
    /// Read the prompt, and answer with a hand-off frame.
    Export,
    /// The body is this many bytes of request, and then a hand-off frame.
    Import { request_bytes: usize },
}

/// How far one answer has come.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub answer: usize,
    pub updates: u64,
    /// Of the tokens and text of those updates.
    pub digest: u64,
}

/// Says that the events before it may be delivered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mark {
    At(Position),
    /// The stream is whole.
    End,
    /// The stream has ended with an error event.
    Failed,
}

impl Mark {
    /// Reads one whole server-sent event, blank line included.
    pub fn parse(event: &[u8]) -> Option<Self> {
        match str::from_utf8(event.strip_prefix(b": relay ")?).ok()?.trim_end() {
            "end" => Some(Self::End),
            "failed" => Some(Self::Failed),
            position => {
                let mut numbers = position.split(' ').map(|word| word.parse::<u64>().ok());
                let mut next = || numbers.next().flatten();
                Some(Self::At(Position {
                    answer: next()? as usize,
                    updates: next()?,
                    digest: next()?,
                }))
            }
        }
    }
}

/// The text of the comment.
impl fmt::Display for Mark {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::At(at) => write!(formatter, "relay {} {} {}", at.answer, at.updates, at.digest),
            Self::End => formatter.write_str("relay end"),
            Self::Failed => formatter.write_str("relay failed"),
        }
    }
}

/// What each tenant has used of one server.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Meter {
    /// Random, and new for each process, since its totals start at zero.
    pub instance: u64,
    pub age_ms: u64,
    pub tenants: BTreeMap<String, Used>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Used {
    /// Running or waiting now.
    pub requests: u32,
    /// Of prompts and answers, in all.
    pub tokens: u64,
}
