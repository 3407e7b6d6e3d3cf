//! One GPU's part of a graph, with a place for its weights and its KV cache. It needs no driver.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use penstock_backend::graph::Op;
use penstock_backend::tensor::QUANT_BLOCK;
use penstock_backend::{Error, Graph, KvCapacity, Value};

use crate::cache::{CacheLayout, Layer, POOLS, check_head};
use crate::flash::Flash;
use crate::fragments::Encoding;
use crate::kernels::{Specialized, Variant};
use crate::multiplication::{Multiplication, Operand, Planner, gate_of};
use crate::parameters::{CHUNK, MOST_EXPERTS, WARP};
use crate::scan::{self, MOST_STATE_KEYS};
use crate::split::crossing;
use crate::tuning::Tuning;
use crate::vectors::vectors_of;
use crate::weights::Weights;

pub struct Instruction {
    pub op: Op,
    /// Where its vectors are among the weights.
    pub vectors: Vec<Option<u64>>,
    /// Experts' down matrices and an adapter's up matrix come second.
    pub products: Vec<Multiplication>,
    /// For attention: its place in the cache, and its kernel on tensor cores.
    pub layer: Option<Layer>,
    pub flash: Option<Flash>,
    /// Where its floats start in this GPU's part of a recurrent state.
    pub state_offset: usize,
    /// The form in which the next operation takes its output, which it can give on the way.
    pub feeds: Option<Operand>,
    /// Whether nothing wants its output in any other form.
    pub only_feeds: bool,
}

pub struct Program {
    pub instructions: Vec<Instruction>,
    pub weights: Weights,
    /// For each of [`POOLS`].
    pub caches: [CacheLayout; 2],
    /// Its part of a recurrent state.
    pub state_bytes: usize,
    /// The layers of the model that end in it.
    pub layers: usize,
    pub tuning: Tuning,
    /// What it takes from the GPU before it.
    pub inputs: Vec<Value>,
    /// The graph's logits, if it makes them.
    pub logits: Option<Value>,
    /// The buffer for each value's id.
    pub buffer_of: Vec<usize>,
    pub buffers: usize,
}

fn refuse(what: &str) -> Error {
    Error::Device(format!("{what} not implemented on CUDA; use --device cpu"))
}

pub fn embedding_variant(encoding: Encoding) -> Variant {
    let (kernel, constants) = (Specialized::EmbedFragments, encoding.constants());
    Variant { kernel, constants, threads: WARP, shared_bytes: 0, least_registers: 0 }
}

impl Program {
    pub fn new(
        graph: &Graph,
        part: Range<usize>,
        kv: KvCapacity,
        tuning: Tuning,
    ) -> Result<Self, Error> {
        let (mut weights, mut caches) = (Weights::default(), <[CacheLayout; 2]>::default());
        let (kv_layers, mut placed): (Vec<_>, _) = (graph.kv_layers().collect(), BTreeMap::new());
        let mut state_floats = 0;
        let mut instructions: Vec<Instruction> = Vec::new();
        let mut uses = BTreeMap::<usize, usize>::new();
        for value in graph.ops().iter().flat_map(Op::values).chain([graph.logits()]) {
            *uses.entry(value.id()).or_default() += 1;
        }
        for op in &graph.ops()[part.clone()] {
            let vectors = vectors_of(op)?.into_iter();
            let vectors = vectors.map(|it| it.map(|it| weights.place_vector(&it))).collect();
            let products =
                products_of(op, &mut Planner { tuning: &tuning, weights: &mut weights })?;
            let (mut layer, mut flash) = (None, None);
            if let Op::Attend { layer: index, ref shape, .. } = *op {
                [shape.head_size, shape.value_size].into_iter().try_for_each(check_head)?;
                let cache = &mut caches[kv.pool_of(&kv_layers[index]) as usize];
                let own = *placed.entry(index).or_insert_with(|| cache.add(kv_layers[index], kv));
                (layer, flash) = (Some(own), Flash::new(shape, &own, &tuning));
            }
            let next = Instruction {
                op: op.clone(),
                vectors,
                products,
                layer,
                flash,
                state_offset: state_floats,
                feeds: None,
                only_feeds: false,
            };
            if let Some(previous) = instructions.last_mut() {
                previous.feeds = previous.can_feed(&next);
                previous.only_feeds =
                    previous.feeds_all_of(&next) && uses[&next.op.values()[0].id()] == 2;
            }
            state_floats += op.state_size();
            instructions.push(next);
        }
        let ((buffer_of, buffers), inputs) = (graph.assign_buffers(), crossing(graph, part.start));
        let logits = (part.end == graph.ops().len()).then(|| graph.logits());
        let ends = graph.layer_ends().iter();
        let layers = ends.filter(|&&end| part.start < end && end <= part.end).count();
        let state_bytes = 4 * state_floats;
        Ok(Self {
            instructions,
            weights,
            caches,
            state_bytes,
            layers,
            tuning,
            inputs,
            logits,
            buffer_of,
            buffers,
        })
    }

    /// The size of each of [`POOLS`], and then of the recurrent states.
    pub fn cache_bytes(&self, kv: KvCapacity) -> [usize; 3] {
        let [full, window] =
            POOLS.map(|it| self.caches[it as usize].block_bytes.saturating_mul(kv.blocks_in(it)));
        [full, window, self.state_bytes.saturating_mul(kv.states)]
    }

