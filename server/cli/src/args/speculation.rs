//! The flags that choose where drafts come from.

use anyhow::{Result, bail, ensure};
use penstock_engine::KvType;

use super::Options;
use super::flag::{Empty, Flag, number, number_unless, parsed};
use super::tables::{MAX_THREADS, store};
use crate::hub::FileKind;

const MAX_DRAFT: usize = 1024;
const DRAFT_MODEL: &str = "draft-simple";

/// llama-server's kinds of lookup. All run the same search here, each with its own flags.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lookup {
    Simple,
    MapK,
    MapK4v,
    Mod,
}

impl Lookup {
    const ALL: [Self; 4] = [Self::Simple, Self::MapK, Self::MapK4v, Self::Mod];

    fn name(self) -> &'static str {
        ["ngram-simple", "ngram-map-k", "ngram-map-k4v", "ngram-mod"][self as usize]
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct LookupSizes {
    pub matched: Option<usize>,
    pub longest: Option<usize>,
    pub shortest: Option<usize>,
    pub hits: Option<usize>,
}

#[derive(Default)]
pub struct SpeculationOptions {
    lookup: Option<Lookup>,
    sizes: [LookupSizes; Lookup::ALL.len()],
    wants_draft_model: bool,
    pub draft_model: Option<String>,
    /// Whether `-hfd` named it, and so picks its file as `-hf` does.
    pub draft_is_repository: bool,
    pub draft_max: Option<usize>,
    pub draft_min: Option<usize>,
    pub draft_probability: Option<f32>,
    pub draft_key_type: Option<KvType>,
    pub draft_value_type: Option<KvType>,
    pub draft_threads: Option<usize>,
    pub draft_batch_threads: Option<usize>,
}

impl SpeculationOptions {
    pub fn draft_kind(&self) -> FileKind {
        if self.draft_is_repository { FileKind::Repository } else { FileKind::Usual }
    }

    /// The sizes of the lookup that is on, if one is.
    pub fn lookup(&self) -> Option<LookupSizes> {
        let mut sizes = self.sizes[self.lookup? as usize];
        if self.lookup == Some(Lookup::Mod) {
            sizes.matched.get_or_insert(24);
            sizes.shortest.get_or_insert(48);
            sizes.longest.get_or_insert(64);
        }
        Some(sizes)
    }

    /// The kinds in use, as `--spec-type` spells them.
    pub fn names(&self) -> Vec<&'static str> {
        let draft = self.draft_model.as_ref().map(|_| DRAFT_MODEL);
        self.lookup.map(Lookup::name).into_iter().chain(draft).collect()
    }

    /// Leaves `--spec-draft-n-max` to the draft model alone, and says whether that dropped it.
    pub(super) fn uncap_lookup(&mut self) -> bool {
        self.draft_max.take_if(|_| self.draft_model.is_none()).is_some()
    }

    /// Why a flag that was given can have no effect, unless it asks for nothing.
    pub(super) fn idle_flag(&self) -> Option<String> {
        let is_tuned = |kind: &Lookup| self.sizes[*kind as usize] != LookupSizes::default();
        if let Some(kind) =
            Lookup::ALL.into_iter().filter(is_tuned).find(|&k| self.lookup != Some(k))
        {
            return Some(format!("the --spec-{0}-* flags need --spec-type {0}", kind.name()));
        }
        let is_unusual = |kind: Option<KvType>| kind.unwrap_or_default() != KvType::default();
        let needs_model = [
            (self.wants_draft_model, "--spec-type draft-simple"),
            (
                self.draft_max.is_some_and(|it| it > 0) && self.lookup.is_none(),
                "--spec-draft-n-max",
            ),
            (self.draft_min.is_some_and(|it| it > 0), "--spec-draft-n-min"),
            (self.draft_probability.is_some_and(|it| it > 0.0), "--spec-draft-p-min"),
            (is_unusual(self.draft_key_type), "--spec-draft-type-k"),
            (is_unusual(self.draft_value_type), "--spec-draft-type-v"),
            (self.draft_threads.is_some(), "--spec-draft-threads"),
            (self.draft_batch_threads.is_some(), "--spec-draft-threads-batch"),
        ];
        let (_, flag) =
            needs_model.iter().find(|(given, _)| *given && self.draft_model.is_none())?;
        Some(format!("{flag} needs a draft model; name one with -md"))
    }
}

const MATCHED: &str = "How many of the newest tokens this lookup must match. Default: 12.";
const LONGEST: &str = "The longest draft from this lookup. Default: 48.";
const HITS: &str = "How many earlier matches this lookup needs. Default: 1.";

macro_rules! size {
    ($name:literal, $kind:ident, $field:ident, $least:literal, $help:expr) => {
        Flag::value(&[$name], "N", $help, |options, text| {
            let sizes = &mut options.speculation.sizes[Lookup::$kind as usize];
            number(&mut sizes.$field, text, $least, MAX_DRAFT)
        })
    };
}

