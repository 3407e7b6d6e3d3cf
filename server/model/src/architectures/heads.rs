//! The heads that a checkpoint keeps from training, or from another task.

const HEADS: [&str; 6] = ["classifier", "cls", "mtp", "qa_outputs", "regressor", "score"];

/// Whether a tensor belongs to such a head, which only reads the model's last states. The output
/// matrix is not among them.
pub(super) fn is_of_head(name: &str) -> bool {
    let module = name.split('.').next().unwrap_or(name);
    HEADS.contains(&module) || module.ends_with("_head") && module != "lm_head"
}
