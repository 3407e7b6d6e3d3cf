//! How a model takes pictures.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A name or an address, an IPv6 one in brackets, and perhaps a port.
const HOST: &str =
    r"^([a-zA-Z0-9_]([-._a-zA-Z0-9]*[a-zA-Z0-9])?|\[[0-9a-fA-F:.]+\])(:[1-9][0-9]{0,4})?$";

/// Settings for pictures in requests.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.minTokens) || !has(self.maxTokens) || self.minTokens <= self.maxTokens",
    "fieldPath": ".minTokens",
    "message": "must not be above maxTokens",
}, {
    "rule": "self.?enabled.orValue(true) || !(has(self.minTokens) || has(self.maxTokens) || has(self.hosts))",
    "fieldPath": ".enabled",
    "message": "is false, so give none of the other fields",
}]))]
pub struct Pictures {
    /// With true, a model that takes no pictures gets no traffic. With false, no projector is
    /// fetched and no tower is loaded. When absent, pictures are taken if the model can.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub enabled: Option<bool>,
    /// A picture is enlarged until it takes this many tokens. The model's bound when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = Pictures::MOST_TOKENS))]
    pub min_tokens: Option<i32>,
    /// A picture is shrunk until it takes no more tokens than this. The model's bound when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = Pictures::MOST_TOKENS))]
    pub max_tokens: Option<i32>,
    /// The hosts from which servers fetch a picture that a request names by URL, each as host or
    /// host:port. When absent, pictures must come as data.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 259), pattern(HOST)))]
    pub hosts: Vec<String>,
}

impl Pictures {
    pub const MOST_TOKENS: i32 = 1 << 20;
}