    /// The specialized kernels that it may launch.
    pub fn variants(&self) -> BTreeSet<Variant> {
        let (mut variants, traits) = (BTreeSet::new(), self.tuning.traits);
        for Instruction { op, products, flash, .. } in &self.instructions {
            variants.extend(flash.as_ref().map(|flash| flash.variant.clone()));
            if let Op::Scan { shape, .. } = op {
                variants.insert(scan::variant_for(shape));
            }
            let passes = products.iter().flat_map(|product| &product.passes);
            for shape in passes.filter_map(|pass| pass.method.shape()) {
                if let Op::Embed { .. } = op {
                    variants.insert(embedding_variant(shape.encoding));
                } else {
                    let for_experts = matches!(op, Op::MixOnto { .. } | Op::ProjectHeads { .. });
                    let tiles = if for_experts {
                        self.tuning.expert_tiles()
                    } else {
                        self.tuning.tiles(shape.encoding)
                    };
                    let tiles = tiles.into_iter();
                    variants.extend(
                        tiles.map(|tile| tile.variant(shape.encoding, traits, for_experts)),
                    );
                }
            }
        }
        variants
    }
}

fn products_of(op: &Op, plan: &mut Planner) -> Result<Vec<Multiplication>, Error> {
    Ok(match op {
        // A table is laid out as for a product, which it may also serve.
        Op::Embed { table: weight, .. } | Op::ProjectOnto { weight, .. } => {
            vec![plan.plain(&[weight])]
        }
        Op::Project { products, .. } => {
            vec![plan.plain(&products.iter().map(|it| &it.0).collect::<Vec<_>>())]
        }
        Op::Gated { activation, gate, up, .. } => {
            vec![plan.gated([gate, up], gate_of(*activation).is_some())]
        }
        Op::ProjectHeads { weights, .. } => {
            vec![plan.plain_experts(&weights.iter().collect::<Vec<_>>())]
        }
        Op::Adapt { change, .. } => vec![plan.plain(&[&change.down]), plan.plain(&[&change.up])],
        Op::MixOnto { mixture, .. } if mixture.experts.len() > MOST_EXPERTS => {
            return Err(refuse(&format!("more than {MOST_EXPERTS} experts are")));
        }
        Op::MixOnto { mixture, .. } => {
            let experts = || mixture.experts.iter();
            let pairs: Option<Vec<_>> =
                experts().map(|it| Some([it.gate.as_ref()?, &it.up])).collect();
            let may_fuse =
                gate_of(mixture.activation).is_some() && mixture.experts[0].biases.is_none();
            let first = match pairs {
                Some(pairs) => plan.gated_experts(&pairs, may_fuse),
                None => plan.plain_experts(&experts().map(|it| &it.up).collect::<Vec<_>>()),
            };
            vec![first, plan.plain_experts(&experts().map(|it| &it.down).collect::<Vec<_>>())]
        }
        Op::Scan { shape, .. } if shape.key_size > MOST_STATE_KEYS => {
            return Err(refuse(&format!(
                "recurrent heads with keys of over {MOST_STATE_KEYS} are"
            )));
        }
        Op::TakeEmbeddings { .. } | Op::Feed { .. } | Op::Merge { .. } => todo!(),
        Op::RmsNorm { .. }
        | Op::AddBias { .. }
        | Op::Scale { .. }
        | Op::AddOnto { .. }
        | Op::Gate { .. }
        | Op::Attend { .. }
        | Op::AddPlaces { .. }
        | Op::LayerNorm { .. }
        | Op::Apply { .. }
        | Op::AttendBothWays { .. }
        | Op::KeepOutputRows { .. }
        | Op::ReadHidden { .. }
        | Op::Zeros { .. }
        | Op::Multiply { .. }
        | Op::Weigh { .. }
        | Op::Gather { .. }
        | Op::Convolve { .. }
        | Op::Scan { .. } => Vec::new(),
    })
}

impl Instruction {
    fn feeds_all_of(&self, next: &Self) -> bool {
        matches!(next.op, Op::Project { .. } | Op::ProjectOnto { .. } | Op::Gated { .. })
            && next.products[0].takes_only(self.feeds)
    }

    fn can_feed(&self, next: &Self) -> Option<Operand> {
        let (made, product) = (self.op.values().pop()?, next.products.first()?);
        if next.op.values()[0] != made
            || matches!(next.op, Op::Embed { .. } | Op::ProjectHeads { .. })
        {
            return None;
        }
        let can = |&operand: &Operand| match (&self.op, operand) {
            (Op::RmsNorm { weight, .. }, Operand::Quantized) => {
                weight.columns().is_multiple_of(QUANT_BLOCK)
            }
            (Op::Attend { .. }, Operand::Quantized) => self.flash.is_none(),
            // Only the kernel that does nothing else pads a row.
            (_, Operand::Narrowed(_)) if !made.width().is_multiple_of(CHUNK) => false,
            (Op::RmsNorm { .. }, _) => true,
            (Op::Attend { .. }, _) => self.flash.is_some(),
            (Op::Gated { .. }, _) => self.products[0].narrows(operand),
            _ => false,
        };
        product.operands().next().filter(can)
    }
}
