//! What llama-server's sampler does with a request, when the logit bias drowns the model.
//!
//! It shares no code with the server's sampler, so that one mistake cannot pass in both.

mod candidates;
mod history;
mod selector;

use rand_mt::Mt;
use serde::Deserialize;

use self::candidates::Candidates;
use self::selector::Selector;
pub(crate) use self::selector::first_uniform;
use crate::draw::Draw;
use crate::fields::{Fields, Token};
use crate::prompt::Prompt;

/// The request fields that shape sampling.
#[derive(Deserialize)]
pub(crate) struct Reference {
    n_predict: usize,
    pub samplers: Vec<String>,
    logit_bias: Vec<(Token, f64)>,
    min_keep: usize,
    temperature: f64,
    dynatemp_range: f64,
    dynatemp_exponent: f64,
    top_k: usize,
    top_p: f64,
    min_p: f64,
    typical_p: f64,
    top_n_sigma: f64,
    xtc_probability: f64,
    xtc_threshold: f64,
    repeat_last_n: usize,
    repeat_penalty: f64,
    presence_penalty: f64,
    frequency_penalty: f64,
    dry_multiplier: f64,
    dry_base: f64,
    dry_allowed_length: usize,
    dry_penalty_last_n: usize,
    dry_sequence_breakers: Vec<String>,
    mirostat: u8,
    mirostat_tau: f64,
    mirostat_eta: f64,
    adaptive_target: f64,
    adaptive_decay: f64,
}

pub(crate) struct Prediction {
    pub draws: Vec<Draw>,
    /// The smallest gap that decided anything. When it is tiny, rounding may decide otherwise.
    pub closest_call: f64,
}

impl Reference {
    /// `None` when a field is missing or has a value that the reference does not model, and when no
    /// token has a bias.
    pub fn new(fields: Fields) -> Option<Self> {
        let reference: Self = serde_json::from_value(fields.into_json()).ok()?;
        (!reference.logit_bias.is_empty()).then_some(reference)
    }

    pub fn predict(&self, prompt: &Prompt, vocabulary: usize, seed: u32) -> Prediction {
        let mut history = prompt.history.clone();
        let mut selector = Selector::new(self, seed);
        let mut xtc_random = (self.xtc_probability > 0.0).then(|| Mt::new(seed));
        let mut prediction = Prediction { draws: Vec::new(), closest_call: f64::INFINITY };
        for _ in 0..self.n_predict {
            let mut list = Candidates::new(&self.logit_bias, vocabulary);
            if self.mirostat > 0 {
                list.temperature(self.temperature);
            }
            for stage in self.samplers.iter().filter(|_| self.mirostat == 0) {
                match (stage.as_str(), &mut xtc_random) {
                    ("penalties", _) => self.penalize(&mut list, &history),
                    ("dry", _) => self.dry(&mut list, &history, &prompt.drawable),
                    ("top_n_sigma", _) => list.top_n_sigma(self.top_n_sigma),
                    ("top_k", _) => list.top_k(self.top_k),
                    ("typ_p", _) => list.typical(self.typical_p, self.min_keep),
                    ("top_p", _) => list.top_p(self.top_p, self.min_keep),
                    ("min_p", _) => list.min_p(self.min_p, self.min_keep),
                    ("xtc", Some(random)) => self.xtc(&mut list, random),
                    ("temperature", _) => self.apply_temperature(&mut list),
                    _ => {}
                }
            }
            let draw = selector.select(&mut list, vocabulary);
            history.push(draw.token);
            prediction.draws.push(draw);
            prediction.closest_call = prediction.closest_call.min(list.closest_call());
        }
        prediction
    }

    fn xtc(&self, list: &mut Candidates, random: &mut Mt) {
        if self.xtc_threshold > 0.5 || list.len() < 2 {
            return;
        }
        let chance = f64::from(random.next_u32()) / 2f64.powi(32);
        if list.reaches(self.xtc_probability, chance) {
            list.exclude_top_choices(self.xtc_threshold, self.min_keep);
        }
    }

    fn apply_temperature(&self, list: &mut Candidates) {
        if self.dynatemp_range <= 0.0 {
            list.temperature(self.temperature);
        } else if list.len() > 1 {
            list.sort();
            let low = (self.temperature - self.dynatemp_range).max(0.0);
            let high = self.temperature + self.dynatemp_range;
            let disorder = list.entropy() / (list.len() as f64).ln();
            list.temperature(low + (high - low) * disorder.powf(self.dynatemp_exponent));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn it_draws_what_llama_server_draws_with_seed_42() {
        let logits = [1.0, 3.0, 0.5, 2.5, 2.0, -1.0, 1.5, 0.0];
        let chain = ["penalties", "top_k", "typ_p", "top_p", "min_p", "xtc", "temperature"];
        let adaptive = [&chain[..], &["adaptive_p"]].concat();
        let defaults = Fields::neutral().with(json!({
            "logit_bias": logits.iter().enumerate().collect::<Vec<_>>(), "samplers": chain,
            "n_predict": 16, "temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05,
        }));
        let prompt = Prompt::of_tokens(Vec::new(), [].into());
        for (changes, expected) in [
            (json!({}), "4143111113136123"),
            (json!({"top_k": 0, "top_p": 1}), "4133111113136063"),
            (json!({"repeat_penalty": 1.3, "repeat_last_n": 3}), "4141134111330121"),
            (json!({"xtc_probability": 0.5}), "0146111146462426"),
            (json!({"typical_p": 0.8}), "4143111113136163"),
            (json!({"dynatemp_range": 0.5}), "6143313114140123"),
            (json!({"mirostat": 1}), "4143111113140173"),
            (json!({"mirostat": 2, "mirostat_tau": 2}), "4143111113136163"),
            (json!({"samplers": adaptive, "adaptive_target": 0.3}), "3333313333134123"),
        ] {
            let reference = Reference::new(defaults.clone().with(changes.clone())).unwrap();
            let draws = reference.predict(&prompt, logits.len(), 42).draws;
            let ids: String = draws.iter().map(|draw| draw.token.to_string()).collect();
            assert_eq!(ids, expected, "{changes}");
        }
    }
}
