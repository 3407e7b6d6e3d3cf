//! One row of the table, and its typed place in a layer and in the settings.

use serde_json::Value;

use crate::flags::{Flag, FlagValue};
use crate::kinds::{Kind, Reading, Setting, Tokenize};
use crate::{PARAMETERS, SamplingLayer, Settings};

/// What a parameter accepts. A declaration refuses whatever a request would have adjusted.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Limits {
    /// Any finite value.
    None,
    /// A value outside these bounds moves to the nearer one.
    Clamp(f64, f64),
    /// A value outside these bounds is refused.
    Refuse(f64, f64),
    /// A value of 0 or less is refused.
    Positive,
    /// A value below this leaves the default in place.
    DefaultBelow(f64),
    /// A list with more entries is refused.
    Items(usize),
}

/// Where `generation_settings` shows a parameter.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Echo {
    Everywhere,
    Results,
    ResultsAsIds,
    Nowhere,
}

/// A sampler parameter, with every name that it goes by.
#[expect(clippy::struct_excessive_bools, reason = "they are independent")]
pub struct Parameter {
    /// Its request field, which is also its name in [`Settings`].
    pub field: &'static str,
    /// Other request fields. The first one that is not null wins.
    pub field_aliases: &'static [&'static str],
    /// Its key in a policy or a resource, unless only a request can set it.
    pub name: Option<&'static str>,
    pub flags: &'static [Flag],
    pub help: &'static str,
    pub limits: Limits,
    /// Its GGUF key, after `general.sampling.`.
    pub(crate) metadata_key: Option<&'static str>,
    pub(crate) beside_sampling: bool,
    /// The other fields that could undo a lock on it.
    pub(crate) held: &'static [&'static str],
    /// Whether a stage of the chain reads it.
    pub(crate) is_in_chain: bool,
    pub(crate) never_empty_in_requests: bool,
    /// Whether stored and hashed settings leave it out until something sets it, so that those of a
    /// service which does not use it stay the same from one version to the next.
    pub(crate) is_sparse: bool,
    pub(crate) echo: Echo,
    pub(crate) slot: &'static dyn Slot,
}

impl Parameter {
    /// Finds the parameter behind a request field or one of its aliases.
    pub fn by_field(field: &str) -> Option<&'static Self> {
        PARAMETERS.iter().find(|row| row.fields().any(|known| known == field))
    }

    /// Finds the parameter that a policy declares under this key.
    pub fn by_name(name: &str) -> Option<&'static Self> {
        PARAMETERS.iter().find(|row| row.name == Some(name))
    }

    /// Finds the parameter that a flag sets. After `--`, underscores equal dashes.
    pub fn by_flag(flag: &str) -> Option<&'static Self> {
        PARAMETERS.iter().find(|row| row.flags.iter().any(|known| known.is_spelled(flag)))
    }

    pub fn kind(&self) -> Kind {
        self.slot.kind()
    }

    /// Its key from the top of a policy or a spec, such as `sampling.topK`.
    pub fn path(&self) -> Option<String> {
        let parent = if self.beside_sampling { "" } else { "sampling." };
        self.name.map(|name| format!("{parent}{name}"))
    }

    /// Its value in `settings`, as a request would state it.
    pub fn request_value(&self, settings: &Settings) -> Value {
        self.slot.request_value(settings, self)
    }

    /// Its request field, and then the aliases.
    pub fn fields(&self) -> impl Iterator<Item = &'static str> {
        std::iter::once(self.field).chain(self.field_aliases.iter().copied())
    }

    /// The rows that a policy can set, each with its key.
    pub(crate) fn declarable() -> impl Iterator<Item = (&'static str, &'static Self)> {
        PARAMETERS.iter().filter_map(|row| Some((row.name?, row)))
    }

    /// The rows that `sampling` holds, each with its key.
    pub(crate) fn in_sampling() -> impl Iterator<Item = (&'static str, &'static Self)> {
        Self::declarable().filter(|(_, row)| !row.beside_sampling)
    }

    pub(crate) fn reverse_prompts() -> &'static Self {
        Self::by_field("stop").expect("the table has a row for stop strings")
    }
}

/// The words that the table is written in.
impl Parameter {
    pub(crate) const fn new(
        field: &'static str,
        help: &'static str,
        slot: &'static dyn Slot,
    ) -> Self {
        Self {
            field,
            field_aliases: &[],
            name: None,
            flags: &[],
            help: help.trim_ascii(),
            limits: Limits::None,
            metadata_key: None,
            beside_sampling: false,
            held: &[],
            is_in_chain: true,
            never_empty_in_requests: false,
            is_sparse: false,
            echo: Echo::Everywhere,
            slot,
        }
    }

    pub(crate) const fn declared(self, name: &'static str) -> Self {
        Self { name: Some(name), ..self }
    }

    pub(crate) const fn declared_beside_sampling(self, name: &'static str) -> Self {
        Self { name: Some(name), beside_sampling: true, ..self }
    }

