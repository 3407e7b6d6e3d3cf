//! Which revision a spec asks for, and what a promoted one was.

use penstock_api::{
    Accelerator, Compare, Estimate, InferenceServiceSpec, InferenceServiceStatus, Model,
    ModelSource, Pictures, Pin, PodSettings, Server,
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::defaults::Defaults;
use crate::names::{hash, pod_hash_in};

/// A valid spec, with the hashes of its parts.
#[derive(Clone)]
pub struct Declared {
    pub spec: InferenceServiceSpec,
    /// The hash of all that shapes a pod. It names a pin.
    pub settings: String,
    pub policy: PolicyFile,
    /// The hash of what the gate is asked. It names a verdict, not a pod.
    pub checks: String,
}

/// A policy as a server is given it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PolicyFile {
    pub id: String,
    #[serde(rename = "policy")]
    pub text: String,
}

/// It is of the spec and not of the rendered pod, so that a newer operator that renders differently
/// restarts nothing.
#[derive(Serialize)]
struct Settings<'a> {
    model: &'a Model,
    accelerator: Option<&'a Accelerator>,
    pictures: Option<&'a Pictures>,
    server: &'a Server,
    pod: &'a PodSettings,
    keys: Option<&'a str>,
}

/// The error names the field.
pub fn read_spec(spec: &Value) -> Result<InferenceServiceSpec, String> {
    // Kubernetes' own types skip what they do not know, and the definition leaves some of them open.
    let mut unknown = None;
    let mut note = |path: serde_ignored::Path| unknown = Some(path.to_string().replace(".?", ""));
    let read = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(spec, &mut note));
    let read = read.map_err(|error| format!("spec.{error}"))?;
    unknown.map_or(Ok(read), |path| Err(format!("spec.{path}: unknown field")))
}

impl Declared {
    /// The error names the field, for what the API server's rules cannot judge.
    pub fn read(spec: &Value) -> Result<Self, String> {
        let spec = read_spec(spec)?;
        let InferenceServiceSpec { model, pictures, server, pod, rollout, .. } = &spec;
        if model.source().is_none() {
            return Err(format!("spec.model.uri: {:?} has an unknown scheme", model.uri));
        }
        if let Some(uri) = model.projector.as_ref().filter(|uri| ModelSource::of(uri).is_none()) {
            return Err(format!("spec.model.projector: {uri:?} has an unknown scheme"));
        }
        rollout.time_allowed()?;
        let is_declared = |name: &&String| spec.tenants.iter().any(|it| it.name == **name);
        for (index, check) in rollout.checks.iter().enumerate() {
            if let Some(name) = check.tenant.as_ref().filter(|name| !is_declared(name)) {
                return Err(format!("spec.rollout.checks[{index}].tenant: {name:?} is no tenant"));
            }
        }
        let mut asked = vec![
            json!(rollout.checks),
            json!(rollout.profile.unwrap_or_default()),
            json!(rollout.require_proof),
        ];
        // Stored hashes have no place for it.
        asked.extend((rollout.compare != Compare::default()).then(|| json!(rollout.compare)));
        let accelerator = spec.accelerator.as_ref().filter(|it| it.gpus().is_some());
        let pictures = Some(pictures).filter(|it| **it != Pictures::default());
        let keys = spec.api_keys_secret.as_deref();
        let policy = spec.policy();
        Ok(Self {
            settings: hash(&Settings { model, accelerator, pictures, server, pod, keys }),
            policy: PolicyFile { id: hash(&policy), text: policy.to_yaml() },
            checks: hash(&asked),
            spec,
        })
    }

    /// Dropping a tenant changes nothing for the others, so what is left needs no gate of its own.
    pub fn policy_without(&self, removed: &[String]) -> PolicyFile {
        let names = self.spec.tenants.iter().map(|tenant| &tenant.name);
        let dropped: Vec<_> = names.filter(|name| removed.contains(name)).collect();
        if dropped.is_empty() {
            return self.policy.clone();
        }
        let mut policy = self.spec.policy();
        policy.tenants.retain(|tenant| !removed.contains(&tenant.name));
        PolicyFile { id: format!("{}.{}", self.policy.id, hash(&dropped)), text: policy.to_yaml() }
    }
}

/// A declaration whose model and image are fixed.
pub struct Revision {
    /// The pod hash, a dash, and the policy hash.
    pub name: String,
    pub declared: Declared,
    /// The model's pinned reference.
    pub model: String,
    /// Those of the draft model, the adapters, the control vectors and the projector.
    pub side_files: Vec<String>,
    pub image: String,
    /// An image that gives one can also read its policy from a mount, and tell when it may serve.
    pub estimate: Option<Estimate>,
}

fn pod_hash_of(pin: &Pin, image: &String) -> String {
    let parts = [&pin.settings, image, &pin.uri, &pin.digest].into_iter();
    hash(&parts.chain(&pin.side_files).collect::<Vec<_>>())
}

/// Whether a revision that has served ran this pin.
pub fn ran(revision: &str, pin: &Pin) -> bool {
    pin.image.as_ref().is_some_and(|image| pod_hash_of(pin, image) == pod_hash_in(revision))
}

/// Names what a download's Job checks: this policy, and its keys beside the active revision's.
pub fn check_of(declared: &Declared, status: &InferenceServiceStatus) -> String {
    hash(&(&declared.policy.id, &status.active_revision))
}

/// Whether this is the pin that a spec with these settings runs.
pub fn is_current(pin: &Pin, declared: &Declared) -> bool {
    pin.settings == declared.settings && !pin.superseded
}

impl Revision {
    /// Settings that have served keep their image, whatever the default now is.
    pub fn new(declared: Declared, pin: &Pin, defaults: &Defaults) -> Self {
        let image = pin.image.as_ref().or(pin.pulled_image.as_ref());
        let image = image.unwrap_or(defaults.image_for(&declared.spec)).clone();
        let name = format!("{}-{}", pod_hash_of(pin, &image), declared.policy.id);
        let Pin { uri: model, side_files, estimate, .. } = pin.clone();
        Self { name, declared, model, side_files, image, estimate }
    }

    /// A revision that was promoted, from what the status keeps of it.
    pub fn promoted(
        status: &InferenceServiceStatus,
        name: &str,
        defaults: &Defaults,
    ) -> Option<Self> {
        let promotion = status.promotions.iter().find(|it| it.revision == name)?;
        let declared = Declared::read(&promotion.spec).ok()?;
        let pin = status.pins.iter().find(|pin| ran(name, pin))?;
        Some(Self::new(declared, pin, defaults)).filter(|revision| revision.name == name)
    }

    pub fn pod_hash(&self) -> &str {
        pod_hash_in(&self.name)
    }
}
