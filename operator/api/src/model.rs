//! Where the model comes from.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The model to serve.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = scheme_rules()))]
pub struct Model {
    /// One of hf://owner/repo[@revision][/file.gguf], where :Q8_0 may stand for the file;
    /// https://host/file.gguf; s3://bucket/key; oci://registry/repository[:tag]; or
    /// pvc://claim/path for a GGUF file or Hugging Face folder on a PersistentVolumeClaim in this
    /// namespace. It is pinned to its bytes once for each change to the pod's settings.
    #[schemars(length(min = 1, max = 2048), extend("x-kubernetes-validations" = uri_rules()))]
    pub uri: String,

    /// The GGUF file with the model's vision tower, as a URI of the same forms. It is pinned with the
    /// model, and gets the model's credentials and endpoint if it has the same scheme. When absent, a
    /// folder's own tower, or the projector in the model's hf:// repository or oci:// artifact.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 2048), extend("x-kubernetes-validations" = uri_rules()))]
    pub projector: Option<String>,

    /// The most tokens that one request may hold, prompt and answer together, rounded up to a
    /// multiple of 256. When absent, the model's training context, or as much of it as
    /// status.estimate says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 16_777_216))]
    pub context_size: Option<i32>,

    /// Converts a float model to Q8_0 or Q4_0: once into a shared cache, or else in each pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quantize: Option<Quantization>,

    /// Where downloads are kept. When absent, each pod downloads its own copy to an emptyDir.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache: Option<Cache>,

    /// The Secret with a bearer token, for an hf:// or https:// model. It goes to the pods; the
    /// operator does not read it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token_secret: Option<SecretKey>,

    /// For s3://, a Secret with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and perhaps
    /// AWS_SESSION_TOKEN. For oci://, a Secret of the type kubernetes.io/dockerconfigjson.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(OBJECT_NAME))]
    pub credentials_secret: Option<String>,

    /// The address of a mirror or of a server of your own, for an hf://, s3:// or oci:// model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 512), pattern(URL))]
    pub endpoint: Option<String>,

    /// The bucket's region, for an s3:// model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63), pattern("^[-a-zA-Z0-9]+$"))]
    pub region: Option<String>,

    /// The proxy that downloads go through.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proxy: Option<Proxy>,

    /// More certificate authorities for downloads to trust.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_bundle: Option<CaBundle>,
}

pub(crate) const OBJECT_NAME: &str = "^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$";
const ENTRY_KEY: &str = "^[-._a-zA-Z0-9]+$";
/// With no user or password, which belong in a Secret.
const URL: &str = r"^https?://[^/@\s]+(/\S*)?$";

fn uri_rules() -> Value {
    json!([
        {
            "rule": "self.matches('^(hf|https|s3|oci|pvc)://')",
            "message": "the scheme must be hf://, https://, s3://, oci:// or pvc://",
        },
        {
            "rule": r"!self.startsWith('https://') || self.matches(r'^https://[^/@\s]+/\S+$')",
            "message": "must be https://host/path, with no user or password; use tokenSecret",
        },
        {
            "rule": "!self.startsWith('s3://') || self.matches('^s3://[-.a-z0-9]+/[^[:cntrl:]]+$')",
            "message": "must be s3://bucket/key",
        },
        {
            "rule": r"!self.startsWith('oci://') || self.matches(r'^oci://[^/@\s]+/\S+$')",
            "message": "must be oci://registry/repository, and then perhaps :tag or @digest",
        },
        {
            "rule": r"!self.startsWith('hf://') || self.matches(r'^hf://[\w.-]+/[\w.-]+(@[^/:\s]+)?(:[\w.-]+|/[^[:cntrl:]]*)?$')",
            "message": "must be hf://owner/repo[@revision], and then perhaps /file.gguf or :quantization",
        },
        {
            "rule": "!self.startsWith('pvc://') || self.matches('^pvc://[a-z0-9]([-.a-z0-9]*[a-z0-9])?(/[^[:cntrl:]]*|#sha256=[0-9a-f]+)?$')",
            "message": "must be pvc://claim/path, with the claim's name in lower case",
        },
        {
            "rule": "!self.matches('[/@][.][.](/|@|$)')",
            "message": "must not have .. in its path",
        },
    ])
}

/// A field that the URI's scheme would ignore is refused.
fn scheme_rules() -> Value {
    const REMOTE: &[&str] = &["hf", "https", "s3", "oci"];
    let uses: [(&str, &[&str]); 6] = [
        ("tokenSecret", &["hf", "https"]),
        ("credentialsSecret", &["s3", "oci"]),
        ("endpoint", &["hf", "s3", "oci"]),
        ("region", &["s3"]),
        ("proxy", REMOTE),
        ("caBundle", REMOTE),
    ];
    let rule = |(field, schemes): (&str, &[&str])| {
        json!({
            "rule": format!("!has(self.{field}) || self.uri.matches('^({})://')", schemes.join("|")),
            "fieldPath": format!(".{field}"),
            "message": format!("is only for a model from {}://", schemes.join("://, ")),
        })
    };
    let cache = json!({
        "rule": "!has(self.cache) || has(self.quantize) || !self.uri.startsWith('pvc://')",
        "fieldPath": ".cache",
        "message": "a pvc:// model is read in place, so it has a cache only for quantize",
    });
    uses.into_iter().map(rule).chain([cache]).collect()
}

