//! What a request says that its answer must fit, and one attempt at making a grammar of that.

use penstock_budget::Tally;
use penstock_policy::{Gbnf, Settings};
use serde_json::Value;

use super::cfg::Cfg;
use super::compiler::Input;
use super::lowering::{Attempt, Lowering};
use super::meter::{Fault, Meter};
use super::rules::Rules;
use super::scanner::Scanner;
use super::schema::{Document, Options};
use super::{gbnf, lark};
use crate::{SamplingError, Vocabulary};

pub(super) struct Source<'a> {
    /// The request field that errors name.
    pub field: &'static str,
    /// The start of the answer, which the prompt holds.
    pub prefill: String,
    /// A pattern for the text before the body's.
    before: String,
    body: Body<'a>,
}

enum Body<'a> {
    Gbnf(Rules),
    Lark(&'a str),
    Schema(&'a Value),
}

impl<'a> Source<'a> {
    /// With no vocabulary, any token may be named, and the result serves only as a check.
    pub fn read(
        settings: &'a Settings,
        vocabulary: Option<&Vocabulary>,
        tally: &Tally,
    ) -> Result<Option<Self>, SamplingError> {
        let Some(text) = &settings.grammar.0 else {
            let (field, prefill, before) = ("json_schema", String::new(), String::new());
            let body = settings.json_schema.0.as_ref().map(Body::Schema);
            return Ok(body.map(|body| Self { field, prefill, before, body }));
        };
        let (field, mut text) = ("grammar", Scanner::new(text.trim_start_matches('\u{feff}')));
        let mut header = |name| {
            if !text.eat(name) {
                return Ok(String::new());
            }
            tally.charge(2 * text.clone().json().map_or(0, str::len))?;
            let given = text.string().map_err(|reason| SamplingError::Grammar { field, reason });
            given.inspect(|_| _ = text.eat("\n"))
        };
        let (prefill, before) = (header("%prefill")?, header("%before")?);
        let body = match text.rest() {
            text if Gbnf::is_lark(text) => Body::Lark(text),
            text => Body::Gbnf(gbnf::parse(text, vocabulary, tally)?),
        };
        Ok(Some(Self { field, prefill, before, body }))
    }

    pub fn named_tokens(&self) -> Vec<u32> {
        if let Body::Gbnf(rules) = &self.body { rules.named_tokens().collect() } else { Vec::new() }
    }

    /// For each of its schemas, whether that is lenient.
    pub fn leniency(&self) -> Vec<bool> {
        match &self.body {
            Body::Gbnf(rules) => rules.schemas().map(Options::is_lenient).collect(),
            Body::Schema(schema) => vec![Options::is_lenient(schema)],
            Body::Lark(_) => Vec::new(),
        }
    }

    pub fn lower(&self, attempt: Attempt, meter: &Meter) -> Result<Input, Fault> {
        let mut lowering = Lowering::new(meter, attempt);
        let body = match &self.body {
            Body::Lark(text) => return lark::read(text, &self.before, meter).map(Input::Lark),
            Body::Gbnf(rules) => lowering.rules(rules)?,
            Body::Schema(schema) => lowering.schema((schema, &Document::new(schema)), false)?,
        };
        let before =
            (!self.before.is_empty()).then(|| lowering.pattern(&self.before)).transpose()?;
        let mut cfg = lowering.cfg;
        let symbols: Vec<_> = before.map(|it| cfg.lexeme(it)).into_iter().chain([body]).collect();
        cfg.add(Cfg::START, symbols);
        if !cfg.prune(meter)? {
            return Err(Fault::Invalid("no text can complete it".into()));
        }
        cfg.settle(meter).map(|()| Input::Cfg(cfg.into()))
    }
}
