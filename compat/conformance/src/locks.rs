//! Asking as a tenant whose locks overrule part of a request.
//!
//! Such a tenant cannot state another value, so a caller with no locks states it in its place.

use penstock_policy::Parameter;
use serde_json::Value;

use crate::client::Client;
use crate::fields::{Fields, NEVER};
use crate::outcome::{CheckError, Outcome};
use crate::prompt::Prompt;
use crate::route::{Generation, Route};
use crate::subject::Subject;

impl Subject {
    pub fn holds(&self, field: &str) -> bool {
        self.held().any(|parameter| parameter.field == field)
    }

    fn held(&self) -> impl Iterator<Item = &'static Parameter> {
        self.locks.iter().flat_map(|locks| locks.held.iter().copied())
    }

    /// The request without what the locks would overrule.
    pub fn within_locks(&self, fields: Fields) -> Fields {
        self.held().fold(fields, |fields, parameter| fields.without(parameter.field))
    }

    /// The request as the locks are meant to leave it.
    pub fn with_held_values(&self, fields: Fields) -> Fields {
        // A locked grammar or schema drops a request's stop strings too.
        let holds_answer = self.holds("grammar") && self.defaults.is_constrained();
        let stop = Parameter::by_field("stop").filter(|_| holds_answer);
        self.held().chain(stop).fold(fields, |fields, parameter| match self.default_of(parameter) {
            Value::Null => fields.without(parameter.field),
            Value::Array(stops) if parameter.field == "stop" && stops.is_empty() => {
                fields.set("stop", [NEVER])
            }
            value => fields.set(parameter.field, value),
        })
    }

    /// Asks as the caller does who keeps to its locks.
    pub fn ask(&self, route: Route, prompt: &Prompt, fields: &Fields) -> Outcome<Generation> {
        route.generate(&self.client, prompt, self.within_locks(fields.clone()))
    }

    /// Asks so that `value` takes effect, and the locks on the other settings still do.
    pub fn ask_stating(
        &self,
        route: Route,
        prompt: &Prompt,
        fields: &Fields,
        (field, value): (&str, &Value),
    ) -> Outcome<Generation> {
        if !self.holds(field) {
            return self.ask(route, prompt, &fields.clone().set(field, value.clone()));
        }
        let mut fields = self.with_held_values(fields.clone());
        // The stand-in may have other adapters by default, and so other logits.
        if let Some(lora) = Parameter::by_field("lora").filter(|_| !self.defaults.lora.is_empty()) {
            fields = fields.set(lora.field, self.default_of(lora));
        }
        if field == "grammar" {
            fields = fields.without("json_schema");
        }
        route.generate(self.unlocked()?, prompt, fields.set(field, value.clone()))
    }

    /// This caller or, if it has locks, its stand-in.
    pub fn unlocked(&self) -> Outcome<&Client> {
        let Some(locks) = &self.locks else { return Ok(&self.client) };
        locks.stand_in.as_ref().ok_or_else(|| CheckError::Unproved(NO_STAND_IN.into()))
    }
}

pub(crate) const NO_STAND_IN: &str = "it takes the gate key, or the key of a tenant with no locks";
