//! Comparing answers in which the model's own logits take part.

use serde_json::{Value, json};

use super::mirror::{self, TOLERANCE};
use crate::draw;
use crate::fields::Fields;
use crate::outcome::{CheckError, Outcome};
use crate::prompt::Prompt;
use crate::route::{Generation, Route};
use crate::subject::Subject;

pub(super) struct Comparison<'a> {
    pub subject: &'a Subject,
    pub route: Route,
    pub prompt: &'a Prompt,
}

/// A request on which a setting was shown to matter.
pub(super) struct Evidence {
    pub prompt: Prompt,
    /// They leave the setting to the server.
    pub fields: Fields,
    /// A field, and a value of it that changes the answer.
    pub rival: (&'static str, Value),
    pub detail: String,
}

impl Comparison<'_> {
    pub fn ask(&self, fields: &Fields) -> Outcome<Generation> {
        self.ask_overriding(fields, &json!({}))
    }

    /// The members of `overrides` are sent even if a lock holds them.
    pub fn ask_overriding(&self, fields: &Fields, overrides: &Value) -> Outcome<Generation> {
        let fields = self.subject.within_locks(self.repeatable(fields)?).with(overrides.clone());
        self.route.generate(&self.subject.client, self.prompt, fields)
    }

    pub fn ask_stating(&self, fields: &Fields, stated: (&str, &Value)) -> Outcome<Generation> {
        self.subject.ask_stating(self.route, self.prompt, &self.repeatable(fields)?, stated)
    }

    /// Requires that omitting a field equals stating this value, and returns the answer.
    pub fn agree(&self, fields: &Fields, field: &str, value: &Value) -> Outcome<Generation> {
        let omitted = fields.clone().without(field);
        self.require_equal(
            || self.ask_stating(&omitted, (field, value)),
            || Ok(self.ask(&omitted)?.described(format!("omitting {field}"))),
            "as when a request states the declared value",
        )
    }

    /// Requires that `test` gets the answer of `control`, streamed or not, and returns that.
    pub fn require_equal(
        &self,
        control: impl Fn() -> Outcome<Generation>,
        test: impl Fn() -> Outcome<Generation>,
        because: &str,
    ) -> Outcome<Generation> {
        let differs = |ours: &Generation, theirs: &Generation| self.difference(ours, theirs);
        let [_, came] = mirror::require_equal(control, test, differs, because)?;
        self.subject.mirror_in((self.route, true), &came, self.subject.is_by_chance())?;
        Ok(came)
    }

    /// Requires the same text from the routes that show no more, unless chance decides it.
    pub fn require_in_text(&self, answer: &Generation) -> Outcome<()> {
        let mut ways = self.subject.other_ways(self.route).filter(|way| way.0 != self.route);
        if self.subject.is_by_chance() {
            return Ok(());
        }
        ways.try_for_each(|way| self.subject.mirror_in(way, answer, false))
    }

    /// Whether stating a value gives another answer than this one.
    pub fn differs(
        &self,
        answer: &Generation,
        fields: &Fields,
        stated: (&str, &Value),
    ) -> Outcome<bool> {
        Ok(self.difference(answer, &self.ask_stating(fields, stated)?).is_some())
    }

    pub fn evidence(&self, fields: Fields, rival: (&'static str, Value), detail: &str) -> Evidence {
        let fields = fields.without(rival.0);
        Evidence { prompt: self.prompt.clone(), fields, rival, detail: detail.into() }
    }

    fn repeatable(&self, fields: &Fields) -> Outcome<Fields> {
        if !self.subject.is_by_chance() {
            return Ok(fields.clone());
        }
        let defaults = &self.subject.defaults;
        let xtc = self.subject.with_held_values(fields.clone()).get("xtc_probability").as_f64();
        let xtc = xtc.unwrap_or(defaults.xtc_probability.into());
        if defaults.is_constrained() || xtc > 0.0 && xtc < 1.0 {
            return Err(CheckError::Unproved(LEFT_TO_CHANCE.into()));
        }
        Ok(fields.clone().set("n_predict", 1))
    }

    /// Refuses a proof whose own setting brings chance in, where the seed is locked at random.
    pub fn require_repeatable(&self, field: &str) -> Outcome<()> {
        if self.subject.is_by_chance() && field == "xtc_probability" {
            return Err(CheckError::Unproved(LEFT_TO_CHANCE.into()));
        }
        Ok(())
    }

    fn difference(&self, ours: &Generation, theirs: &Generation) -> Option<[String; 2]> {
        if self.subject.is_by_chance() {
            draw::parting(&ours.draws, &theirs.draws, TOLERANCE)?;
        }
        draw::difference(&ours.draws, &theirs.draws, TOLERANCE)
            .or_else(|| self.different_texts(ours, theirs))
    }

    /// A chat drops the space after a reasoning block, which a locked answer does not have.
    pub fn different_texts(&self, ours: &Generation, theirs: &Generation) -> Option<[String; 2]> {
        let is_alike =
            self.route == Route::Chat && ours.text.trim_start() == theirs.text.trim_start();
        mirror::different_texts(ours, theirs).filter(|_| !is_alike)
    }
}

const LEFT_TO_CHANCE: &str = "the seed is locked at random, so no answer can be repeated";
