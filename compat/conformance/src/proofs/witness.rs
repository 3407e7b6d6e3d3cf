//! The search for a request whose text alone tells a value from another.

use serde_json::Value;

use super::comparison::{Comparison, Evidence};
use super::rivals;
use crate::draw::Draw;
use crate::fields::Fields;
use crate::outcome::Outcome;
use crate::reference::first_uniform;

const SEEDS_SEARCHED: u32 = 2000;
const LIKELY_SEEDS: usize = 2;
/// For a difference that comes after the first token.
const BLIND_SEEDS: u32 = 6;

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
        let (rivals, mut likely, mut blind) =
            (rivals::to_try(subject, field, near), vec![], vec![]);
        for rival in &rivals {
            let other = self.ask_stating(&evidence.fields, (field, rival))?;
            if own.text != other.text {
                return found(evidence.fields.clone(), rival);
            }
            if subject.holds("seed") || *field == "seed" {
                continue;
            }
            if let Some((own, other)) = own.draws.first().zip(other.draws.first()) {
                let tells = |&seed: &u32| drawn(own, seed) != drawn(other, seed);
                likely.extend((0..SEEDS_SEARCHED).filter(tells).take(LIKELY_SEEDS));
            }
            for seed in std::mem::take(&mut likely) {
                if let Some(fields) = self.tells_with(evidence, seed, rival)? {
                    return found(fields, rival);
                }
            }
            blind.extend((1..=BLIND_SEEDS).map(|seed| (seed, rival)));
        }
        for (seed, rival) in blind {
            if let Some(fields) = self.tells_with(evidence, seed, rival)? {
                return found(fields, rival);
            }
        }
        Ok(None)
    }

    fn tells_with(&self, evidence: &Evidence, seed: u32, rival: &Value) -> Outcome<Option<Fields>> {
        let fields = evidence.fields.clone().set("seed", seed);
        let other = self.ask_stating(&fields, (evidence.rival.0, rival))?;
        Ok((self.ask(&fields)?.text != other.text).then_some(fields))
    }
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
