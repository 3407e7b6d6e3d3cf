//! Measuring the model's logits, so that biases can cancel them.

use serde_json::{Value, json};

use super::comparison::Comparison;
use crate::fields::Token;
use crate::outcome::Outcome;

impl Comparison<'_> {
    /// The model's logits for these tokens, less that of the best among them. A caller with
    /// locks and no stand-in gets zeros.
    pub fn measure(&self, tokens: &[Token]) -> Outcome<Vec<f64>> {
        self.measure_under(tokens, &json!({}), &[])
    }

    /// What [`Self::measure`] takes off each logit, which only the repeat penalty reveals. `seen`
    /// is in the prompt, and has the measured logit `relative`.
    pub fn measure_offset(&self, seen: Token, relative: f64) -> Outcome<f64> {
        let history = &self.prompt.history;
        let mut others = self.subject.some_tokens(history.len() + 1).into_iter();
        let Some(unseen) = others.find(|token| !history.contains(token)) else { return Ok(0.0) };
        let halving = json!({"repeat_penalty": 2, "repeat_last_n": history.len()});
        let plain = self.measure(&[seen, unseen])?;
        let halved = self.measure_under(&[seen, unseen], &halving, &[seen])?;
        Ok(2.0 * ((plain[0] - plain[1]) - (halved[0] - halved[1])) - relative)
    }

    fn measure_under(&self, tokens: &[Token], more: &Value, halved: &[Token]) -> Outcome<Vec<f64>> {
        const LIFT: f64 = 1024.0;
        const TEMPERATURE: f64 = 32.0;
        let Ok(client) = self.subject.unlocked() else { return Ok(vec![0.0; tokens.len()]) };
        // A plain token stands far above the rest, so that it is the one drawn. Another might end
        // the text, be part of a character, or have a grammar mask its neighbours.
        let plain = self.subject.plain.iter().map(|piece| piece.id);
        let is_seen = |token: &Token| self.prompt.history.contains(token);
        let anchor = plain.min_by_key(|it| (tokens.contains(it), is_seen(it))).unwrap_or_default();
        let lead = TEMPERATURE * (100.0 * tokens.len() as f64).ln();
        let is_halved = |token| {
            halved.contains(&token) || !halved.is_empty() && token == anchor && is_seen(&token)
        };
        let lifted = |token| {
            let lift = if token == anchor { LIFT + lead } else { LIFT };
            (token, if is_halved(token) { 2.0 * lift } else { lift })
        };
        let others = tokens.iter().copied().filter(|&token| token != anchor);
        let biases: Vec<_> = others.chain([anchor]).map(lifted).collect();
        let fields = self.subject.neutral().reporting(biases.len()).with(json!({
            "samplers": ["penalties", "top_k", "temperature"], "top_k": biases.len(),
            "temperature": TEMPERATURE, "logit_bias": biases,
        }));
        let answer = self.route.generate(client, self.prompt, fields.with(more.clone()))?;
        let logit = |&token: &Token| {
            let probability = answer.draws.first().map_or(0.0, |draw| draw.probability(token));
            let extra = if token == anchor { lead } else { 0.0 };
            (probability > 0.0).then(|| TEMPERATURE * probability.ln() - extra)
        };
        let Some(logits) = tokens.iter().map(logit).collect::<Option<Vec<_>>>() else {
            let exchange = &answer.exchange;
            return Err(exchange.fail("a probability for each biased token", &exchange.text));
        };
        let best = logits.iter().copied().fold(f64::MIN, f64::max);
        Ok(logits.iter().map(|logit| logit - best).collect())
    }
}
