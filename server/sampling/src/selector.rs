//! The last step of a pass: drawing one of the candidates.

use penstock_policy::{Mirostat, Settings, Stage};

use crate::candidate::{Candidate, softmax, sort, weigh};
use crate::candidates::Candidates;
use crate::random::Generator;
use crate::{SamplingError, math};

/// How a token is drawn, with what that way remembers between tokens.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Selector {
    Ordinary,
    /// `mu` is the most surprise, in bits, that a token may have.
    Mirostat {
        mu: f32,
    },
    /// Decayed sums whose ratio is the mean probability of the tokens accepted.
    Adaptive {
        sum: f32,
        weight: f32,
    },
}

/// The outcome of one pass. The list is left holding the probabilities that it was drawn with.
#[derive(Clone, Copy)]
pub(crate) struct Draw {
    pub token: u32,
    /// Its probability before adaptive-p reshaped the list, if it did.
    unshaped_probability: Option<f32>,
}

impl Selector {
    pub fn new(settings: &Settings) -> Self {
        if settings.mirostat != Mirostat::Off {
            Self::Mirostat { mu: 2.0 * settings.mirostat_tau }
        } else if settings.samplers.contains(&Stage::AdaptiveP) {
            let kept = 1.0 - settings.adaptive_decay;
            Self::Adaptive { sum: settings.adaptive_target / kept, weight: 1.0 / kept }
        } else {
            Self::Ordinary
        }
    }

    pub fn draw(
        &mut self,
        candidates: &mut Candidates,
        settings: &Settings,
        vocabulary_size: usize,
        generator: &mut Generator,
    ) -> Result<Draw, SamplingError> {
        let list = candidates.list()?;
        let mut unshaped = Vec::new();
        let index = match self {
            Self::Ordinary => ordinary_draw(list, generator),
            Self::Mirostat { mu } => {
                sort(list);
                softmax(list);
                let kept = match settings.mirostat {
                    Mirostat::V1 => zipf_count(list, *mu, vocabulary_size),
                    _ => list.iter().take_while(|entry| surprise(entry) <= *mu).count(),
                };
                list.truncate(kept.max(1));
                let index = discrete_draw(list, generator);
                *mu -= settings.mirostat_eta * (surprise(&list[index]) - settings.mirostat_tau);
                index
            }
            Self::Adaptive { sum, weight } => {
                if settings.adaptive_target >= 0.0 {
                    softmax(list);
                    unshaped.extend(list.iter().map(|candidate| candidate.probability));
                    favour(list, (2.0 * settings.adaptive_target - *sum / *weight).clamp(0.0, 1.0));
                }
                discrete_draw(list, generator)
            }
        };
        Ok(Draw { token: list[index].id, unshaped_probability: unshaped.get(index).copied() })
    }

    /// Adaptive-p learns only from a draw that stands. Mirostat has learnt from each already.
    pub fn accept(&mut self, draw: Draw, settings: &Settings) {
        if let (Self::Adaptive { sum, weight }, Some(chance)) = (self, draw.unshaped_probability) {
            *sum = chance + settings.adaptive_decay * *sum;
            *weight = 1.0 + settings.adaptive_decay * *weight;
        }
    }
}

fn surprise(candidate: &Candidate) -> f32 {
    -math::log2(candidate.probability)
}

/// Mirostat 1 fits a Zipf law to the sorted list, and keeps as many as give the surprise `mu`.
fn zipf_count(list: &[Candidate], mu: f32, vocabulary_size: usize) -> usize {
    let (mut products, mut squares) = (0.0, 0.0);
    for (rank, pair) in (1..100_u8).zip(list.windows(2)) {
        let step = math::ln(f32::from(rank + 1) / f32::from(rank));
        products += step * math::ln(pair[0].probability / pair[1].probability);
        squares += step * step;
    }
    let exponent = products / squares;
    let excess = exponent - 1.0;
    let base = excess * math::pow(2.0, mu) / (1.0 - math::pow(vocabulary_size as f32, -excess));
    math::pow(base, 1.0 / exponent) as usize
}

/// Gives the highest logits to the candidates whose probability is nearest `target`.
fn favour(list: &mut [Candidate], target: f32) {
    const PER_WIDTH: f32 = 1.0 / 0.3;
    for candidate in list {
        let distance = ((candidate.probability - target) * PER_WIDTH).abs();
        candidate.change(|_| 5.0 - 10.0 * distance * distance / (1.0 + distance));
    }
}

/// Draws once, even from a single candidate.
fn ordinary_draw(list: &mut [Candidate], generator: &mut Generator) -> usize {
    weigh(list);
    let total = total(list);
    let index = first_reaching(list, generator.uniform() * total, |weight| weight);
    for candidate in list {
        candidate.probability = (f64::from(candidate.probability) / total) as f32;
    }
    index
}

/// Draws nothing from a single candidate.
fn discrete_draw(list: &mut [Candidate], generator: &mut Generator) -> usize {
    softmax(list);
    if list.len() == 1 {
        return 0;
    }
    let total = total(list);
    first_reaching(list, generator.uniform(), |weight| weight / total)
}

fn total(list: &[Candidate]) -> f64 {
    list.iter().map(|candidate| f64::from(candidate.probability)).sum()
}

/// The first possible candidate at which the running sum reaches `target`, or else the last.
fn first_reaching(list: &[Candidate], target: f64, scale: impl Fn(f64) -> f64) -> usize {
    let (mut sum, mut reached) = (0.0, 0);
    for (index, candidate) in list.iter().enumerate().filter(|(_, entry)| entry.probability > 0.0) {
        sum += scale(candidate.probability.into());
        reached = index;
        if sum >= target {
            break;
        }
    }
    reached
}
