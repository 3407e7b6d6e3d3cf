//! What a flag is, and the readers of its values.

use std::fmt::Display;
use std::str::FromStr;

use anyhow::{Result, anyhow, bail};
use penstock_policy::{FlagInput, PARAMETERS};

use super::Options;

#[derive(Clone, Copy)]
pub struct Flag {
    pub names: &'static [&'static str],
    pub env: Option<&'static str>,
    pub help: &'static str,
    /// A further sentence of help.
    pub note: &'static str,
    pub action: Action,
    /// Its action only checks the value, and its help says why that is enough.
    pub is_no_op: bool,
    pub empty: Empty,
}

/// What an empty value means. Deployments leave a value empty to give none.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Empty {
    /// One of llama-server's variables is then unset. An argument is read as any other.
    UnsetVariable,
    Unset,
    /// It is read wherever it comes from, since the default would let more callers in.
    Read,
}

#[derive(Clone, Copy)]
pub enum Action {
    Switch(fn(&mut Options)),
    /// On by the flag's names, and off by `negations`.
    Toggle {
        negations: &'static [&'static str],
        set: fn(&mut Options, bool) -> Result<()>,
    },
    Value {
        placeholder: &'static str,
        set: fn(&mut Options, &str) -> Result<()>,
    },
    /// The parameter table reads it, once `--no-escape` has had its chance to appear.
    Sampler(FlagInput),
}

impl Flag {
    const fn new(names: &'static [&'static str], help: &'static str, action: Action) -> Self {
        Self {
            names,
            env: None,
            help,
            note: "",
            action,
            is_no_op: false,
            empty: Empty::UnsetVariable,
        }
    }

    pub const fn switch(
        names: &'static [&'static str],
        help: &'static str,
        set: fn(&mut Options),
    ) -> Self {
        Self::new(names, help, Action::Switch(set))
    }

    pub const fn toggle(
        names: &'static [&'static str],
        negations: &'static [&'static str],
        help: &'static str,
        set: fn(&mut Options, bool) -> Result<()>,
    ) -> Self {
        Self::new(names, help, Action::Toggle { negations, set })
    }

    pub const fn value(
        names: &'static [&'static str],
        placeholder: &'static str,
        help: &'static str,
        set: fn(&mut Options, &str) -> Result<()>,
    ) -> Self {
        Self::new(names, help, Action::Value { placeholder, set })
    }

    pub const fn env(self, variable: &'static str) -> Self {
        Self { env: Some(variable), ..self }
    }

    pub const fn empty(self, empty: Empty) -> Self {
        Self { empty, ..self }
    }

    pub fn samplers() -> impl Iterator<Item = Self> {
        PARAMETERS.iter().flat_map(|row| {
            row.flags.iter().map(|flag| Self {
                names: flag.names,
                env: flag.env,
                help: row.help,
                note: flag.note,
                action: Action::Sampler(flag.input),
                is_no_op: false,
                empty: Empty::UnsetVariable,
            })
        })
    }

    pub fn negations(&self) -> &'static [&'static str] {
        match self.action {
            Action::Toggle { negations, .. } => negations,
            _ => &[],
        }
    }

    pub fn spellings(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.names.iter().chain(self.negations()).copied()
    }

    /// What the help shows for its value, if it takes one.
    pub fn placeholder(&self) -> Option<&'static str> {
        match self.action {
            Action::Value { placeholder, .. } => Some(placeholder),
            Action::Sampler(FlagInput::Value) => Some("VALUE"),
            Action::Sampler(FlagInput::File) => Some("FILE"),
            _ => None,
        }
    }
}

/// Stores a value that its type knows how to read.
pub fn parsed<T: FromStr<Err: Display>>(place: &mut Option<T>, text: &str) -> Result<()> {
    *place = Some(text.parse().map_err(|error| anyhow!("{error}"))?);
    Ok(())
}

/// Reads a whole number from `min` to `max`.
pub fn whole(text: &str, min: usize, max: usize) -> Result<usize> {
    match text.trim().parse() {
        Ok(number) if (min..=max).contains(&number) => Ok(number),
        _ => bail!("expected a whole number from {min} to {max}, but got {text:?}"),
    }
}

/// Stores a [`whole`] number.
pub fn number(place: &mut Option<usize>, text: &str, min: usize, max: usize) -> Result<()> {
    *place = Some(whole(text, min, max)?);
    Ok(())
}

/// Stores a whole number of MiB, as bytes.
pub fn mebibytes(place: &mut Option<u64>, text: &str) -> Result<()> {
    *place = Some((whole(text, 1, i32::MAX as usize)? as u64) << 20);
    Ok(())
}

/// As [`number`], but the words in `unset` ask for the default.
pub fn number_unless(
    unset: &[&str],
    place: &mut Option<usize>,
    text: &str,
    min: usize,
    max: usize,
) -> Result<()> {
    if unset.contains(&text.trim()) {
        *place = None;
        return Ok(());
    }
    number(place, text, min, max)
}

/// Splits at commas outside double quotes. Within quotes, `""` is one quote.
pub fn comma_separated(text: &str) -> impl Iterator<Item = String> {
    let (mut items, mut item) = (Vec::new(), String::new());
    let mut quoted = false;
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '"' if quoted && characters.next_if_eq(&'"').is_some() => item.push('"'),
            '"' if quoted || item.is_empty() => quoted = !quoted,
            ',' if !quoted => items.push(std::mem::take(&mut item)),
            other => item.push(other),
        }
    }
    items.into_iter().chain([item]).filter(|item| !item.is_empty())
}
