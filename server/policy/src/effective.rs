//! What one caller's requests start from: each setting's value, its source and its lock.

use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::{
    AdapterUse, AllowedAdapters, BiasTarget, Lock, LogitBias, Mode, PARAMETERS, Parameter, Policy,
    PolicyError, SamplingLayer, Settings, Tenant, TenantLimits, Tokenize,
};

/// The layers that a server has besides its policy. All are empty by default.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ServerLayers {
    /// From the model's metadata.
    pub model: SamplingLayer,
    pub flags: SamplingLayer,
    /// The adapters that apply where no layer lists any.
    pub adapters: Vec<AdapterUse>,
}

/// The layer that gave a setting its value, lowest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    BuiltIn,
    Model,
    Policy,
    Flags,
    Tenant,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Effective {
    pub settings: Settings,
    pub limits: TenantLimits,
    pub adapters: AllowedAdapters,
    locked: Vec<&'static Parameter>,
    /// One for each of [`PARAMETERS`].
    origins: Vec<Origin>,
}

/// One setting that can be declared.
#[derive(Debug, Clone, PartialEq)]
pub struct EffectiveSetting {
    pub parameter: &'static Parameter,
    /// As a request would state it.
    pub value: Value,
    pub origin: Origin,
    pub lock: Lock,
}

impl Policy {
    /// The settings of `tenant` on a server, or with `None` those of the service itself.
    pub fn effective(
        &self,
        tenant: Option<&Tenant>,
        server: &ServerLayers,
    ) -> Result<Effective, PolicyError> {
        let ours = self.layer();
        let mut theirs = tenant.map(|tenant| self.own_layer_of(tenant)).unwrap_or_default();
        let declared = theirs.lora.as_ref().or(ours.lora.as_ref());
        let applied = declared.unwrap_or(&server.adapters);
        let adapters = match tenant.map(|tenant| &tenant.adapters) {
            None => AllowedAdapters::All,
            Some(Some(ids)) => AllowedAdapters::Only(ids.clone()),
            Some(None) => AllowedAdapters::applied_by(applied),
        };
        theirs.lora = adapters.restrict(applied).or(theirs.lora);
        let layers = [
            (Origin::Model, &server.model),
            (Origin::Policy, &ours),
            (Origin::Flags, &server.flags),
            (Origin::Tenant, &theirs),
        ];
        let origin = |row: &Parameter| {
            let is_constraint = matches!(row.field, "grammar" | "json_schema");
            let sets = |layer: &SamplingLayer| {
                row.slot.is_set(layer) || is_constraint && layer.sets_constraint()
            };
            layers.iter().rfind(|(_, layer)| sets(layer)).map_or(Origin::BuiltIn, |found| found.0)
        };
        Ok(Effective {
            settings: Settings::resolve(Mode::Server, layers.map(|(_, layer)| layer))?,
            limits: tenant.map(|tenant| tenant.limits).unwrap_or_default(),
            adapters,
            locked: tenant.map(|tenant| tenant.locked.clone()).unwrap_or_default(),
            origins: PARAMETERS.iter().map(origin).collect(),
        })
    }
}

impl Effective {
    pub fn lock(&self, row: &Parameter) -> Lock {
        Lock::of(row, &self.locked)
    }

    /// Every setting that can be declared, in the table's order.
    pub fn entries(&self) -> impl Iterator<Item = EffectiveSetting> {
        let rows = PARAMETERS.iter().zip(&self.origins).filter(|(row, _)| row.name.is_some());
        rows.map(|(parameter, &origin)| EffectiveSetting {
            parameter,
            value: parameter.request_value(&self.settings),
            origin,
            lock: self.lock(parameter),
        })
    }

    /// [`Self::entries`] as `/props` shows them, by request field.
    pub fn props(&self) -> Map<String, Value> {
        let describe = |EffectiveSetting { parameter, value, origin, lock }| {
            let mut entry = json!({"value": value, "source": origin, "locked": !lock.is_open()});
            if let Lock::HeldBy(other) = lock {
                entry["locked_by"] = other.field.into();
            }
            (parameter.field.to_owned(), entry)
        };
        self.entries().map(describe).collect()
    }

    /// Whether every answer must follow a grammar or schema that no request can change.
    pub fn locks_answer(&self) -> bool {
        self.locks("grammar") && self.settings.is_constrained()
    }

    /// Whether what a request says of this setting is ignored, so that even a bad value does no harm.
    pub fn overrules(&self, row: &Parameter) -> bool {
        match row.field {
            // A stop or a ban could cut a locked answer short, and a token that is shown could add to it.
            "stop" | "stop_token_ids" | "bad_words" | "allowed_token_ids" | "preserved_tokens"
                if self.locks_answer() =>
            {
                true
            }
            // Locked reverse prompts add to a request's.
            "stop" => false,
            _ => !self.lock(row).is_open(),
        }
    }

    /// What the locks leave of a request's layer.
    pub fn apply_locks(
        &self,
        mut layer: SamplingLayer,
        tokenize: Tokenize,
        end_tokens: &[u32],
    ) -> Result<SamplingLayer, PolicyError> {
        PARAMETERS
            .iter()
            .filter(|row| self.overrules(row))
            .for_each(|row| row.slot.clear(&mut layer));
        if let Some(id) = self.adapters.first_forbidden(layer.lora.as_deref().unwrap_or_default()) {
            return Err(PolicyError::AdapterForbidden(id));
        }
        if let Some(stops) = layer.stop.as_mut().filter(|_| self.locks("stop")) {
            stops.retain(|stop| !self.settings.stop.contains(stop));
            stops.extend(self.settings.stop.iter().cloned());
        }
        if self.locked.iter().any(|row| row.field == "ignore_eos") {
            spare_end_tokens(&mut layer, tokenize, end_tokens);
        }
        Ok(layer)
    }

    /// The policy under which a bare request samples as this one does. It leaves out what is built
    /// in, and fails on a value that only a request may give.
    pub fn declaration(&self, asked: &SamplingLayer) -> Result<Policy, PolicyError> {
        let settings = self.settings.with(asked)?;
        let mut sampling = SamplingLayer::default();
        for (row, &origin) in PARAMETERS.iter().zip(&self.origins) {
            if origin != Origin::BuiltIn || row.slot.is_set(asked) {
                row.slot.copy(&settings, &mut sampling);
            }
        }
        sampling.grammar.take_if(|grammar| grammar.0.is_none());
        sampling.json_schema.take_if(|schema| schema.0.is_none());
        let policy = Policy { sampling, reverse_prompts: settings.stop, ..Policy::default() };
        Policy::from_yaml(&policy.to_yaml())
    }

    pub fn locks(&self, field: &str) -> bool {
        Parameter::by_field(field).is_some_and(|row| !self.lock(row).is_open())
    }
}

/// Whatever keeps an end token from being drawn is `ignore_eos` by another name.
fn spare_end_tokens(layer: &mut SamplingLayer, tokenize: Tokenize, end_tokens: &[u32]) {
    if let Some(biases) = &mut layer.logit_bias {
        biases.retain(|LogitBias { target, bias }| {
            !matches!(target, BiasTarget::Token(id) if *bias < 0.0 && end_tokens.contains(id))
        });
    }
    if let Some(words) = &mut layer.bad_words {
        let bans_end = |tokens: &Vec<u32>| tokens.last().is_some_and(|id| end_tokens.contains(id));
        words.retain(|word| !word.spellings(tokenize).iter().any(bans_end));
    }
    if let Some(allowed) = &mut layer.allowed_token_ids {
        allowed.extend(end_tokens);
    }
}
