//! What a pod needs to reach the model: volumes, credentials and network settings.

use penstock_api::{
    AccessMode, Cache, InferenceServiceSpec, Model, ModelSource, PodSettings, labels,
};
use serde_json::{Value, json};

use super::child::{Child, Kind, metadata};
use super::pod::{Volumes, literal, template, variable};
use crate::defaults::Defaults;
use crate::names::{Owner, hash};

const MODEL: &str = "/mnt/model";
const PROJECTOR: &str = "/mnt/projector";
const CACHE: &str = "/var/cache/penstock";
const CERTIFICATES: &str = "/etc/penstock/ca";
const REGISTRY_LOGIN: &str = "/etc/penstock/registry";
const DIGEST_MARK: &str = "#sha256=";
const IMAGE_GROUP: i32 = 65_532;
pub const SAME_NODE: &str = "kubernetes.io/hostname";

/// A model's URI as `penstock` is given it.
pub fn argument(uri: &str) -> String {
    literal(&in_pod(uri, MODEL))
}

/// The declared projector as `penstock` is given it, but for its escapes.
pub fn projector(model: &Model) -> Option<String> {
    let mount = if projector_claim(model).is_some() { PROJECTOR } else { MODEL };
    Some(in_pod(model.projector.as_ref()?, mount))
}

fn in_pod(uri: &str, mount: &str) -> String {
    match ModelSource::of(uri) {
        Some(ModelSource::Claim { path, .. }) => {
            format!("{mount}/{}", path.trim_start_matches('/'))
        }
        _ => uri.into(),
    }
}

/// Unless it is the model's, since a pod that has one claim as two volumes may never start.
fn projector_claim(model: &Model) -> Option<&str> {
    fn claim(uri: &str) -> Option<&str> {
        if let ModelSource::Claim { name, .. } = ModelSource::of(uri)? { Some(name) } else { None }
    }
    claim(model.projector.as_ref()?).filter(|name| Some(*name) != claim(&model.uri))
}

fn read_only(claim: &str) -> Value {
    json!({"persistentVolumeClaim": {"claimName": claim, "readOnly": true}})
}

/// What `penstock pull` pinned, as an owner would declare it. It knows a claim only as a path.
pub fn declared_form(model: &Model, pinned: &str) -> String {
    match (model.source(), pinned.rsplit_once(DIGEST_MARK)) {
        (Some(ModelSource::Claim { .. }), Some((_, digest))) => {
            let place = model.uri.rsplit_once(DIGEST_MARK).map_or(&*model.uri, |it| it.0);
            format!("{place}{DIGEST_MARK}{digest}")
        }
        _ => pinned.into(),
    }
}

/// The claim that the operator makes, if the cache asks for one.
pub fn cache_claim(owner: &Owner, model: &Model) -> Option<Child> {
    let cache = model.cache.as_ref()?;
    let object = json!({
        "metadata": metadata(owner, labels::SERVER),
        "spec": {
            "accessModes": [cache.access_mode()],
            "storageClassName": cache.storage_class_name,
            "resources": {"requests": {"storage": cache.size.as_ref()?}},
        },
    });
    Some(Child::new(Kind::PersistentVolumeClaim, claim_of(owner, cache), owner, object))
}

fn claim_of(owner: &Owner, cache: &Cache) -> String {
    cache.claim_name.clone().unwrap_or_else(|| owner.claim_name(cache))
}

/// The template of a pod that reads the model.
pub fn reading_pod(
    owner: &Owner,
    spec: &InferenceServiceSpec,
    settings: &PodSettings,
    (mut container, mut volumes): (Value, Volumes),
    defaults: &Defaults,
) -> Value {
    let own = container["env"].as_array().into_iter().flatten().cloned();
    container["env"] = environment(spec).into_iter().chain(own).collect();
    mount(owner, &spec.model, &mut volumes);
    volumes.add_own(settings);
    let mut template = template(owner, settings, container, volumes);
    let Some(cache) = &spec.model.cache else { return template };

    // A new volume of block storage belongs to root.
    let security = &mut template["spec"]["securityContext"];
    if security["fsGroup"].is_null() && !defaults.assigns_fs_group {
        security["fsGroup"] = IMAGE_GROUP.into();
    }
    if security["fsGroupChangePolicy"].is_null() {
        security["fsGroupChangePolicy"] = "OnRootMismatch".into();
    }
    if cache.access_mode() == AccessMode::ReadWriteOnce {
        // The first pod matches its own term, so it may go anywhere, and the rest follow it.
        let claim = hash(&claim_of(owner, cache));
        template["metadata"]["labels"][labels::CACHE] = claim.as_str().into();
        let affinity = &mut template["spec"]["affinity"]["podAffinity"];
        let terms = &mut affinity["requiredDuringSchedulingIgnoredDuringExecution"];
        let mut all = terms.as_array().cloned().unwrap_or_default();
        let selector = json!({"matchLabels": {labels::CACHE: claim}});
        all.push(json!({"labelSelector": selector, "topologyKey": SAME_NODE}));
        *terms = all.into();
    }
    template
}

