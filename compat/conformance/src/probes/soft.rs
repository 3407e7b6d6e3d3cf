//! Scenarios for a tenant with locks, whose requests cannot count on a stage to divide a scale out.
//!
//! Their biases are the logits that the stages are meant to see. The sender must first cancel the
//! model's own, so a prediction only guides the choice of a scenario.

use serde_json::json;

use super::Probe;
use crate::fields::{Fields, SCALE, Token};
use crate::subject::Subject;

/// Puts the biased tokens far above the others.
const LIFT: f64 = 100.0;
/// A locked stage may hide what a scenario was built to show. Each pair stretches the logits and
/// then raises the first, in the hope that one of them shows it still.
const VARIANTS: [(f64, f64); 8] = [
    (1.0, 0.0),
    (1.0, 0.25),
    (1.0, 0.35),
    (1.0, 0.6),
    (0.3, 0.0),
    (0.1, 0.0),
    (3.0, 0.0),
    (10.0, 0.0),
];
const LONGER_STEPS: usize = 8;
const WIDER_LIST: usize = 64;

impl Probe {
    pub fn softened(self, subject: &Subject) -> Self {
        let varied = |variant| self.scenarios.iter().map(move |scenario| (scenario, variant));
        let scenarios = VARIANTS.into_iter().flat_map(varied);
        let scenarios =
            scenarios.map(|(scenario, variant)| self.soft_scenario(subject, scenario, variant));
        // The model's logits decide the later draws, so no seed is worth a search but XTC's.
        let most_seeds = if self.field == "xtc_probability" { 32 } else { 2 };
        Self { scenarios: scenarios.collect(), most_seeds, ..self }
    }

    /// Scenarios that rest on no prediction. Only the first step's logits can be cancelled, so these
    /// give the later steps more chances, and the model's own tokens a part.
    pub fn last_resorts(&self, subject: &Subject) -> Vec<Fields> {
        let Some(scenario) = self.scenarios.first() else { return Vec::new() };
        let steps = subject.room_for(&self.prompt, LONGER_STEPS);
        let mut longer = scenario.clone().set("n_predict", steps);
        if self.field.starts_with("dry_") {
            longer = longer.set("dry_penalty_last_n", 2 * LONGER_STEPS);
        }
        let wider = longer.clone().reporting(WIDER_LIST).set("top_k", WIDER_LIST);
        vec![longer, wider.set("logit_bias", json!([]))]
    }

    fn soft_scenario(
        &self,
        subject: &Subject,
        scenario: &Fields,
        (stretch, raise): (f64, f64),
    ) -> Fields {
        let mut soft = scenario.clone();
        for divisor in ["temperature", "repeat_penalty"] {
            if *soft.get(divisor) == SCALE {
                soft = soft.set(divisor, 1);
            }
        }
        let soft = subject.with_held_values(soft).set(self.field, self.value.clone());

        // The repeat penalty would divide the lift too.
        let penalty = soft.get("repeat_penalty").as_f64().filter(|_| soft.runs("penalties"));
        let window = soft.get("repeat_last_n").as_u64().unwrap_or_default() as usize;
        let lift = |token: Token| match penalty {
            Some(penalty) if self.prompt.count(token, window) > 0 => LIFT * penalty,
            _ => LIFT,
        };
        let logits = scenario.biases().into_iter().enumerate().map(|(rank, (token, bias))| {
            (token, lift(token) + stretch * bias / SCALE + if rank == 0 { raise } else { 0.0 })
        });
        let logits: Vec<_> = logits.collect();
        soft.set("logit_bias", json!(logits))
    }
}
