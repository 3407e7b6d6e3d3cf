//! llama-server's options that the parser lacks. They are refused by name and never ignored.

use anyhow::bail;
use penstock_conformance::manifest::{Entry, Kind, entries};

use super::flag::Flag;
use super::variables::negated;

/// The manifest's options that none of the server's `flags` spells.
fn missing(flags: &[Flag]) -> impl Iterator<Item = &'static Entry> {
    entries().iter().filter(|entry| {
        entry.kind() == Kind::Option
            && !flags.iter().flat_map(Flag::spellings).any(|s| s == entry.id)
    })
}

/// The refusal of the first flag or variable that `is_given`, which starts with its name.
pub fn refusal(flags: &[Flag], is_given: impl Fn(&str) -> bool) -> Option<String> {
    missing(flags).find_map(|entry| {
        let variables = entry.env.iter().flat_map(|name| [name.clone(), negated(name)]);
        let name = entry.spellings().map(String::from).chain(variables).find(|n| is_given(n))?;
        let note = entry.note.as_deref().unwrap_or_default();
        Some(format!("{name}: this llama-server option is not implemented. {note}"))
    })
}

const GONE: &str = "Removed from llama-server, and refused.";

#[rustfmt::skip]
pub const REMOVED: &[Flag] = &[
    Flag::value(&["--draft", "--draft-n", "--draft-max"], "N", GONE,
        |_, _| bail!("it was removed; use --spec-draft-n-max or --spec-ngram-mod-n-max"))
        .env("LLAMA_ARG_DRAFT_MAX"),
    Flag::value(&["--draft-min", "--draft-n-min"], "N", GONE,
        |_, _| bail!("it was removed; use --spec-draft-n-min or --spec-ngram-mod-n-min"))
        .env("LLAMA_ARG_DRAFT_MIN"),
    Flag::value(&["--spec-ngram-size-n"], "N", GONE,
        |_, _| bail!("it was removed; use the kind's own, such as --spec-ngram-simple-size-n")),
    Flag::value(&["--spec-ngram-size-m"], "N", GONE,
        |_, _| bail!("it was removed; use the kind's own, such as --spec-ngram-simple-size-m")),
    Flag::value(&["--spec-ngram-min-hits"], "N", GONE,
        |_, _| bail!("it was removed; use the kind's own, such as --spec-ngram-simple-min-hits")),
];
