//! The command line. Every command follows llama-server's grammar, which no parser library has.

mod access;
mod adapters;
mod command;
pub mod completions;
pub mod config_file;
mod conversation;
mod device;
mod embeddings;
mod extras;
mod flag;
mod gate;
pub mod help;
mod logging;
mod memory;
mod model;
mod network;
mod no_ops;
mod parse;
mod pictures;
mod placement;
mod presets;
mod sources;
mod speculation;
mod tables;
mod templates;
mod unimplemented;
mod variables;

use std::collections::BTreeSet;

pub use access::AccessOptions;
use anyhow::{Result, ensure};
pub use command::Command;
pub use logging::LogOptions;
use network::NetworkOptions;
pub use parse::parse;
use penstock_engine::{Checkpointing, Isa, KvType};
pub use pictures::PictureOptions;
pub use speculation::SpeculationOptions;
pub use variables::from_process;

use crate::hub::{FileKind, HubOptions};
use crate::placement::Placement;

/// What the flags and variables said. What they left unsaid is absent.
#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "they mirror independent flags")]
pub struct Options {
    pub printout: Option<Printout>,
    pub prints_json: bool,
    pub log: LogOptions,
    /// Lines for the log, which starts only once every option is read.
    pub remarks: Vec<String>,
    /// Linked as `llama-server`, the binary takes any command line that llama-server takes, unless
    /// it would be misread. `docs/compatibility.md` lists the cases.
    pub is_linked: bool,

    pub model: Option<String>,
    pub hf_repo: Option<String>,
    pub hf_file: Option<String>,
    pub hub: HubOptions,
    pub fit: crate::memory::FitOptions,
    pub reading: penstock_model::ModelOptions,
    pub chat_template: Option<String>,
    pub chat: penstock_http::ChatDefaults,
    pub adapters: adapters::AdapterOptions,
    pub embeddings: embeddings::EmbeddingOptions,
    pub pictures: PictureOptions,

    pub device: crate::device::DeviceOptions,
    pub threads: Option<usize>,
    pub batch_threads: Option<usize>,
    pub placement: Placement,
    pub sleep_seconds: Option<usize>,
    pub isa: Option<Isa>,
    pub asynchronous: Option<bool>,
    pub context: Option<usize>,
    pub kv_tokens: Option<usize>,
    pub slots: Option<usize>,
    pub continuous_batching: Option<bool>,
    pub kv_unified: Option<bool>,
    pub batch: Option<usize>,
    pub ubatch: Option<usize>,
    pub key_type: Option<KvType>,
    pub value_type: Option<KvType>,
    pub checkpoints: Checkpointing,
    pub speculation: SpeculationOptions,

    pub policy: Option<String>,
    /// Each sampler flag's name and value, in the order given.
    pub sampler_flags: Vec<(String, String)>,
    pub escape: Option<bool>,
    pub max_tokens: Option<usize>,
    /// Whether `-n` was given, be it as -1.
    pub gives_max_tokens: bool,
    pub special: bool,

    pub network: NetworkOptions,
    pub access: AccessOptions,
    pub aliases: BTreeSet<String>,
    pub tags: BTreeSet<String>,
    pub accept_props: bool,
    pub extras: penstock_http::Extras,
    pub infill_suffix_first: bool,
    pub api_keys: Vec<String>,
    pub metrics: bool,
    pub cache_prompt: Option<bool>,
    pub context_shift: Option<bool>,
    pub keep: Option<penstock_http::Keep>,
    pub serve_slots: Option<bool>,
    pub slot_limit: Option<u64>,
    pub slot_folder: Option<std::path::PathBuf>,

    pub record_to_check: Option<std::path::PathBuf>,

    pub prompt: Option<Prompt>,
    pub system_prompt: Option<String>,

    pub gate: gate::GateOptions,
}

impl Options {
    /// The sources of the draft model, the adapters, the control vectors and the projector, in that
    /// order.
    pub fn side_files(&mut self) -> impl Iterator<Item = (FileKind, &mut String)> {
        let kind = self.speculation.draft_kind();
        let draft = self.speculation.draft_model.iter_mut().map(move |source| (kind, source));
        let adapters = self.adapters.sources_mut().map(|source| (FileKind::Usual, source));
        let projector = self.pictures.projector.iter_mut().map(|it| (FileKind::Projector, it));
        draft.chain(adapters).chain(projector)
    }

    /// Takes these in place of the first side files. A whole list also settles the projector: one
    /// more than the flags name is the model's own.
    pub fn replace_side_files(&mut self, mut sources: Vec<String>) -> Result<()> {
        let count = self.side_files().count();
        if sources.len() == count + 1 && self.pictures.seeks_projector() {
            self.pictures.projector = sources.pop();
        }
        ensure!(sources.len() <= count, "lists more files than the flags name");
        self.pictures.is_settled = sources.len() == count;
        self.side_files().zip(sources).for_each(|((_, place), source)| *place = source);
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub enum Printout {
    Help,
    Version,
    CachedModels,
    Devices,
    Completion,
}

pub enum Prompt {
    /// Its escapes have yet to be expanded.
    Typed(String),
    FromFile(String),
}
