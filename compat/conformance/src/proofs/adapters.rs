//! The proof of a default `LoRA` adapter, which changes the model's own logits.

use serde_json::{Value, json};

use super::comparison::{Comparison, Evidence};
use crate::outcome::{CheckError, Outcome};
use crate::route::Route;
use crate::subject::Subject;

pub(super) fn prove(subject: &Subject, route: Route, declared: &Value) -> Outcome<Evidence> {
    // Whoever will state the rival: a tenant sees only the adapters that it may ask for.
    let asker = if subject.holds("lora") { subject.unlocked()? } else { &subject.client };
    let offered = asker.get("/lora-adapters")?.json;
    let in_force = if declared.get(0).is_some() { declared } else { &offered };
    let applied = in_force.as_array().into_iter().flatten().find(|it| it["scale"] != 0.0);
    let comparison = Comparison { subject, route, prompt: &subject.short_prompt(route)? };
    let fields = subject.neutral().reporting(8).with(json!({"n_predict": 3}));
    let answer = comparison.agree(&fields, "lora", declared)?;
    // Unlisted adapters get 0, so this is no adapter at all, or else the first one alone.
    let rival = match (applied, offered.get(0)) {
        (Some(applied), _) => json!([{"id": applied["id"], "scale": 0}]),
        (None, Some(first)) => json!([{"id": first["id"], "scale": 1}]),
        (None, None) => {
            return Err(CheckError::Inert("the caller has no adapter to ask for".into()));
        }
    };
    if !comparison.differs(&answer, &fields, ("lora", &rival))? {
        return Err(CheckError::Unproved(format!(
            "{rival} changed nothing that the gate could see"
        )));
    }
    let detail = format!("acts as {declared}, not as {rival}");
    Ok(comparison.evidence(fields, ("lora", rival), &detail))
}
