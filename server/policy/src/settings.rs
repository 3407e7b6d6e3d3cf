//! Resolving layers into complete settings, and showing them.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::{Map, Value};

use crate::layer::TWO_CONSTRAINTS;
use crate::parameter::Echo;
use crate::{
    Gbnf, OutputSchema, PARAMETERS, PolicyError, SamplingLayer, Settings, TokenBias, Tokenize,
    Window,
};

/// Which kind of command samples. The two differ only in their windows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Windows default to 64 tokens, and a negative window flag is refused.
    Server,
    /// Windows default to the whole history, which flags spell -1.
    Offline,
}

impl Settings {
    /// The built-in defaults.
    pub fn built_in(mode: Mode) -> Self {
        match mode {
            Mode::Server => Self::default(),
            Mode::Offline => Self {
                repeat_last_n: Window::All,
                dry_penalty_last_n: Window::All,
                ..Self::default()
            },
        }
    }

    /// Lays `layers` over the built-in defaults, lowest first: model metadata, policy, flags.
    pub fn resolve<'a>(
        mode: Mode,
        layers: impl IntoIterator<Item = &'a SamplingLayer>,
    ) -> Result<Self, PolicyError> {
        let mut merged = SamplingLayer::default();
        layers.into_iter().for_each(|layer| merged.merge(layer));
        Self::built_in(mode).with(&merged)
    }

    /// These settings under one more layer, such as a request's.
    pub fn with(&self, layer: &SamplingLayer) -> Result<Self, PolicyError> {
        let mut settings = self.clone();
        settings.overlay(layer);
        settings.validate()?;
        Ok(settings)
    }

    /// Checks every limit. Settings that come from layers have passed already.
    pub fn validate(&self) -> Result<(), PolicyError> {
        let refuse = |field, reason| PolicyError::Field { field, reason };
        for row in PARAMETERS {
            row.slot.check(self, row).map_err(|reason| refuse(row.field, reason))?;
        }
        if self.grammar.0.is_some() && self.json_schema.0.is_some() {
            return Err(refuse("json_schema", TWO_CONSTRAINTS.into()));
        }
        if self.is_constrained() && self.grammar_lazy && self.grammar_triggers.is_empty() {
            let reason = "a lazy grammar needs at least one entry in grammar_triggers";
            return Err(refuse("grammar_lazy", reason.into()));
        }
        Ok(())
    }

    /// Whether a grammar or a JSON schema is set.
    pub fn is_constrained(&self) -> bool {
        self.grammar.0.is_some() || self.json_schema.0.is_some()
    }

    /// The sampler's keys of a result's `generation_settings`, in llama-server's order.
    /// `logit_bias` only holds its place, for [`Self::token_biases`].
    pub fn generation_settings(&self, tokenize: Tokenize) -> Map<String, Value> {
        self.echo(tokenize, |echo| echo != Echo::Nowhere)
    }

    /// The `logit_bias` of a result's `generation_settings`. `end_tokens` are listed as banned under
    /// `ignore_eos`.
    pub fn token_biases(&self, tokenize: Tokenize, end_tokens: &[u32]) -> Vec<TokenBias> {
        let mut biases = TokenBias::totals(&self.logit_bias, tokenize);
        let banned = end_tokens.iter().filter(|_| self.ignore_eos);
        biases.extend(banned.map(|&token| TokenBias { bias: f64::NEG_INFINITY, token }));
        biases
    }

    /// The shorter form that `/props` and `/slots` show, without texts and grammars.
    pub fn props(&self) -> Map<String, Value> {
        self.echo(&|_, _| Vec::new(), |echo| echo == Echo::Everywhere)
    }

    /// A copy with only what [`Self::props`] shows, which leaves out all that can be large.
    #[must_use]
    pub fn brief(&self) -> Self {
        let (mut shown, mut brief) = (SamplingLayer::default(), Self::default());
        let rows = PARAMETERS.iter().filter(|row| row.echo == Echo::Everywhere);
        rows.for_each(|row| row.slot.copy(self, &mut shown));
        brief.overlay(&shown);
        brief
    }

    fn echo(&self, tokenize: Tokenize, shown: impl Fn(Echo) -> bool) -> Map<String, Value> {
        let rows = PARAMETERS.iter().filter(|row| shown(row.echo));
        rows.map(|row| (row.field.to_owned(), row.slot.echo(self, row, tokenize))).collect()
    }

    pub(crate) fn overlay(&mut self, layer: &SamplingLayer) {
        if layer.sets_constraint() {
            (self.grammar, self.json_schema) = (Gbnf(None), OutputSchema(None));
        }
        for row in PARAMETERS {
            row.slot.apply(layer, self);
        }
    }
}

impl Serialize for Settings {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let built_in = Self::default();
        serializer.collect_map(PARAMETERS.iter().filter_map(|row| {
            let value = row.request_value(self);
            (!row.is_sparse || value != row.request_value(&built_in)).then_some((row.field, value))
        }))
    }
}

/// A missing field takes its offline default, so a missing window is the whole history.
impl<'de> Deserialize<'de> for Settings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        SamplingLayer::from_request(&Map::deserialize(deserializer)?)
            .and_then(|layer| Self::resolve(Mode::Offline, [&layer]))
            .map_err(de::Error::custom)
    }
}
