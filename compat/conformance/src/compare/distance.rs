//! How far a model's results lie from recorded ones.

use serde_json::{Value, json};

use super::record::{Embedding, Scores, Search, Text};
use crate::outcome::excerpt;
use crate::pooled::cosine;

const DEFAULT_MAX_DIVERGENCE: f64 = 0.05;
/// For embeddings, the divergence is 1 less the cosine.
const DEFAULT_MAX_COSINE_DISTANCE: f64 = 0.01;
/// A cosine is blind to length, and an index by dot product or distance is not.
const MAX_STRETCH: f64 = 1.1;
/// What is left for the other tokens is never less, whatever the rounding.
const LEAST_REMAINDER: f64 = 1e-9;

#[derive(Default)]
pub(super) struct Distance {
    /// Where the bits first differ.
    pub first_difference: Option<String>,
    divergences: Vec<f64>,
    agreements: usize,
    cosines: Vec<f64>,
    searches: usize,
    reordered: Vec<String>,
    /// For each embedding, its length over the recorded one's.
    stretches: Vec<f64>,
    /// What the baseline did, and the candidate does not.
    lost: Option<&'static str>,
}

impl Distance {
    /// `scores` has the likeliest token of each position, and then the recorded ones. It may end
    /// early. Gives the text's mean divergence.
    pub fn add_text(
        &mut self,
        text: &Text,
        scores: &[Scores],
        spell: impl Fn(u32) -> String,
    ) -> f64 {
        let start = self.divergences.len();
        for (index, (before, after)) in text.scores.iter().zip(scores).enumerate() {
            let (best, same) = (after.listed[0], &after.listed[1..]);
            self.divergences.push(divergence(&before.listed, same));
            self.agreements += usize::from(best.0 == before.listed[0].0);
            let token = text.tokens[index + 1];
            let pairs = [((token, before.own), (token, after.own)), (before.listed[0], best)];
            let mut pairs =
                pairs.into_iter().chain(before.listed.iter().copied().zip(same.iter().copied()));
            if self.first_difference.is_none()
                && let Some(((was, old), (is, new))) = pairs.find(|(old, new)| old != new)
            {
                let place = format!("token {} of {}, {}", index + 1, text.name, spell(token));
                self.first_difference = Some(match (was == token, was == is) {
                    (_, false) => format!(
                        "{place}, where the likeliest was {} and is {}",
                        spell(was),
                        spell(is)
                    ),
                    (true, _) => format!("{place}, whose log-probability was {old} and is {new}"),
                    (false, _) => {
                        format!("{place}, where that of {} was {old} and is {new}", spell(was))
                    }
                });
            }
        }
        mean(&self.divergences[start..]).unwrap_or_default()
    }

    pub fn add_embedding(&mut self, Embedding { text, vector }: &Embedding, now: &[f32]) {
        self.cosines.push(if vector == now {
            1.0
        } else {
            cosine(vector, now).unwrap_or_default()
        });
        if vector != now {
            let length = |it: &[f32]| it.iter().map(|&x| f64::from(x).powi(2)).sum::<f64>().sqrt();
            self.stretches.push(length(now) / length(vector));
            self.first_difference.get_or_insert_with(|| format!("the embedding of {text:?}"));
        }
    }

    pub fn add_search(&mut self, Search { query, scores, .. }: &Search, now: &[f32]) {
        self.searches += 1;
        self.reordered.extend((order(scores) != order(now)).then(|| query.clone()));
        if scores != now {
            self.first_difference.get_or_insert_with(|| format!("the scores for {query:?}"));
        }
    }

    pub fn add_lost(&mut self, task: &'static str) {
        self.lost = Some(task);
        self.first_difference.get_or_insert_with(|| format!("the routes that {task}"));
    }

    /// No picture is compared, so another tower is only known not to be identical.
    pub fn add_other_tower(&mut self) {
        self.first_difference.get_or_insert_with(|| "the vision tower or its settings".into());
    }

    /// The mean of the stretches, if it is too far from 1.
    fn stretch(&self) -> Option<f64> {
        mean(&self.stretches).filter(|mean| !(1.0 / MAX_STRETCH..=MAX_STRETCH).contains(mean))
    }

    pub fn is_empty(&self) -> bool {
        self.divergences.is_empty() && self.cosines.is_empty() && self.searches == 0
    }

