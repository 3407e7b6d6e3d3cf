//! What a change may do to the results.

use std::str::FromStr;

use super::record::Identity;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expect {
    Identical,
    Similar,
    /// The figures are reported, and not judged.
    Any,
}

impl FromStr for Expect {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_named = |known: &Self| format!("{known:?}").eq_ignore_ascii_case(text);
        let named = [Self::Identical, Self::Similar, Self::Any].into_iter().find(is_named);
        named.ok_or_else(|| format!("expected identical, similar or any, but got {text:?}"))
    }
}

/// What follows from the change, and the change in words. With `is_one_model`, other weights are
/// another file of the same model.
pub(super) fn by_change(
    old: &Identity,
    new: &Identity,
    is_one_model: bool,
) -> (Expect, &'static str) {
    let is_quantized_anew = old.quantization != new.quantization && old.norms == new.norms;
    let is_one_model = is_one_model || old.weights == new.weights || is_quantized_anew;
    match () {
        () if old.tokenizer != new.tokenizer => (Expect::Any, "the tokenizer differs"),
        () if !is_one_model || old.weights.is_empty() => (Expect::Any, "it is another model"),
        () if old.adapters != new.adapters => (Expect::Any, "the adapters differ"),
        () if is_quantized_anew => (Expect::Similar, "only the quantization differs"),
        () if (&old.weights, &old.quantization) != (&new.weights, &new.quantization) => {
            (Expect::Similar, "it is another file of the same model")
        }
        () if old.flags != new.flags => {
            (Expect::Similar, "only a flag of the pass or the pooling differs")
        }
        () if old.has_other_tower_than(new) => (Expect::Similar, "the vision tower differs"),
        () if old.numerics != new.numerics => (Expect::Similar, "only the numerics id differs"),
        () if old.numerics.is_none() => {
            (Expect::Similar, "this device's numbers vary with its load")
        }
        () => (Expect::Identical, "the weights, flags and numerics id are the same"),
    }
}