#[rustfmt::skip]
pub const SPECULATION: &[Flag] = &[
    Flag::value(&["--spec-type"], "TYPES",
        "draft-simple (a draft model), and one of ngram-simple, ngram-map-k, ngram-map-k4v and \
         ngram-mod (prompt lookup), separated by commas. None changes the output. Default: none.",
        add_kinds).env("LLAMA_ARG_SPEC_TYPE"),
    Flag::switch(&["--spec-default"], "The same as --spec-type ngram-mod.",
        |o| o.speculation.lookup = Some(Lookup::Mod)),
    size!("--spec-ngram-simple-size-n", Simple, matched, 1, MATCHED),
    size!("--spec-ngram-simple-size-m", Simple, longest, 1, LONGEST),
    size!("--spec-ngram-simple-min-hits", Simple, hits, 1, HITS),
    size!("--spec-ngram-map-k-size-n", MapK, matched, 1, MATCHED),
    size!("--spec-ngram-map-k-size-m", MapK, longest, 1, LONGEST),
    size!("--spec-ngram-map-k-min-hits", MapK, hits, 1, HITS),
    size!("--spec-ngram-map-k4v-size-n", MapK4v, matched, 1, MATCHED),
    size!("--spec-ngram-map-k4v-size-m", MapK4v, longest, 1, LONGEST),
    size!("--spec-ngram-map-k4v-min-hits", MapK4v, hits, 1, HITS),
    size!("--spec-ngram-mod-n-match", Mod, matched, 1,
        "How many of the newest tokens this lookup must match. Default: 24."),
    size!("--spec-ngram-mod-n-max", Mod, longest, 0, "The longest draft from this lookup. Default: 64."),
    size!("--spec-ngram-mod-n-min", Mod, shortest, 0, "A shorter draft from it is dropped. Default: 48."),
    Flag::value(&["-md", "--spec-draft-model", "--model-draft"], "MODEL",
        "A smaller model with the same vocabulary. It implies draft-simple.",
        |o, text| parsed(&mut o.speculation.draft_model, text)).env("LLAMA_ARG_SPEC_DRAFT_MODEL").empty(Empty::Unset),
    Flag::value(&["--spec-draft-n-max"], "N",
        "The longest draft from that model, or without one from a lookup. Default: 3.",
        |o, text| number(&mut o.speculation.draft_max, text, 0, MAX_DRAFT))
        .env("LLAMA_ARG_SPEC_DRAFT_N_MAX"),
    Flag::value(&["--spec-draft-n-min"], "N",
        "A shorter draft from that model is dropped. Default: 0.",
        |o, text| number(&mut o.speculation.draft_min, text, 0, MAX_DRAFT))
        .env("LLAMA_ARG_SPEC_DRAFT_N_MIN"),
    Flag::value(&["--spec-draft-p-min", "--draft-p-min"], "P",
        "That model's draft ends before a guess that is less likely than this. Default: 0.",
        set_draft_probability).env("LLAMA_ARG_SPEC_DRAFT_P_MIN"),
    Flag::value(&["--spec-draft-type-k", "-ctkd", "--cache-type-k-draft"], "TYPE",
        "How that model's keys are stored, as -ctk. Default: f16.",
        |o, text| parsed(&mut o.speculation.draft_key_type, text))
        .env("LLAMA_ARG_SPEC_DRAFT_CACHE_TYPE_K"),
    Flag::value(&["--spec-draft-type-v", "-ctvd", "--cache-type-v-draft"], "TYPE",
        "How that model's values are stored, as -ctv. Default: f16.",
        |o, text| parsed(&mut o.speculation.draft_value_type, text))
        .env("LLAMA_ARG_SPEC_DRAFT_CACHE_TYPE_V"),
    Flag::value(&["--spec-draft-threads", "-td", "--threads-draft"], "N",
        "Compute threads for that model. Default: as many as the main model has.",
        |o, text| number_unless(&["-1", "0"], &mut o.speculation.draft_threads, text, 1, MAX_THREADS)),
    Flag::value(&["--spec-draft-threads-batch", "-tbd", "--threads-batch-draft"], "N",
        "Likewise for its steps of more than one token. Default: as -td.",
        |o, text| number_unless(&["-1", "0"], &mut o.speculation.draft_batch_threads, text, 1, MAX_THREADS)),
];

fn add_kinds(options: &mut Options, text: &str) -> Result<()> {
    let speculation = &mut options.speculation;
    for name in text.split(',').map(str::trim).filter(|name| *name != "none") {
        match Lookup::ALL.into_iter().find(|kind| kind.name() == name) {
            Some(kind) => {
                let is_alone = speculation.lookup.replace(kind).is_none_or(|other| other == kind);
                ensure!(is_alone, "one kind of lookup runs at a time; give only one ngram-*");
            }
            None if name == DRAFT_MODEL => speculation.wants_draft_model = true,
            None => {
                let lookups = Lookup::ALL.map(Lookup::name).join(", ");
                bail!("{name:?} is not implemented; use {lookups}, {DRAFT_MODEL} or none");
            }
        }
    }
    Ok(())
}

fn set_draft_probability(options: &mut Options, text: &str) -> Result<()> {
    match text.parse() {
        Ok(probability @ 0.0..=1.0) => {
            store(&mut options.speculation.draft_probability, probability)
        }
        _ => bail!("expected a number from 0 to 1, but got {text:?}"),
    }
}
