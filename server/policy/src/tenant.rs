//! A tenant, as a policy or a resource declares it.

use serde::de::{Error, MapAccess};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::adapters::AllowedAdapters;
use crate::declaration::{meant_parameter, read_reverse_prompts};
use crate::kinds::{MAX_COUNT, Reading, expected};
use crate::lists::repeated;
use crate::mapping::{self, Mapping, Scalar, Validated};
use crate::suggest::did_you_mean;
use crate::{Parameter, SamplingLayer};

pub const MAX_TENANTS: usize = 512;
pub(crate) const MAX_NAME: usize = 63;
pub(crate) const MAX_ADAPTERS: usize = 1024;

/// Those who call with one set of keys.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Tenant {
    /// It also names a file and labels metrics, so it has only letters, digits, `-`, `_` and `.`.
    pub name: String,
    #[serde(skip_serializing_if = "SamplingLayer::is_empty")]
    pub sampling: SamplingLayer,
    /// They replace the service's. An empty list leaves the tenant with none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reverse_prompts: Option<Vec<String>>,
    /// The settings that a request cannot change, whichever layer gave them their value.
    #[serde(skip_serializing_if = "Vec::is_empty", serialize_with = "names")]
    pub locked: Vec<&'static Parameter>,
    /// The adapters that it may use, by id. When absent, those that it gets without asking.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adapters: Option<Vec<usize>>,
    #[serde(skip_serializing_if = "TenantLimits::is_unlimited")]
    pub limits: TenantLimits,
}

/// What a tenant may use. Whatever is absent has no limit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TenantLimits {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_tokens: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub concurrent_requests: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens_per_minute: Option<u32>,
}

impl Tenant {
    /// All that the tenant sets, with the reverse prompts as `stop`.
    pub(crate) fn layer(&self) -> SamplingLayer {
        SamplingLayer { stop: self.reverse_prompts.clone(), ..self.sampling.clone() }
    }
}

impl TenantLimits {
    pub fn is_unlimited(&self) -> bool {
        *self == Self::default()
    }

    /// Whether any limit spans requests, and so servers.
    pub fn has_quota(&self) -> bool {
        self.concurrent_requests.is_some() || self.tokens_per_minute.is_some()
    }

    /// The most tokens in an answer that asked for `wanted`, where `None` is no limit.
    pub fn cap(&self, wanted: Option<usize>) -> Option<usize> {
        wanted.into_iter().chain(self.max_tokens.map(|most| most as usize)).min()
    }
}

fn names<S: Serializer>(rows: &[&Parameter], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(rows.iter().filter_map(|row| row.name))
}

#[derive(Default)]
struct Partial {
    name: Option<String>,
    sampling: Option<SamplingLayer>,
    reverse_prompts: Option<Vec<String>>,
    locked: Option<Vec<&'static Parameter>>,
    adapters: Option<Vec<usize>>,
    limits: Option<TenantLimits>,
}

impl Mapping for Partial {
    const NAME: &str = "a tenant";
    const KEYS: &[&str] = &["name", "sampling", "reversePrompts", "locked", "adapters", "limits"];

    fn read<'de, A: MapAccess<'de>>(&mut self, key: &str, map: &mut A) -> Result<(), A::Error> {
        match key {
            "name" => self.name = map.next_value::<Option<_>>()?.map(|Validated(Name(name))| name),
            "sampling" => self.sampling = map.next_value()?,
            "reversePrompts" => self.reverse_prompts = read_reverse_prompts(map)?,
            "locked" => {
                let rows = map.next_value::<Option<Vec<_>>>()?;
                self.locked = rows.map(|rows| rows.into_iter().map(|Validated(row)| row).collect());
            }
            "adapters" => {
                let ids = map.next_value::<Option<Vec<_>>>()?;
                self.adapters =
                    ids.map(|ids| ids.into_iter().map(|Validated(AdapterId(id))| id).collect());
            }
            _ => self.limits = map.next_value()?,
        }
        Ok(())
    }

    fn inherit(&mut self, merged: Self) {
        self.name = self.name.take().or(merged.name);
        self.sampling = self.sampling.take().or(merged.sampling);
        self.reverse_prompts = self.reverse_prompts.take().or(merged.reverse_prompts);
        self.locked = self.locked.take().or(merged.locked);
        self.adapters = self.adapters.take().or(merged.adapters);
        self.limits = self.limits.or(merged.limits);
    }

    fn check(&self) -> Reading<()> {
        self.name.as_ref().ok_or("a tenant needs a name")?;
        self.check_adapters()?;
        match repeated(self.locked.as_deref().unwrap_or_default(), |row| row.name) {
            Some(Some(name)) => Err(format!("locked lists {name} a second time")),
            _ => Ok(()),
        }
    }
}

