//! Logit biases.

use std::collections::HashMap;

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::number::as_written;
use super::{
    Kind, MAX_COUNT, MAX_DECLARED_BIASES, MAX_DECLARED_MAGNITUDE, MAX_DECLARED_TEXT, Reading,
    Setting, Tokenize, declared_list, declared_text, expected, wrong_type,
};
use crate::Parameter;
use crate::flags::FlagValue;

/// An amount added to some logits. Negative infinity bans the tokens.
#[derive(Debug, Clone, PartialEq)]
pub struct LogitBias {
    pub target: BiasTarget,
    pub bias: f32,
}

/// The tokens that a bias applies to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum BiasTarget {
    Token(u32),
    /// Every token of this text, with no special tokens added or parsed.
    Text(String),
}

/// One token's bias, as a result echoes it. A ban is written as null.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct TokenBias {
    pub bias: f64,
    pub token: u32,
}

impl TokenBias {
    /// Each token once, where it first occurs, with the sum that the sampler adds. So the list is no
    /// longer than the vocabulary, whatever the texts.
    pub(crate) fn totals(biases: &[LogitBias], tokenize: Tokenize) -> Vec<Self> {
        let (mut totals, mut places) = (Vec::new(), HashMap::new());
        for entry in biases {
            for token in entry.tokens(tokenize) {
                let place = *places.entry(token).or_insert_with(|| {
                    totals.push(Self { bias: -0.0, token });
                    totals.len() - 1
                });
                totals[place].bias = (totals[place].bias as f32 + entry.bias).min(f32::MAX).into();
            }
        }
        totals
    }
}

impl LogitBias {
    pub fn tokens(&self, tokenize: Tokenize) -> Vec<u32> {
        match &self.target {
            BiasTarget::Token(token) => vec![*token],
            BiasTarget::Text(text) => tokenize(text, false),
        }
    }

    pub fn bans(&self) -> bool {
        self.bias == f32::NEG_INFINITY
    }

    /// Reads a request's entry, or gives `None` for a malformed one.
    fn from_pair(key: &Value, bias: &Value) -> Reading<Option<Self>> {
        let bias = match (bias, bias.as_f64()) {
            (Value::Bool(false), _) => f32::NEG_INFINITY,
            (_, Some(bias)) => bias as f32,
            _ => return Ok(None),
        };
        let target = match key {
            Value::String(text) => BiasTarget::Text(text.clone()),
            Value::Number(id) if !id.is_f64() => token(key)?,
            _ => return Ok(None),
        };
        Ok(Some(Self { target, bias }))
    }

    fn from_entry(entry: &Value) -> Reading<Self> {
        let form = "token or text, with bias or \"ban: true\", as in {token: 15043, bias: 1.5}";
        let keys = entry.as_object().filter(|keys| keys.len() == 2);
        let get = |key| keys.and_then(|keys| keys.get(key));
        let target = match (get("token"), get("text")) {
            (Some(id), None) => token(id)?,
            (None, Some(text)) => BiasTarget::Text(declared_text(text, MAX_DECLARED_TEXT)?),
            _ => return Err(expected(form, entry)),
        };
        let most = MAX_DECLARED_MAGNITUDE;
        let bias = match (get("bias"), get("ban")) {
            (Some(bias), None) => (bias.as_f64().filter(|bias| bias.abs() <= most))
                .ok_or_else(|| expected(&format!("a bias from -{most} to {most}"), bias))?,
            (None, Some(Value::Bool(true))) => f64::NEG_INFINITY,
            _ => return Err(expected(form, entry)),
        };
        Ok(Self { target, bias: bias as f32 })
    }

    fn key(&self) -> (&'static str, Value) {
        match &self.target {
            BiasTarget::Token(token) => ("token", json!(token)),
            BiasTarget::Text(text) => ("text", json!(text)),
        }
    }
}

fn token(id: &Value) -> Reading<BiasTarget> {
    (id.as_u64().filter(|&id| id <= MAX_COUNT as u64))
        .map(|id| BiasTarget::Token(id as u32))
        .ok_or_else(|| format!("{id} is not a token id"))
}

impl Setting for Vec<LogitBias> {
    const KIND: Kind = Kind::LogitBias;

    fn from_request(value: &Value, _: &Parameter) -> Reading<Option<Self>> {
        let from_array = |entry: &Value| match entry.as_array().map(Vec::as_slice) {
            Some([key, bias]) => LogitBias::from_pair(key, bias),
            _ => Ok(None),
        };
        let from_object = |(key, bias): (&String, &Value)| {
            LogitBias::from_pair(&key.parse::<i64>().map_or(json!(key), Value::from), bias)
        };
        let biases: Vec<_> = match value {
            Value::Array(entries) => entries.iter().map(from_array).collect(),
            Value::Object(entries) => entries.iter().map(from_object).collect(),
            _ => Err(wrong_type("array or object", value)),
        }?;
        if biases.contains(&None) {
            tracing::warn!("skipping the malformed entries of logit_bias");
        }
        Ok(Some(biases.into_iter().flatten().collect()))
    }

    fn from_declaration(value: &Value, _: &Parameter) -> Reading<Self> {
        let biases = declared_list(value, "[{token: 15043, bias: 1.5}]", LogitBias::from_entry)?;
        if biases.len() > MAX_DECLARED_BIASES {
            return Err(format!("at most {MAX_DECLARED_BIASES} entries are allowed"));
        }
        Ok(biases)
    }

    fn from_flag(flag: FlagValue, earlier: Option<&Self>, _: &Parameter) -> Reading<Option<Self>> {
        let parse = || {
            let (id, bias) = flag.raw.split_at(flag.raw.find(['+', '-'])?);
            let target = token(&id.trim().parse::<u64>().ok()?.into()).ok()?;
            Some(LogitBias { target, bias: bias.trim().parse().ok()? })
        };
        let bias = parse().ok_or_else(|| {
            format!("expected a form such as 15043+1.5 or 15043-inf, but got {:?}", flag.raw)
        })?;
        Ok(Some(earlier.into_iter().flatten().cloned().chain([bias]).collect()))
    }

    fn to_declaration(&self) -> Value {
        let entry = |bias: &LogitBias| {
            let amount = if bias.bans() {
                ("ban", json!(true))
            } else {
                ("bias", json!(as_written(bias.bias)))
            };
            Map::from_iter([bias.key(), amount].map(|(key, value)| (key.to_owned(), value)))
        };
        self.iter().map(entry).collect()
    }

    fn to_request(&self, _: &Parameter) -> Value {
        let pair = |bias: &LogitBias| {
            let amount = if bias.bans() { json!(false) } else { json!(as_written(bias.bias)) };
            json!([bias.key().1, amount])
        };
        self.iter().map(pair).collect()
    }

    fn echo(&self, _: &Parameter, _: Tokenize) -> Value {
        Value::Null
    }

    fn check(&self, _: &Parameter) -> Reading<()> {
        match self.iter().find(|bias| !bias.bias.is_finite() && !bias.bans()) {
            Some(bias) => {
                Err(format!("the bias of {} must be finite, but got {}", bias.key().1, bias.bias))
            }
            None => Ok(()),
        }
    }
}