fn mount(owner: &Owner, model: &Model, volumes: &mut Volumes) {
    // The root is read-only, so even a model on a claim needs this, for a draft model or a log.
    let cache = match &model.cache {
        Some(cache) => json!({"persistentVolumeClaim": {"claimName": claim_of(owner, cache)}}),
        None => json!({"emptyDir": {}}),
    };
    volumes.add("cache", CACHE, false, cache);
    match (model.source(), &model.credentials_secret) {
        (Some(ModelSource::Claim { name, .. }), _) => {
            volumes.add("model", MODEL, true, read_only(name));
        }
        (Some(ModelSource::Registry), Some(name)) => {
            let items = json!([{"key": ".dockerconfigjson", "path": "config.json"}]);
            let secret = json!({"secret": {"secretName": name, "items": items}});
            volumes.add("registry", REGISTRY_LOGIN, true, secret);
        }
        _ => {}
    }
    if let Some(name) = projector_claim(model) {
        volumes.add("projector", PROJECTOR, true, read_only(name));
    }
    if let Some(bundle) = &model.ca_bundle {
        let items = json!([{"key": bundle.key, "path": "ca.crt"}]);
        let map = json!({"configMap": {"name": bundle.config_map, "items": items}});
        volumes.add("ca", CERTIFICATES, true, map);
    }
}

fn environment(spec: &InferenceServiceSpec) -> Vec<Value> {
    let model = &spec.model;
    let secret = |name: &str, entry| json!({"name": name, "valueFrom": {"secretKeyRef": entry}});
    let mut env = vec![
        json!({"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}),
        variable("HF_HOME", CACHE),
    ];
    let (token, endpoint) = match model.source() {
        Some(ModelSource::Hub) => (Some("HF_TOKEN"), Some("HF_ENDPOINT")),
        Some(ModelSource::Https) => (Some("PENSTOCK_HTTPS_TOKEN"), None),
        Some(ModelSource::S3) => (None, Some("AWS_ENDPOINT_URL_S3")),
        Some(ModelSource::Registry) => (None, Some("PENSTOCK_OCI_MIRRORS")),
        Some(ModelSource::Claim { .. }) | None => (None, None),
    };
    env.extend(token.zip(model.token_secret.as_ref()).map(|(name, it)| secret(name, json!(it))));
    let registry = model.uri.strip_prefix("oci://").and_then(|rest| rest.split('/').next());
    env.extend(endpoint.zip(model.endpoint.as_ref()).map(|(name, url)| match registry {
        Some(registry) => variable(name, &format!("{registry}={url}")),
        None => variable(name, url),
    }));
    env.extend(model.region.as_ref().map(|region| variable("AWS_REGION", region)));
    match (model.source(), &model.credentials_secret) {
        (Some(ModelSource::S3), Some(name)) => env.extend(
            [
                ("AWS_ACCESS_KEY_ID", false),
                ("AWS_SECRET_ACCESS_KEY", false),
                ("AWS_SESSION_TOKEN", true),
            ]
            .map(|(key, optional)| {
                secret(key, json!({"name": name, "key": key, "optional": optional}))
            }),
        ),
        (Some(ModelSource::Registry), Some(_)) => {
            env.push(variable("DOCKER_CONFIG", REGISTRY_LOGIN));
        }
        _ => {}
    }
    if let Some(proxy) = &model.proxy {
        env.extend(["https_proxy", "http_proxy"].map(|name| variable(name, &proxy.url)));
        env.push(variable("no_proxy", proxy.no_proxy.as_deref().unwrap_or_default()));
    }
    if model.ca_bundle.is_some() {
        env.push(variable("SSL_CERT_FILE", &format!("{CERTIFICATES}/ca.crt")));
        // Naming a file would otherwise displace the image's own authorities.
        env.push(variable("SSL_CERT_DIR", "/etc/ssl/certs"));
    }
    env.extend(spec.pod.env.iter().map(|own| {
        let value = own.value.as_deref().map(literal);
        json!({"name": own.name, "value": value, "valueFrom": own.value_from})
    }));
    env
}
