//! The commands, and the flags that each takes.

use super::extras::{HUB, HUB_DRAFT, LISTINGS, SERVICE};
use super::flag::Flag;
use super::gate::{COMPARISON, GATE, REPORTS, TARGET};
use super::logging::LOGGING;
use super::memory::{MEMORY, QUANTIZE};
use super::network::NETWORK;
use super::pictures::{IMAGE, MEDIA, PICTURE_SIZE, PROJECTOR, TOWER};
use super::placement::PLACEMENT;
use super::sources::{FORMAT, PULL, REVISION, SOURCES};
use super::speculation::SPECULATION;
use super::{no_ops, tables, unimplemented};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Command {
    Serve,
    Generate,
    Run,
    Chat,
    Inspect,
    Pull,
    Tokenize,
    Conform,
    Compare,
}

pub(super) struct Group {
    pub title: &'static str,
    pub flags: Vec<Flag>,
}

impl Command {
    pub(super) const ALL: [Self; 9] = [
        Self::Serve,
        Self::Conform,
        Self::Compare,
        Self::Generate,
        Self::Run,
        Self::Chat,
        Self::Inspect,
        Self::Pull,
        Self::Tokenize,
    ];

    pub fn named(word: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|command| command.name() == word)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Serve => "serve",
            Self::Generate => "generate",
            Self::Run => "run",
            Self::Chat => "chat",
            Self::Inspect => "inspect",
            Self::Pull => "pull",
            Self::Tokenize => "tokenize",
            Self::Conform => "conform",
            Self::Compare => "compare",
        }
    }

    pub(super) fn summary(self) -> &'static str {
        match self {
            Self::Serve => "Serve a model over HTTP, with llama-server's flags and routes.",
            Self::Generate => "Print one completion of a prompt.",
            Self::Run => "Answer a prompt through the chat template, or converse if there is none.",
            Self::Chat => "Converse with a model, a line at a time.",
            Self::Inspect => {
                "Say whether a model is supported and what memory it needs, from its headers."
            }
            Self::Pull => "Download a model, and print its path. Exits 2 if trying again may help.",
            Self::Tokenize => "Turn standard input into a JSON array of token ids.",
            Self::Conform => {
                "Check a running server. Exits 0 on pass, 1 on fail, 2 if inconclusive."
            }
            Self::Compare => "Compare a server's results with another's. It exits as conform does.",
        }
    }

    pub(super) fn usage(self) -> &'static str {
        match self {
            Self::Serve | Self::Chat => "-m MODEL [OPTIONS]",
            Self::Generate => "-m MODEL -p TEXT [OPTIONS]",
            Self::Run => "MODEL [-p TEXT] [OPTIONS]",
            Self::Inspect | Self::Pull => "MODEL [OPTIONS]",
            Self::Tokenize => "-m MODEL",
            Self::Conform => "--url URL [OPTIONS]",
            Self::Compare => "--url URL --baseline URL|FILE [OPTIONS]",
        }
    }

    /// Its heading in the list of commands.
    pub(super) fn purpose(self) -> &'static str {
        match self {
            Self::Serve | Self::Conform | Self::Compare => "Serving",
            Self::Generate | Self::Run | Self::Chat => "In the terminal",
            Self::Inspect | Self::Pull | Self::Tokenize => "Models",
        }
    }

    /// The words after its name.
    pub(super) fn examples(self) -> &'static [&'static str] {
        match self {
            Self::Serve => &[
                "-m hf://HuggingFaceTB/SmolLM2-135M-Instruct",
                "-m model.gguf --host 0.0.0.0 --parallel 8 --policy policy.yaml",
            ],
            Self::Generate => &["-m model.gguf -p 'Once upon a time' -n 64 --temp 0"],
            Self::Run => &["hf://HuggingFaceTB/SmolLM2-135M-Instruct -p 'Name three rivers.'"],
            Self::Chat => &["-m model.gguf -sys 'Answer briefly.'"],
            Self::Inspect => &["hf://HuggingFaceTB/SmolLM3-3B -c 8192"],
            Self::Pull => &["hf://HuggingFaceTB/SmolLM2-360M-Instruct --quantize Q8_0"],
            Self::Tokenize => &["-m model.gguf < text.txt"],
            Self::Conform => &["--url http://127.0.0.1:8080 --policy policy.yaml"],
            Self::Compare => &[
                "--url http://127.0.0.1:8080 --record before.json",
                "--url http://127.0.0.1:8080 --baseline before.json --expect similar",
            ],
        }
    }

    pub(super) fn is_in_terminal(self) -> bool {
        matches!(self, Self::Generate | Self::Run | Self::Chat)
    }

    /// Whether a word that is no flag names the model.
    pub(super) fn takes_model_word(self) -> bool {
        matches!(self, Self::Run | Self::Chat | Self::Inspect | Self::Pull)
    }

    pub(super) fn groups(self) -> Vec<Group> {
        use tables::{CHAT, ENGINE, GENERAL, GENERATION, HTTP, MODEL, PROMPT, SLOTS, TEMPLATE};
        let group = |title, parts: &[&[Flag]]| Group { title, flags: parts.concat() };
        let mut groups = match self {
            Self::Serve => vec![
                group("Model", &[MODEL, SOURCES, HUB, TEMPLATE]),
                group("Chat", &[super::conversation::CONVERSATION]),
                group("Embeddings", &[super::embeddings::EMBEDDINGS]),
                group("Pictures", &[PROJECTOR, PICTURE_SIZE, TOWER, MEDIA]),
                group("HTTP", &[NETWORK, HTTP, SERVICE]),
                group("Tenants and administration", &[super::access::ACCESS]),
                group("Batching", &[SLOTS]),
                group("Serving what passed a gate", &[REVISION]),
            ],
            Self::Generate => {
                vec![group("Model", &[MODEL, SOURCES, HUB]), group("Prompt", &[PROMPT])]
            }
            Self::Run => {
                vec![
                    group("Model", &[MODEL, SOURCES, HUB, TEMPLATE]),
                    group("Prompt", &[PROMPT, CHAT]),
                ]
            }
            Self::Chat => {
                vec![group("Model", &[MODEL, SOURCES, HUB, TEMPLATE]), group("Prompt", &[CHAT])]
            }
            Self::Inspect => vec![
                group("Model", &[MODEL, SOURCES, HUB, TEMPLATE]),
                group("Report", &[FORMAT]),
                group("Reading the model", &[super::model::READING, QUANTIZE]),
                group("Embeddings", &[super::embeddings::EMBEDDINGS]),
                group("Adapters", &[super::adapters::ADAPTERS]),
                group("Pictures", &[PROJECTOR, PICTURE_SIZE]),
                group("The server to measure", &[SLOTS, ENGINE, SPECULATION, HUB_DRAFT]),
            ],
            Self::Pull => {
                vec![
                    group("Model", &[MODEL, SOURCES, HUB, PROJECTOR, QUANTIZE]),
                    group("Pinning", &[PULL]),
                ]
            }
            Self::Tokenize => vec![group("Model", &[MODEL, SOURCES, HUB])],
            Self::Conform => vec![
                group("Gate", &[TARGET, GATE]),
                group("Comparison", &[COMPARISON]),
                group("Reports", &[REPORTS]),
            ],
            Self::Compare => {
                vec![group("Comparison", &[TARGET, COMPARISON]), group("Reports", &[REPORTS])]
            }
        };
        if self.is_in_terminal() {
            groups.push(group("Pictures", &[IMAGE, PROJECTOR, PICTURE_SIZE, TOWER]));
        }
        if self == Self::Serve || self.is_in_terminal() {
            groups.extend([
                group("Reading the model", &[super::model::READING, QUANTIZE, MEMORY]),
                group("Adapters", &[super::adapters::ADAPTERS]),
                group("Device", &[super::device::DEVICE]),
                group("Engine", &[ENGINE, PLACEMENT]),
                group("Generation", &[GENERATION]),
                Group { title: "Sampling", flags: Flag::samplers().collect() },
                group("Speculation", &[SPECULATION, HUB_DRAFT]),
                group("Logging", &[LOGGING]),
            ]);
        }
        if self == Self::Serve {
            groups.push(group("Presets", &[super::presets::PRESETS]));
            groups.push(group("Listings", &[LISTINGS]));
            groups.push(Group { title: "Accepted without effect", flags: no_ops::flags() });
            groups.push(group("Removed", &[unimplemented::REMOVED]));
        }
        groups.push(group("General", &[GENERAL]));
        groups
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn no_flag_or_variable_has_two_meanings() {
        for command in Command::ALL {
            let mut seen: HashSet<String> = HashSet::new();
            for flag in command.groups().into_iter().flat_map(|group| group.flags) {
                for name in flag.spellings().chain(flag.env) {
                    assert!(seen.insert(name.into()), "{name} in {}", command.name());
                }
            }
        }
    }
}
