//! llama-server's options that the parser lacks. They are refused by name and never ignored, unless
//! they ask for what is already so.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use penstock_conformance::manifest::{Entry, Kind, entries};

use super::Options;
use super::flag::Flag;
use super::variables::{OFF, negated};

/// The manifest's options that none of the server's `flags` spells.
fn missing(flags: &[Flag]) -> impl Iterator<Item = &'static Entry> {
    entries().iter().filter(|entry| {
        entry.kind() == Kind::Option
            && !flags.iter().flat_map(Flag::spellings).any(|s| s == entry.id)
    })
}

/// Each flag or variable that `is_given`, with its option.
pub fn given(flags: &[Flag], is_given: impl Fn(&str) -> bool) -> Vec<(String, &'static Entry)> {
    let names = missing(flags).flat_map(|entry| {
        let variables = entry.env.iter().flat_map(|name| [name.clone(), negated(name)]);
        entry.spellings().map(String::from).chain(variables).map(move |name| (name, entry))
    });
    names.filter(|(name, _)| is_given(name)).collect()
}

pub fn refusal(name: &str, entry: &Entry) -> String {
    let note = entry.note.as_deref().unwrap_or_default();
    format!("{name}: this llama-server option is not implemented. {note}")
}

/// Accepts an option only if it asks for what is already so. A switch may come with no `value`.
pub fn apply(name: &str, entry: &Entry, value: Option<&str>, options: &mut Options) -> Result<()> {
    let is_negation = name.starts_with("--no-") || name.starts_with("LLAMA_ARG_NO_");
    let is_already_so = match (entry.id.as_str(), value) {
        (_, Some("")) => true,
        _ if is_negation => true,
        (_, Some(word)) if entry.values == 0 => OFF.contains(&word),
        ("--override-tensor" | "--spec-draft-override-tensor", Some(rules)) => {
            options.device.keeps_tensors_on_cpu = Some(name.into());
            rules.split(',').all(|rule| rule.ends_with("=CPU"))
        }
        ("--numa", Some("numactl")) => true,
        ("--numa", Some("distribute" | "isolate")) => {
            !Path::new("/sys/devices/system/node/node1").exists()
        }
        // There is one model.
        ("--models-max", Some(count)) => count.parse::<i32>().is_ok(),
        ("--ui-config" | "--mcp-servers-json", Some(json)) => json.trim() == "{}",
        _ => false,
    };
    ensure!(is_already_so, refusal(name, entry));
    options.remarks.push(format!("{name} has no effect. It asks for what is already so."));
    Ok(())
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
