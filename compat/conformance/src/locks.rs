//! Asking as a tenant whose locks overrule part of a request.
//!
//! Such a tenant cannot state another value, so a caller with no locks states it in its place.

use penstock_policy::{Effective, Parameter, Settings};
use serde_json::Value;

use crate::client::Client;
use crate::fields::{Fields, NEVER};
use crate::outcome::{Outcome, Setback};
use crate::route::{Generation, Route};
use crate::subject::{Prompt, Subject};

#[derive(Clone)]
pub(crate) struct Locks {
    /// The settings that a request cannot change: the locked ones, and those that they hold.
    held: Vec<&'static Parameter>,
    /// The service's settings, which the tenant would get if its own were lost.
    pub beneath: Settings,
    /// A caller with no locks, if the gate has a key for one.
    pub stand_in: Option<Client>,
}

impl Locks {
    pub fn new(tenant: &Effective, beneath: Settings, stand_in: Option<Client>) -> Self {
        let held = tenant.entries().filter(|entry| !entry.lock.is_open());
        Self { held: held.map(|entry| entry.parameter).collect(), beneath, stand_in }
    }
}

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
        self.held().fold(fields, |fields, parameter| match self.default_of(parameter) {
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
        locks.stand_in.as_ref().ok_or_else(|| Setback::Unproved(NO_STAND_IN.into()))
    }
}

pub(crate) const NO_STAND_IN: &str = "it takes the gate key, or the key of a tenant with no locks";
