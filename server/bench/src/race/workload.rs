//! What is measured, and on which servers.

use serde_json::{Value, json};

use crate::TEXT;
use crate::server::Engine;

pub const STREAMS: usize = 16;
const LOOKUP: &str = "--spec-type ngram-simple";

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Workload {
    /// Read a prompt of 512 tokens
    Prefill,
    /// Generate 64 tokens in one stream
    Decode,
    /// Generate 64 tokens after 3,000
    Depth,
    /// 16 streams of 64 tokens in and 64 out, with the repeat penalty and DRY
    Streams,
    /// Four streams, while a prompt of 2,000 tokens is read
    Gaps,
    /// Decode with twice the threads, and beside a busy thread
    Crowded,
    /// Penstock's greedy decode with a repeat penalty, against its own without
    Penalty,
    /// Penstock copies a text with one word changed, with prompt lookup and without
    Lookup,
    /// Penstock's decode where prompt lookup finds nothing, against its own without
    LookupMiss,
    /// Penstock with 160 requests at once, against its own with 16
    Queue,
    /// Penstock reads 3,000 tokens, against its own 300
    Length,
}

/// One server process. Each of its arms is a row of the report.
pub struct Entrant {
    pub engine: Engine,
    pub flags: String,
    pub arms: Vec<Arm>,
}

#[derive(Clone)]
pub struct Arm {
    /// The first arm of a race is compared with the best arm of each other name.
    pub name: &'static str,
    pub variant: &'static str,
    /// Fields added to each request.
    pub fields: Value,
    /// Multiplies the requests or the prompt.
    pub scale: usize,
    /// Whether a thread of the benchmark spins meanwhile.
    pub has_neighbour: bool,
}

fn arm(name: &'static str) -> Arm {
    Arm { name, variant: "", fields: json!({}), scale: 1, has_neighbour: false }
}

impl Workload {
    pub fn default_rounds(self) -> usize {
        match self {
            // Only many short rounds average out enough of a machine's noise to resolve 1%.
            Self::Penalty => 300,
            Self::LookupMiss => 60,
            Self::Gaps | Self::Queue | Self::Length => 2,
            _ => 7,
        }
    }

    pub fn entrants(self, threads: usize) -> Vec<Entrant> {
        let size = match self {
            Self::Depth | Self::Length => "-c 4096 -np 1".into(),
            Self::Streams | Self::Queue => format!("-c {} -np {STREAMS}", STREAMS * 256),
            Self::Gaps => "-c 4096 -np 5 -kvu".into(),
            _ => "-c 1024 -np 1".into(),
        };
        let entrant =
            |engine, flags: &str, arms| Entrant { engine, flags: format!("{size} {flags}"), arms };
        let ours = |flags: &str, arms| entrant(Engine::Penstock, flags, arms);
        let theirs =
            |variant| entrant(Engine::LlamaCpp, variant, vec![Arm { variant, ..arm("llama.cpp") }]);
        let tenfold = |name| Arm { scale: 10, ..arm(name) };
        match self {
            // One process serves both arms, since two differ by more than 1% in where memory falls.
            Self::Penalty => {
                let without = Arm { fields: json!({"repeat_penalty": 1}), ..arm("no penalty") };
                let flags = "--repetition-penalty 1.3 --repeat-last-n 3";
                vec![ours(flags, vec![arm("penalty"), without])]
            }
            Self::Lookup | Self::LookupMiss => {
                vec![ours(LOOKUP, vec![arm("lookup")]), ours("", vec![arm("no lookup")])]
            }
            Self::Queue => vec![ours("", vec![tenfold("160 requests"), arm("16 requests")])],
            Self::Length => vec![ours("", vec![tenfold("3,000 tokens"), arm("300 tokens")])],
            Self::Crowded => vec![
                ours("", vec![arm("alone"), Arm { has_neighbour: true, ..arm("busy neighbour") }]),
                ours(&format!("-t {}", 2 * threads), vec![arm("twice the threads")]),
            ],
            _ => vec![ours("", vec![arm("penstock")]), theirs("-fa on"), theirs("-fa off")],
        }
    }

    /// The text that prompts are cut from.
    pub fn text(self) -> String {
        if self != Self::Lookup {
            return TEXT.into();
        }
        let passage = TEXT.split("\n\n").take(2).collect::<Vec<_>>().join("\n\n");
        format!(
            "{passage}\n\nHere is the same text again, with \"mill\" changed to \"factory\":\n\n\
             The old factory stood where the valley"
        )
    }
}