impl Partial {
    fn check_adapters(&self) -> Reading<()> {
        let Some(ids) = &self.adapters else { return Ok(()) };
        if ids.len() > MAX_ADAPTERS {
            let count = ids.len();
            return Err(format!(
                "adapters has {count} entries, and at most {MAX_ADAPTERS} are allowed"
            ));
        }
        if let Some(id) = repeated(ids, |id| id) {
            return Err(format!("adapters lists {id} a second time"));
        }
        let own = self.sampling.as_ref().and_then(|layer| layer.lora.as_deref());
        match AllowedAdapters::Only(ids.clone()).first_forbidden(own.unwrap_or_default()) {
            Some(id) => Err(format!("sampling.lora uses the adapter {id}; add it to adapters")),
            None => Ok(()),
        }
    }
}

impl<'de> Deserialize<'de> for Tenant {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let partial: Partial = mapping::read(deserializer)?;
        Ok(Self {
            name: partial.name.unwrap_or_default(),
            sampling: partial.sampling.unwrap_or_default(),
            reverse_prompts: partial.reverse_prompts,
            locked: partial.locked.unwrap_or_default(),
            adapters: partial.adapters,
            limits: partial.limits.unwrap_or_default(),
        })
    }
}

impl Mapping for TenantLimits {
    const NAME: &str = "a tenant's limits";
    const KEYS: &[&str] = &["maxTokens", "concurrentRequests", "tokensPerMinute"];

    fn read<'de, A: MapAccess<'de>>(&mut self, key: &str, map: &mut A) -> Result<(), A::Error> {
        let place = match key {
            "maxTokens" => &mut self.max_tokens,
            "concurrentRequests" => &mut self.concurrent_requests,
            _ => &mut self.tokens_per_minute,
        };
        let blank = || A::Error::custom(format!("{key} is blank; for no limit, leave it out"));
        let Validated(Count(count)) = map.next_value::<Option<_>>()?.ok_or_else(blank)?;
        *place = Some(count);
        Ok(())
    }

    fn inherit(&mut self, merged: Self) {
        self.max_tokens = self.max_tokens.or(merged.max_tokens);
        self.concurrent_requests = self.concurrent_requests.or(merged.concurrent_requests);
        self.tokens_per_minute = self.tokens_per_minute.or(merged.tokens_per_minute);
    }
}

impl<'de> Deserialize<'de> for TenantLimits {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        mapping::read(deserializer)
    }
}

struct Name(String);

impl Scalar for Name {
    const EXPECTED: &str = "a name such as \"support\"";

    fn from_value(value: &Value) -> Reading<Self> {
        let name = value.as_str().ok_or_else(|| expected("a name in quotes", value))?;
        let is_valid = name.len() <= MAX_NAME
            && name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        if is_valid {
            return Ok(Self(name.into()));
        }
        Err(format!(
            "{name:?} cannot name a tenant's key file; use up to {MAX_NAME} ASCII letters, \
             digits, \"-\", \"_\" and \".\", starting with a letter or a digit"
        ))
    }
}

struct Count(u32);

impl Scalar for Count {
    const EXPECTED: &str = "a whole number";

    fn from_value(value: &Value) -> Reading<Self> {
        match value.as_f64().filter(|number| number.fract() == 0.0) {
            Some(count @ 1.0..=MAX_COUNT) => Ok(Self(count as u32)),
            Some(_) => Err(format!(
                "must be from 1 to {MAX_COUNT}, but is {value}; for no limit, leave it out"
            )),
            None => Err(expected(Self::EXPECTED, value)),
        }
    }
}

struct AdapterId(usize);

impl Scalar for AdapterId {
    const EXPECTED: &str = "an adapter's id, which counts those that the server loads from 0";

    fn from_value(value: &Value) -> Reading<Self> {
        let id = value.as_u64().filter(|&id| id <= MAX_COUNT as u64);
        id.map(|id| Self(id as usize)).ok_or_else(|| expected(Self::EXPECTED, value))
    }
}

/// An entry of `locked`.
impl Scalar for &'static Parameter {
    const EXPECTED: &str = "a setting's name, such as temperature";

    fn from_value(value: &Value) -> Reading<Self> {
        let name = value.as_str().ok_or_else(|| expected(Self::EXPECTED, value))?;
        if let Some(row) = Parameter::by_name(name) {
            return Ok(row);
        }
        let meant = meant_parameter(name.trim_start_matches("sampling.")).and_then(|row| row.name);
        let names: Vec<_> = Parameter::declarable().map(|(name, _)| name).collect();
        Err(match meant {
            Some(_) => format!("unknown setting {name:?}{}", did_you_mean(meant)),
            None => format!("unknown setting {name:?}; a lock can name {}", names.join(", ")),
        })
    }
}
