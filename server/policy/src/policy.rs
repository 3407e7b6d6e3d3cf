//! The policy file.

use std::path::{Path, PathBuf};

use serde::de::MapAccess;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::adapters::AllowedAdapters;
use crate::declaration::read_reverse_prompts;
use crate::file::{parse, read_file};
use crate::kinds::{Reading, expected};
use crate::lists::repeated;
use crate::mapping::{self, Mapping, Scalar, Validated};
use crate::{KeyOwners, KeyRing, MAX_TENANTS, PolicyError, SamplingLayer, Tenant};

/// The `sampling`, `reversePrompts` and `tenants` of a resource, and where the tenants' keys are.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Policy {
    pub sampling: SamplingLayer,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reverse_prompts: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tenants: Vec<Tenant>,
    /// A folder with one file for each tenant, named as the tenant, with one key a line. A
    /// policy that names one admits nobody without a key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_keys_dir: Option<PathBuf>,
}

impl Policy {
    pub fn new(sampling: SamplingLayer, reverse_prompts: Vec<String>) -> Self {
        Self { sampling, reverse_prompts, ..Self::default() }
    }

    /// Reads a YAML or JSON file. Errors start with its path, and so does a relative `apiKeysDir`.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, PolicyError> {
        let path = path.as_ref();
        let mut policy: Self = read_file(path, "{}")?;
        let folder = path.parent().unwrap_or(path);
        policy.api_keys_dir = policy.api_keys_dir.map(|keys| folder.join(keys));
        Ok(policy)
    }

    /// All that the policy declares for one tenant: its own layer over the service's.
    pub fn layer_of(&self, tenant: &Tenant) -> SamplingLayer {
        let mut layer = self.layer();
        layer.merge(&self.own_layer_of(tenant));
        layer
    }

    /// What a tenant sets. Its list of adapters turns off any other that it would inherit.
    pub(crate) fn own_layer_of(&self, tenant: &Tenant) -> SamplingLayer {
        let mut layer = tenant.layer();
        let allowed = tenant.adapters.clone().map(AllowedAdapters::Only);
        let inherited = || allowed?.restrict(self.sampling.lora.as_ref()?);
        layer.lora = layer.lora.or_else(inherited);
        layer
    }

    pub fn tenant(&self, name: &str) -> Option<&Tenant> {
        self.tenants.iter().find(|tenant| tenant.name == name)
    }

    /// Reads the tenants' keys as they are now. A holder is an index into `tenants`.
    pub fn read_keys(&self, owners: &KeyOwners) -> KeyRing {
        let names = self.tenants.iter().map(|tenant| tenant.name.as_str());
        let read = |dir: &PathBuf| KeyRing::read_folder(dir, names, owners);
        self.api_keys_dir.as_ref().map(read).unwrap_or_default()
    }

    /// Reads YAML or JSON text.
    pub fn from_yaml(text: &str) -> Result<Self, PolicyError> {
        parse(&penstock_text::lossy(text)).map_err(PolicyError::Declaration)
    }

    /// The policy as a file. Equal policies give equal text.
    pub fn to_yaml(&self) -> String {
        serde_yaml::to_string(self).expect("a policy is plain data with text keys")
    }

    /// All that the policy sets for the whole service, with the reverse prompts as `stop`.
    pub fn layer(&self) -> SamplingLayer {
        let stop = (!self.reverse_prompts.is_empty()).then(|| self.reverse_prompts.clone());
        SamplingLayer { stop, ..self.sampling.clone() }
    }
}

#[derive(Default)]
struct Partial {
    sampling: Option<SamplingLayer>,
    reverse_prompts: Option<Vec<String>>,
    tenants: Option<Vec<Tenant>>,
    api_keys_dir: Option<PathBuf>,
}

impl Mapping for Partial {
    const NAME: &str = "a policy";
    const KEYS: &[&str] = &["sampling", "reversePrompts", "tenants", "apiKeysDir"];

    fn read<'de, A: MapAccess<'de>>(&mut self, key: &str, map: &mut A) -> Result<(), A::Error> {
        match key {
            "sampling" => self.sampling = map.next_value()?,
            "reversePrompts" => self.reverse_prompts = read_reverse_prompts(map)?,
            "tenants" => self.tenants = map.next_value::<Option<Tenants>>()?.map(|list| list.0),
            _ => self.api_keys_dir = map.next_value::<Option<_>>()?.map(|Validated(path)| path),
        }
        Ok(())
    }

    fn inherit(&mut self, merged: Self) {
        self.sampling = self.sampling.take().or(merged.sampling);
        self.reverse_prompts = self.reverse_prompts.take().or(merged.reverse_prompts);
        self.tenants = self.tenants.take().or(merged.tenants);
        self.api_keys_dir = self.api_keys_dir.take().or(merged.api_keys_dir);
    }
}

impl<'de> Deserialize<'de> for Policy {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let partial: Partial = mapping::read(deserializer)?;
        Ok(Self {
            sampling: partial.sampling.unwrap_or_default(),
            reverse_prompts: partial.reverse_prompts.unwrap_or_default(),
            tenants: partial.tenants.unwrap_or_default(),
            api_keys_dir: partial.api_keys_dir,
        })
    }
}

#[derive(Deserialize)]
#[serde(try_from = "Vec<Tenant>")]
struct Tenants(Vec<Tenant>);

impl TryFrom<Vec<Tenant>> for Tenants {
    type Error = String;

    fn try_from(tenants: Vec<Tenant>) -> Reading<Self> {
        if tenants.len() > MAX_TENANTS {
            let count = tenants.len();
            return Err(format!(
                "tenants has {count} entries, and at most {MAX_TENANTS} are allowed"
            ));
        }
        match repeated(&tenants, |tenant| &tenant.name) {
            Some(name) => Err(format!("two tenants are named {name:?}")),
            None => Ok(Self(tenants)),
        }
    }
}

/// The value of `apiKeysDir`.
impl Scalar for PathBuf {
    const EXPECTED: &str = "a folder's path";

    fn from_value(value: &Value) -> Reading<Self> {
        let path = value.as_str().filter(|path| !path.is_empty());
        path.map(Self::from).ok_or_else(|| expected(Self::EXPECTED, value))
    }
}
