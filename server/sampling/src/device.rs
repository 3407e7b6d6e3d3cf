//! The chains that a device can run, and each of their draws as a [`Draw`].

use penstock_draw::{Draw, Edit, Filter, LONGEST_TOP, MOST_EDITS, MOST_FILTERS, Penalties};
use penstock_policy::Settings;

use crate::chain::{Chain, Step, leaves_best};
use crate::selector::Selector;
use crate::{Sampler, SamplingError, math};

/// A sampler's draw, for a device to run.
#[derive(Debug, Clone, PartialEq)]
pub struct DeviceDraw {
    pub draw: Draw,
    /// If so, [`Sampler::sample_candidates`] draws the device's token from its top. If not, the
    /// device's token is only a good guess, and [`Sampler::sample`] needs every logit.
    pub is_exact: bool,
}

/// The order of a chain's stages on a device.
struct Plan {
    penalizes_first: bool,
    top_k: usize,
    filters: Vec<Filter>,
    is_exact: bool,
}

impl Plan {
    fn new(chain: &Chain, settings: &Settings, vocabulary_size: usize) -> Option<Self> {
        let (penalizes_first, steps) = match &chain.steps[..] {
            [Step::Penalties(_), rest @ ..] => (true, rest),
            all => (false, all),
        };
        let mut plan = Self { penalizes_first, top_k: 1, filters: Vec::new(), is_exact: true };
        if leaves_best(steps, settings) {
            return Some(plan);
        }
        plan.top_k = settings.top_k.min(vocabulary_size);
        let mut is_cut = false;
        for step in steps {
            match step {
                Step::TopK if !is_cut => is_cut = true,
                Step::Penalties(_) if is_cut => plan.filters.push(Filter::Penalties),
                Step::TopP if is_cut => plan.filters.push(Filter::TopP(settings.top_p)),
                // It keeps the same candidates before top-k as after.
                Step::MinP => plan.filters.push(Filter::MinP(math::ln(settings.min_p))),
                Step::Temperature => {
                    // Before top-k, it could round two logits into a tie at the cut.
                    plan.is_exact &= is_cut;
                    plan.filters.push(Filter::Temperature(settings.temperature));
                }
                _ => return None,
            }
        }
        (is_cut && plan.top_k <= LONGEST_TOP && plan.filters.len() <= MOST_FILTERS).then_some(plan)
    }
}

impl Sampler {
    /// The next draw, if a device can run it. With `is_ahead` it is the draw after that, whose newest
    /// token the device has and the sampler does not. The sampler is left as it was.
    pub fn device_draw(&self, is_ahead: bool) -> Option<DeviceDraw> {
        let Plan { penalizes_first, top_k, filters, is_exact } = self.plan()?;
        let mut generator = self.generator.clone();
        if is_ahead {
            generator.uniform();
        }
        let settings = &self.settings;
        let draw = Draw {
            vocabulary_size: self.vocabulary.size(),
            edits: self.edits(is_ahead)?,
            penalties: Penalties {
                repeat: settings.repeat_penalty,
                frequency: settings.frequency_penalty,
                presence: settings.presence_penalty,
            },
            penalizes_first,
            top_k,
            filters,
            min_keep: settings.min_keep,
            uniform: generator.uniform(),
        };
        Some(DeviceDraw { draw, is_exact })
    }

    /// Draws and records the token that [`Self::sample`] would, from the top of an exact
    /// [`DeviceDraw`]. The logits are the model's own, so the whole chain runs again here.
    pub fn sample_candidates(
        &mut self,
        top: impl Iterator<Item = (u32, f32)>,
    ) -> Result<u32, SamplingError> {
        self.plan().filter(|plan| plan.is_exact).ok_or(SamplingError::NeedsLogits)?;
        self.sample_listed(top)
    }

    fn plan(&self) -> Option<Plan> {
        let mut plan = Plan::new(&self.chain, &self.settings, self.vocabulary.size())?;
        plan.is_exact &= self.only_the_chain_reads_logits();
        (self.selector == Selector::Ordinary).then_some(plan)
    }

    /// The biases and the penalties' counts as one list, unless that is too long.
    fn edits(&self, is_ahead: bool) -> Option<Vec<Edit>> {
        let (biases, penalties) = (&self.chain.biases, self.chain.penalties());
        let counts = penalties.map_or(&[][..], |penalties| penalties.counts());
        if biases.len() + counts.len() > MOST_EDITS {
            return None;
        }
        let leaving = penalties.filter(|_| is_ahead).and_then(|it| it.leaving(&self.history));
        let counted = counts.iter().map(|&(token, count)| Edit {
            token,
            bias: 0.0,
            count: count - u32::from(Some(token) == leaving),
        });
        let with_bias = biases.iter().map(|&(token, bias)| Edit { token, bias, count: 0 });
        let mut edits: Vec<_> = with_bias.chain(counted).collect();
        // The sort is stable, so a token's bias comes before its count.
        edits.sort_by_key(|edit| edit.token);
        edits.dedup_by(|counted, biased| {
            let is_same = counted.token == biased.token;
            if is_same {
                biased.count = counted.count;
            }
            is_same
        });
        Some(edits)
    }
}