    pub(crate) const fn with_flags(self, flags: &'static [Flag]) -> Self {
        Self { flags, ..self }
    }

    pub(crate) const fn aliased(self, field_aliases: &'static [&'static str]) -> Self {
        Self { field_aliases, ..self }
    }

    pub(crate) const fn metadata(self, key: &'static str) -> Self {
        Self { metadata_key: Some(key), ..self }
    }

    pub(crate) const fn lock_holds(self, held: &'static [&'static str]) -> Self {
        Self { held, ..self }
    }

    pub(crate) const fn outside_chain(self) -> Self {
        Self { is_in_chain: false, ..self }
    }

    pub(crate) const fn limited(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    pub(crate) const fn never_empty_in_requests(self) -> Self {
        Self { never_empty_in_requests: true, ..self }
    }

    pub(crate) const fn sparse(self) -> Self {
        Self { is_sparse: true, echo: Echo::Nowhere, ..self }
    }

    pub(crate) const fn results_only(self) -> Self {
        Self { echo: Echo::Results, ..self }
    }

    pub(crate) const fn echoed_as_ids(self) -> Self {
        Self { echo: Echo::ResultsAsIds, ..self }
    }

    pub(crate) const fn never_echoed(self) -> Self {
        Self { echo: Echo::Nowhere, ..self }
    }
}

impl PartialEq for Parameter {
    fn eq(&self, other: &Self) -> bool {
        self.field == other.field
    }
}

impl std::fmt::Debug for Parameter {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(self.field)
    }
}

/// Where a value comes from, which decides how it is read.
#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    Request(&'a Value),
    Declaration(&'a Value),
    Flag(FlagValue<'a>),
}

/// A row's field in the layer and the settings, with its type erased.
pub(crate) trait Slot: Sync {
    fn kind(&self) -> Kind;
    fn read(&self, source: Source, row: &Parameter, layer: &mut SamplingLayer) -> Reading<()>;
    fn is_set(&self, layer: &SamplingLayer) -> bool;
    fn clear(&self, layer: &mut SamplingLayer);
    fn merge(&self, upper: &SamplingLayer, lower: &mut SamplingLayer);
    fn apply(&self, layer: &SamplingLayer, settings: &mut Settings);
    fn copy(&self, settings: &Settings, layer: &mut SamplingLayer);
    fn check(&self, settings: &Settings, row: &Parameter) -> Reading<()>;
    fn declared_value(&self, layer: &SamplingLayer) -> Option<Value>;
    fn request_value(&self, settings: &Settings, row: &Parameter) -> Value;
    fn echo(&self, settings: &Settings, row: &Parameter, tokenize: Tokenize) -> Value;
}

pub(crate) struct TypedSlot<T> {
    pub layer: fn(&SamplingLayer) -> &Option<T>,
    pub layer_mut: fn(&mut SamplingLayer) -> &mut Option<T>,
    pub settings: fn(&Settings) -> &T,
    pub settings_mut: fn(&mut Settings) -> &mut T,
}

impl<T: Setting> Slot for TypedSlot<T> {
    fn kind(&self) -> Kind {
        T::KIND
    }

    fn read(&self, source: Source, row: &Parameter, layer: &mut SamplingLayer) -> Reading<()> {
        let place = (self.layer_mut)(layer);
        let value = match source {
            Source::Request(value) => T::from_request(value, row)?,
            Source::Declaration(value) => Some(T::from_declaration(value, row)?),
            Source::Flag(flag) => T::from_flag(flag, place.as_ref(), row)?,
        };
        if let Some(value) = value {
            value.check(row)?;
            *place = Some(value);
        }
        Ok(())
    }

    fn is_set(&self, layer: &SamplingLayer) -> bool {
        (self.layer)(layer).is_some()
    }

    fn clear(&self, layer: &mut SamplingLayer) {
        *(self.layer_mut)(layer) = None;
    }

    fn merge(&self, upper: &SamplingLayer, lower: &mut SamplingLayer) {
        if let Some(value) = (self.layer)(upper) {
            *(self.layer_mut)(lower) = Some(value.clone());
        }
    }

    fn apply(&self, layer: &SamplingLayer, settings: &mut Settings) {
        if let Some(value) = (self.layer)(layer) {
            (self.settings_mut)(settings).clone_from(value);
        }
    }

    fn copy(&self, settings: &Settings, layer: &mut SamplingLayer) {
        *(self.layer_mut)(layer) = Some((self.settings)(settings).clone());
    }

    fn check(&self, settings: &Settings, row: &Parameter) -> Reading<()> {
        (self.settings)(settings).check(row)
    }

    fn declared_value(&self, layer: &SamplingLayer) -> Option<Value> {
        (self.layer)(layer).as_ref().map(T::to_declaration)
    }

    fn request_value(&self, settings: &Settings, row: &Parameter) -> Value {
        (self.settings)(settings).to_request(row)
    }

    fn echo(&self, settings: &Settings, row: &Parameter, tokenize: Tokenize) -> Value {
        (self.settings)(settings).echo(row, tokenize)
    }
}
