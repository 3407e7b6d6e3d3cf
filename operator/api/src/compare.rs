//! What a change may do to the model's output, and what it did.

use std::fmt::{self, Display, Formatter};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What the candidate's log-probabilities must be, beside those of the active revision.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.maxDivergence) || self.?expect.orValue('Similar') == 'Similar'",
    "fieldPath": ".maxDivergence",
    "message": "is only for expect: Similar",
}]))]
pub struct Compare {
    /// Identical, Similar or Any. When absent, it is Similar with maxDivergence, and otherwise
    /// follows from what has changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expect: Option<Expect>,
    /// The most mean KL divergence that is similar, 0.05 when absent. For embeddings it is 1 less
    /// the mean cosine, 0.01 when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub max_divergence: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Expect {
    Identical,
    Similar,
    Any,
}

/// How a candidate's output differs from that of the revision that was active.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Comparison {
    /// Identical, Similar, Different, Incomparable (another tokenizer or task) or NoRecord.
    pub result: String,
    /// Identical, Similar or Any: what it was held to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expect: Option<String>,
    /// What differs between the two.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change: Option<String>,
    /// The mean KL divergence over the tokens of all texts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mean_divergence: Option<f64>,
    /// The share of positions that have the same likeliest token, from 0 to 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub top_token_agreement: Option<f64>,
    /// The mean cosine between old and new embeddings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mean_cosine: Option<f64>,
    /// Whether a reranker kept every order.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub same_order: Option<bool>,
    /// Where the numbers first differ.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_difference: Option<String>,
    /// How many of the sample answers changed, under the service's own defaults.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answers_changed: Option<i32>,
}

impl Display for Comparison {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        let Some(expect) = &self.expect else {
            return formatter.write_str("The active revision has no record to compare with.");
        };
        let figures = [
            self.change.clone(),
            self.mean_divergence.map(|it| format!("mean KL divergence {it}")),
            self.top_token_agreement.map(|it| format!("the same top token at {:.1}%", 100.0 * it)),
            self.mean_cosine.map(|it| format!("mean cosine {it}")),
            self.same_order.map(|it| if it { "the same order" } else { "another order" }.into()),
            self.answers_changed.filter(|&it| it > 0).map(|it| format!("answers changed: {it}")),
        ];
        let figures: Vec<_> = figures.into_iter().flatten().collect();
        write!(formatter, "{} (expected: {expect}); {}.", self.result, figures.join("; "))
    }
}