/// A download cache that outlives the pods: a claim of yours, or one that the operator makes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.claimName) != has(self.size)", "message": "give either claimName or size"},
    {
        "rule": "!has(self.storageClassName) || has(self.size)",
        "fieldPath": ".storageClassName",
        "message": "is for a claim that the operator makes; give a size and no claimName",
    },
]))]
pub struct Cache {
    /// A PersistentVolumeClaim in this namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(OBJECT_NAME))]
    pub claim_name: Option<String>,
    /// The size of a claim to make, such as 20Gi. It is deleted once no rollback could use it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16), pattern("^[1-9][0-9]*[MGT]i?$"))]
    pub size: Option<String>,
    /// The class of the claim to make. The cluster's default when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(OBJECT_NAME))]
    pub storage_class_name: Option<String>,
    /// ReadWriteOnce keeps all pods on one node, and ReadWriteMany lets them spread. When absent,
    /// a claim that the operator makes is ReadWriteOnce, and yours is taken to be ReadWriteMany.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub access_mode: Option<AccessMode>,
}

impl Cache {
    pub fn access_mode(&self) -> AccessMode {
        self.access_mode.unwrap_or(match self.claim_name {
            Some(_) => AccessMode::ReadWriteMany,
            None => AccessMode::ReadWriteOnce,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum AccessMode {
    ReadWriteOnce,
    ReadWriteMany,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Quantization {
    #[serde(rename = "Q8_0")]
    EightBits,
    #[serde(rename = "Q4_0")]
    FourBits,
}

impl Quantization {
    pub fn name(self) -> &'static str {
        match self {
            Self::EightBits => "Q8_0",
            Self::FourBits => "Q4_0",
        }
    }
}

/// An HTTP proxy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Proxy {
    /// Its address. For one that needs a password, set HTTPS_PROXY from a Secret in spec.pod.env.
    #[schemars(length(max = 512), pattern(URL))]
    pub url: String,
    /// Hosts and domains to reach directly, apart by commas.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 2048))]
    pub no_proxy: Option<String>,
}

/// PEM certificates in a ConfigMap in this namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CaBundle {
    /// The ConfigMap's name.
    #[schemars(length(max = 253), pattern(OBJECT_NAME))]
    pub config_map: String,
    /// The entry's key.
    #[serde(default = "default_bundle_key")]
    #[schemars(length(max = 253), pattern(ENTRY_KEY))]
    pub key: String,
}

fn default_bundle_key() -> String {
    "ca.crt".into()
}

/// One entry of a Secret in this namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretKey {
    /// The Secret's name.
    #[schemars(length(max = 253), pattern(OBJECT_NAME))]
    pub name: String,
    /// The entry's key.
    #[serde(default = "default_token_key")]
    #[schemars(length(max = 253), pattern(ENTRY_KEY))]
    pub key: String,
}

fn default_token_key() -> String {
    "token".into()
}

/// What a model's URI points at.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ModelSource<'a> {
    /// The Hugging Face hub.
    Hub,
    Https,
    S3,
    /// An OCI registry.
    Registry,
    /// A claim, and all that follows its name.
    Claim {
        name: &'a str,
        path: &'a str,
    },
}

impl Model {
    /// `None` for a scheme that this version does not know.
    pub fn source(&self) -> Option<ModelSource<'_>> {
        ModelSource::of(&self.uri)
    }

    /// Its repository on the hub or in a registry, without a revision, a tag or a file.
    pub fn repository(&self) -> Option<&str> {
        let start = self.uri.find("://")? + "://".len();
        let (place, path) = self.uri[start..].split_once('/')?;
        let ends: &[char] = match self.source()? {
            ModelSource::Hub => &['@', ':', '/', '#'],
            ModelSource::Registry => &['@', ':', '#'],
            _ => return None,
        };
        Some(&self.uri[..start + place.len() + 1 + path.find(ends).unwrap_or(path.len())])
    }
}

impl<'a> ModelSource<'a> {
    pub fn of(uri: &'a str) -> Option<Self> {
        match uri.split_once("://")? {
            ("hf", _) => Some(ModelSource::Hub),
            ("https", _) => Some(ModelSource::Https),
            ("s3", _) => Some(ModelSource::S3),
            ("oci", _) => Some(ModelSource::Registry),
            ("pvc", rest) => {
                let (name, path) = rest.split_at(rest.find(['/', '#']).unwrap_or(rest.len()));
                Some(ModelSource::Claim { name, path })
            }
            _ => None,
        }
    }
}
