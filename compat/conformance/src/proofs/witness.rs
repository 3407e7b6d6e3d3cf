//! The search for a request whose text alone tells a value from another.

use serde_json::{Value, json};

use super::comparison::{Comparison, Evidence};
use super::rivals;
use crate::draw::Draw;
use crate::fields::Fields;
use crate::outcome::Outcome;
use crate::reference::first_uniform;

const SEEDS_SEARCHED: u32 = 2000;
const LIKELY_SEEDS: usize = 2;
/// For a difference that comes after the first token, or under a locked seed.
const BLIND_TRIES: u32 = 24;

impl Comparison<'_> {
    /// Evidence like this, but that its rival changes the text. The value that the caller would get
    /// if its own were lost is tried first.
    pub fn in_text(&self, evidence: &Evidence) -> Outcome<Option<Evidence>> {
        let (subject, (field, near)) = (self.subject, &evidence.rival);
        if subject.is_by_chance() {
            return Ok(None);
        }
        let own = self.ask(&evidence.fields)?;
        let found = |fields: Fields, rival: &Value| {
            Ok(Some(self.evidence(fields, (field, rival.clone()), &evidence.detail)))
        };
        let rivals = rivals::to_try(subject, field, near);
        let has_seed = !subject.holds("seed") && *field != "seed";
        let seeded = |seed: u32| evidence.fields.clone().set("seed", seed);
        for rival in &rivals {
            let other = self.ask_stating(&evidence.fields, (field, rival))?;
            if self.different_texts(&own, &other).is_some() {
                return found(evidence.fields.clone(), rival);
            }
            let first = own.draws.first().zip(other.draws.first()).filter(|_| has_seed);
            let tells = |&seed: &u32| first.is_some_and(|(a, b)| drawn(a, seed) != drawn(b, seed));
            for seed in (0..SEEDS_SEARCHED).filter(tells).take(LIKELY_SEEDS) {
                if self.tells(&seeded(seed), (field, rival))? {
                    return found(seeded(seed), rival);
                }
            }
        }
        for (turn, rival) in (1..=BLIND_TRIES).flat_map(|it| rivals.iter().map(move |r| (it, r))) {
            let fields = if has_seed { seeded(turn) } else { shaken(&evidence.fields, turn) };
            if self.tells(&fields, (field, rival))? {
                return found(fields, rival);
            }
        }
        Ok(None)
    }

    fn tells(&self, fields: &Fields, rival: (&str, &Value)) -> Outcome<bool> {
        Ok(self.different_texts(&self.ask(fields)?, &self.ask_stating(fields, rival)?).is_some())
    }
}

/// Where the seed cannot move among the candidates, they move past the seed.
fn shaken(fields: &Fields, turn: u32) -> Fields {
    let mut random = fastrand::Rng::with_seed(turn.into());
    let biases = fields.biases().into_iter();
    let biases: Vec<_> = biases.map(|(token, bias)| (token, bias + 2.0 * random.f64())).collect();
    if biases.is_empty() { fields.clone() } else { fields.clone().set("logit_bias", json!(biases)) }
}

/// The token that a seed would draw, if the candidates stand in order of probability.
fn drawn(draw: &Draw, seed: u32) -> Option<u32> {
    let mut candidates: Vec<_> = draw.probabilities.iter().collect();
    candidates.sort_by(|a, b| b.1.total_cmp(a.1));
    let mut left = first_uniform(seed);
    let is_reached = |(_, probability): &(_, &f64)| {
        left -= **probability;
        left <= 0.0
    };
    candidates.into_iter().find(is_reached).map(|(&token, _)| token)
}
