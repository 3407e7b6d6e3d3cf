//! One GPU's part of a graph, with a place for its weights and its KV cache. It needs no driver.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use penstock_backend::graph::{KvLayer, Op};
use penstock_backend::{Error, Graph, KvCapacity, KvType, Tower, Value};

use crate::cache::{CacheLayout, POOLS, check_head};
use crate::flash::{Flash, Heads};
use crate::fragments::Encoding;
use crate::fusion::fuse;
use crate::instruction::Instruction;
use crate::kernels::{Specialized, Variant};
use crate::multiplication::{Multiplication, Planner, gate_of};
use crate::parameters::{MOST_EXPERTS, Sight, WARP};
use crate::scan::{self, MOST_STATE_KEYS};
use crate::split::crossing;
use crate::tuning::Tuning;
use crate::vectors::vectors_of;
use crate::weights::Weights;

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

/// Whether `op` takes what a norm or attention has just made, which is well within F16's range.
fn is_bounded(op: &Op, previous: Option<&Instruction>) -> bool {
    previous.is_some_and(|Instruction { op: maker, .. }| {
        matches!(maker, Op::RmsNorm { .. } | Op::LayerNorm { .. } | Op::AttendBothWays { .. })
            && maker.values().last() == op.values().first()
    })
}

impl Program {
    pub fn new(
        graph: &Graph,
        part: Range<usize>,
        kv: KvCapacity,
        tuning: Tuning,
    ) -> Result<Self, Error> {
        let mut program = Self::unfused(graph, part, kv, tuning, false)?;
        fuse(&mut program.instructions, graph);
        Ok(program)
    }

    /// Its attention is on tensor cores if any product is, so a tower in F32 has nothing rounded.
    pub fn of_tower(tower: &Tower, tuning: Tuning) -> Result<Self, Error> {
        let (graph, kv) = (tower.graph(), KvCapacity::new(0, KvType::F16, KvType::F16));
        let mut program = Self::unfused(graph, 0..graph.ops().len(), kv, tuning, true)?;
        let rounds = !program.variants().is_empty();
        for Instruction { op, layer, flash, .. } in &mut program.instructions {
            let Op::AttendBothWays { shape, .. } = op else { continue };
            let (heads, size) = (shape.kv_heads, shape.head_size);
            if rounds && check_head(size).is_ok() {
                let stored = KvLayer { heads, key_size: size, value_size: size, window: None };
                let own = CacheLayout::default().add(stored, kv);
                let heads = Heads { sight: Sight::All, ..Heads::plain(size) };
                (*layer, *flash) = (Some(own), Flash::of(heads, own.types(), tuning.traits));
            }
        }
        fuse(&mut program.instructions, graph);
        Ok(program)
    }

    fn unfused(
        graph: &Graph,
        part: Range<usize>,
        kv: KvCapacity,
        tuning: Tuning,
        is_tower: bool,
    ) -> Result<Self, Error> {
        let (mut weights, mut caches) = (Weights::default(), <[CacheLayout; 2]>::default());
        let (kv_layers, mut placed): (Vec<_>, _) = (graph.kv_layers().collect(), BTreeMap::new());
        let mut state_floats = 0;
        let mut instructions: Vec<Instruction> = Vec::new();
        for op in &graph.ops()[part.clone()] {
            let vectors = vectors_of(op)?.into_iter();
            let vectors = vectors.map(|it| it.map(|it| weights.place_vector(&it))).collect();
            let may_overflow = is_tower && !is_bounded(op, instructions.last());
            let mut plan = Planner { tuning: &tuning, weights: &mut weights };
            let products = products_of(op, &mut plan, may_overflow)?;
            let (mut layer, mut flash, mut flash_for_pictures) = (None, None, None);
            if let Op::Attend { layer: index, ref shape, .. } = *op {
                [shape.head_size, shape.value_size].into_iter().try_for_each(check_head)?;
                let cache = &mut caches[kv.pool_of(&kv_layers[index]) as usize];
                let own = *placed.entry(index).or_insert_with(|| cache.add(kv_layers[index], kv));
                (layer, flash) = (Some(own), Flash::new(shape, Sight::Earlier, &own, &tuning));
                if shape.sees_whole_pictures() && graph.embedding_input_width().is_some() {
                    flash_for_pictures = Flash::new(shape, Sight::Picture, &own, &tuning);
                }
            }
            let next = Instruction {
                op: op.clone(),
                vectors,
                products,
                layer,
                flash,
                flash_for_pictures,
                may_overflow,
                state_offset: state_floats,
                feeds: None,
                only_feeds: false,
            };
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

    pub fn takes_embeddings(&self) -> bool {
        self.instructions.iter().any(|it| matches!(it.op, Op::TakeEmbeddings { .. }))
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
        for Instruction { op, products, flash, flash_for_pictures, .. } in &self.instructions {
            variants
                .extend(flash.iter().chain(flash_for_pictures).map(|flash| flash.variant.clone()));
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

fn products_of(
    op: &Op,
    plan: &mut Planner,
    may_overflow: bool,
) -> Result<Vec<Multiplication>, Error> {
    Ok(match op {
        // A table is laid out as for a product, which it may also serve.
        Op::Embed { table: weight, .. } | Op::ProjectOnto { weight, .. } => {
            vec![plan.plain(&[weight])]
        }
        Op::Project { products, .. } => {
            vec![plan.plain(&products.iter().map(|it| &it.0).collect::<Vec<_>>())]
        }
        Op::Gated { activation, gate, up, .. } => {
            // A row's scale must be undone before the gate.
            let is_scaled = may_overflow && plan.tuning.encoding(gate) == Some(Encoding::F16);
            vec![plan.gated([gate, up], gate_of(*activation).is_some() && !is_scaled)]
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
        Op::RmsNorm { .. }
        | Op::TakeEmbeddings { .. }
        | Op::Feed { .. }
        | Op::Merge { .. }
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