    /// The bound that it passes, if any.
    pub fn beyond(&self, max_divergence: Option<f64>) -> Option<String> {
        let most = max_divergence.unwrap_or(DEFAULT_MAX_DIVERGENCE);
        let least = 1.0 - max_divergence.unwrap_or(DEFAULT_MAX_COSINE_DISTANCE);
        if let Some(task) = self.lost {
            Some(format!("a server that can still {task}"))
        } else if self.stretch().is_some() {
            Some("vectors of the same length".into())
        } else if mean(&self.divergences).is_some_and(|mean| mean > most || mean.is_nan()) {
            Some(format!("a mean KL divergence of at most {most}"))
        } else if mean(&self.cosines).is_some_and(|mean| mean < least) {
            Some(format!("a mean cosine of at least {least}"))
        } else {
            self.reordered.first().map(|query| format!("scores in the same order for {query:?}"))
        }
    }

    pub fn describe(&self) -> String {
        let texts = mean(&self.divergences).map(|mean| {
            let (tokens, share) =
                (self.divergences.len(), 100.0 * self.agreement().unwrap_or_default());
            format!(
                "mean KL divergence {}, and the same top token at {share:.1}% of {tokens} tokens",
                rounded(mean)
            )
        });
        let embeddings = mean(&self.cosines).map(|mean| format!("mean cosine {mean:.6}"));
        let (all, kept) = (self.searches, self.searches - self.reordered.len());
        let searches = (all > 0).then(|| format!("the same order in {kept} of {all} rankings"));
        let stretch = self.stretch().map(|it| format!("vectors {} times as long", rounded(it)));
        let lost = self.lost.map(|task| format!("it cannot {task}"));
        [lost, texts, embeddings, stretch, searches]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join("; ")
    }

    pub fn figures(&self) -> Value {
        json!({
            "meanDivergence": mean(&self.divergences).map(rounded),
            "topTokenAgreement": self.agreement().map(rounded),
            "meanCosine": mean(&self.cosines).map(|mean| (mean * 1e6).round() / 1e6),
            "sameOrder": (self.searches > 0).then_some(self.reordered.is_empty()),
            "firstDifference": self.first_difference.as_ref().map(|place| excerpt(place, 200)),
        })
    }

    fn agreement(&self) -> Option<f64> {
        let tokens = self.divergences.len();
        (tokens > 0).then(|| self.agreements as f64 / tokens as f64)
    }
}

/// The Kullback-Leibler divergence over the listed tokens, with all others as one more.
fn divergence(before: &[(u32, f32)], after: &[(u32, f32)]) -> f64 {
    let logs = before.iter().zip(after).map(|(old, new)| (f64::from(old.1), f64::from(new.1)));
    let listed: f64 = logs.map(|(old, new)| old.exp() * (old - new)).sum();
    let [old, new] = [before, after].map(|side| {
        (1.0 - side.iter().map(|it| f64::from(it.1).exp()).sum::<f64>()).max(LEAST_REMAINDER)
    });
    let whole = listed + old * (old / new).ln();
    // Rounding may leave it just below 0.
    if whole < 0.0 { 0.0 } else { whole }
}

fn order(scores: &[f32]) -> Vec<usize> {
    let mut order: Vec<_> = (0..scores.len()).collect();
    order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    order
}

fn mean(numbers: &[f64]) -> Option<f64> {
    (!numbers.is_empty()).then(|| numbers.iter().sum::<f64>() / numbers.len() as f64)
}

/// To four significant digits.
pub(super) fn rounded(number: f64) -> f64 {
    format!("{number:.3e}").parse().unwrap_or(number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_divergence_counts_the_listed_tokens_and_the_remainder() {
        let listed = |shares: [f32; 2]| [(0, shares[0].ln()), (1, shares[1].ln())];
        let expected = 0.5 * 2f64.ln() + 0.25 * 1f64.ln() + 0.25 * 0.5f64.ln();
        let found = divergence(&listed([0.5, 0.25]), &listed([0.25, 0.25]));
        assert!((found - expected).abs() < 1e-6, "{found}");
        assert_eq!(divergence(&listed([0.5, 0.5]), &listed([0.5, 0.5])), 0.0);
    }
}
