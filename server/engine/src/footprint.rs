//! The memory that an engine would take, before it is loaded.

use penstock_backend::{Demand, DeviceMemory, KV_BLOCK_TOKENS, KvCapacity};
use penstock_model::Model;

use crate::cache::CachePlan;
use crate::pictures::PictureCost;
use crate::{EngineConfig, EngineError};

/// What an engine needs of one memory, a draft model's share and a tower's included.
#[derive(Debug, Clone, Default)]
pub struct Footprint {
    /// Absent for the host's.
    pub memory: Option<DeviceMemory>,
    pub weights: usize,
    /// The activations of the largest step.
    pub work: usize,
    /// One for the model, and one for any draft model.
    pub caches: Vec<CacheCost>,
    pub pictures: PictureCost,
}

/// The bytes that each part of one model's cache takes in one memory.
#[derive(Debug, Clone, Copy, Default)]
pub struct CacheCost {
    /// For all layers together.
    pub block: usize,
    /// The part of that which is for windowed layers.
    pub window_block: usize,
    pub state: usize,
    pub plan: CachePlan,
}

impl Footprint {
    /// The bytes that are free, in a device's own memory.
    pub fn free(&self) -> Option<usize> {
        self.memory.as_ref().map(|memory| memory.free)
    }

    /// A tower's activations and the cache of embeddings, if a sequence has up to `context` tokens.
    pub fn picture_bytes(&self, context: usize) -> usize {
        self.pictures.bytes(context)
    }

    /// The most that pictures and every kind of state take together, if all sequences share `tokens`
    /// and one has up to `context`. It never falls as the two grow together.
    pub fn cache_bytes(&self, context: usize, tokens: usize) -> usize {
        let blocks = tokens.div_ceil(KV_BLOCK_TOKENS);
        let parts =
            self.caches.iter().flat_map(|&CacheCost { block, window_block, state, plan }| {
                let windowed = Some(plan.window_blocks(context, blocks)).filter(|&count| count > 0);
                [
                    blocks.saturating_mul(block - window_block),
                    windowed.unwrap_or(blocks).saturating_mul(window_block),
                    plan.states(blocks).saturating_mul(state),
                ]
            });
        parts.fold(self.picture_bytes(context), usize::saturating_add)
    }

    /// The most tokens whose cache takes no more than `bytes`, if a sequence has up to `context`.
    pub fn tokens_within(&self, context: usize, bytes: usize) -> usize {
        let fits = |tokens: usize| self.cache_bytes(context.min(tokens), tokens) <= bytes;
        let with_bit =
            |tokens: usize, bit: u32| Some(tokens | (1_usize << bit)).filter(|&more| fits(more));
        (0..u32::BITS).rev().fold(0, |tokens, bit| with_bit(tokens, bit).unwrap_or(tokens))
    }
}

impl EngineConfig {
    /// In all the device's memories.
    pub(crate) fn cache_bytes(&self, model: &Model) -> Result<usize, EngineError> {
        let (graph, context) = (model.graph(), self.context_for(model));
        let (kv, limits) = (self.kv_capacity(model, context), self.limits(model, context));
        Ok(self.device().demands(&graph, kv, limits)?.iter().map(|demand| demand.cache).sum())
    }

    /// One for each memory of the device, and then for any other that pictures take.
    pub fn footprints(&self, model: &Model) -> Result<Vec<Footprint>, EngineError> {
        let draft = self.speculation.draft_model.as_ref();
        let draft = draft.map(|draft| (&draft.model, draft.config(self)));
        let (mut needs, context) = (Vec::<Footprint>::new(), self.context_for(model));
        for (model, config) in [(model, self.clone())].into_iter().chain(draft) {
            let graph = model.graph();
            let (plan, limits) = (config.cache_plan(model), config.limits(model, context));
            let (windows, states) = (plan.window.is_some().into(), (plan.state_bytes > 0).into());
            let block = KvCapacity::new(KV_BLOCK_TOKENS, config.key_type, config.value_type);
            let demands = |window_blocks, states| {
                let kv = KvCapacity { window_blocks, states, ..block };
                self.device().demands(&graph, kv, limits)
            };
            let least = demands(windows, states)?;
            let wider = if windows > 0 { demands(2, states)? } else { least.clone() };
            let deeper = if states > 0 { demands(windows, 2)? } else { least.clone() };
            needs.resize_with(least.len(), Footprint::default);
            for (index, (needs, demand)) in needs.iter_mut().zip(least).enumerate() {
                let [window_block, state] =
                    [&wider, &deeper].map(|more| more[index].cache.saturating_sub(demand.cache));
                let block = demand.cache.saturating_sub(state).max(window_block);
                needs.caches.push(CacheCost { block, window_block, state, plan });
                needs.memory = demand.memory;
                needs.weights += demand.weights;
                needs.work += demand.work;
            }
        }
        let pictures = model.vision().map(|vision| self.picture_costs(vision, context));
        for (Demand { memory, weights, .. }, cost) in pictures.transpose()?.into_iter().flatten() {
            let name = |memory: &Option<DeviceMemory>| memory.as_ref().map(|it| it.name.clone());
            let known = needs.iter().position(|needs| name(&needs.memory) == name(&memory));
            let index = known.unwrap_or(needs.len());
            needs.extend(known.is_none().then(|| Footprint { memory, ..Footprint::default() }));
            needs[index].weights += weights;
            needs[index].pictures.add(cost);
        }
        Ok(needs)
    }
}
