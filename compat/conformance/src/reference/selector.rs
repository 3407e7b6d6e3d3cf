//! The last stage, which draws: plain, mirostat or adaptive-p.

use rand_mt::Mt;

use super::Reference;
use super::candidates::Candidates;
use crate::draw::Draw;

/// Mirostat 1 fits its curve to this many of the likeliest tokens.
const MIROSTAT_SAMPLE: usize = 100;

pub(super) struct Selector<'a> {
    settings: &'a Reference,
    random: Mt,
    /// Mirostat's ceiling on surprise.
    mu: f64,
    /// Adaptive-p's decayed sum of the probabilities drawn, and of their weights.
    drawn_sum: f64,
    weight_sum: f64,
}

impl<'a> Selector<'a> {
    pub fn new(settings: &'a Reference, seed: u32) -> Self {
        let weight_sum = 1.0 / (1.0 - settings.adaptive_decay);
        Self {
            settings,
            random: Mt::new(seed),
            mu: 2.0 * settings.mirostat_tau,
            drawn_sum: settings.adaptive_target * weight_sum,
            weight_sum,
        }
    }

    pub fn select(&mut self, list: &mut Candidates, vocabulary: usize) -> Draw {
        let index = if self.settings.mirostat > 0 {
            self.mirostat(list, vocabulary)
        } else if self.settings.samplers.iter().any(|stage| stage == "adaptive_p") {
            self.adaptive(list)
        } else {
            self.draw(list)
        };
        let tokens = list.entries.iter().map(|&(token, _)| token);
        Draw { token: list.entries[index].0, probabilities: tokens.zip(list.softmax()).collect() }
    }

    fn draw(&mut self, list: &Candidates) -> usize {
        list.prefix_with_mass(uniform(&mut self.random)) - 1
    }

    /// Unlike the plain draw, this one uses no random number when there is no choice.
    fn discrete_draw(&mut self, list: &Candidates) -> usize {
        if list.len() == 1 { 0 } else { self.draw(list) }
    }

    fn mirostat(&mut self, list: &mut Candidates, vocabulary: usize) -> usize {
        list.sort();
        let probabilities = list.softmax();
        let kept = if self.settings.mirostat == 1 {
            let k = zipf_cutoff(&probabilities, self.mu, vocabulary);
            (1..=list.len()).filter(|&rank| list.reaches(k, rank as f64)).count()
        } else {
            probabilities.iter().filter(|p| list.reaches(self.mu, -p.log2())).count()
        };
        list.keep(kept);
        let index = self.discrete_draw(list);
        let surprise = -list.softmax()[index].log2();
        self.mu -= self.settings.mirostat_eta * (surprise - self.settings.mirostat_tau);
        index
    }

    fn adaptive(&mut self, list: &mut Candidates) -> usize {
        let Reference { adaptive_target: target, adaptive_decay: decay, .. } = *self.settings;
        if target < 0.0 {
            return self.discrete_draw(list);
        }
        let aim = (2.0 * target - self.drawn_sum / self.weight_sum).clamp(0.0, 1.0);
        let before = list.softmax();
        for ((_, logit), p) in list.entries.iter_mut().zip(&before) {
            if logit.is_finite() {
                let distance = (p - aim).abs() / 0.3;
                *logit = 5.0 - 10.0 * distance * distance / (1.0 + distance);
            }
        }
        let index = self.discrete_draw(list);
        self.drawn_sum = before[index] + decay * self.drawn_sum;
        self.weight_sum = 1.0 + decay * self.weight_sum;
        index
    }
}

/// The number from 0 to 1 that decides a seed's first token.
pub(crate) fn first_uniform(seed: u32) -> f64 {
    uniform(&mut Mt::new(seed))
}

fn uniform(random: &mut Mt) -> f64 {
    let [low, high] = [(); 2].map(|()| f64::from(random.next_u32()));
    low / 2f64.powi(64) + high / 2f64.powi(32)
}

fn zipf_cutoff(probabilities: &[f64], mu: f64, vocabulary: usize) -> f64 {
    let (mut covariance, mut variance) = (0.0, 0.0);
    for (pair, rank) in probabilities.windows(2).zip(1..MIROSTAT_SAMPLE) {
        let rank_step = ((rank + 1) as f64 / rank as f64).ln();
        covariance += rank_step * (pair[0] / pair[1]).ln();
        variance += rank_step * rank_step;
    }
    let exponent = covariance / variance;
    let excess = exponent - 1.0;
    (excess * mu.exp2() / (1.0 - (vocabulary as f64).powf(-excess))).powf(1.0 / exponent)
}
