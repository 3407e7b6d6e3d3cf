//! `LoRA` adapters, from a GGUF file or a PEFT folder. Either kind fits either kind of model.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use penstock_backend::{DType, Graph, LowRank, RopePairs, Tensor};
use serde_json::Map;

use crate::error::{Error, Result, excerpt};
use crate::folder::open_safetensors;
use crate::gguf::Gguf;
use crate::layout::{ADAPTER_CONFIG, ADAPTER_WEIGHTS};
use crate::mapping::MappedFile;
use crate::metadata::Metadata;
use crate::weights::Weights;

/// Each matrix that can be adapted, by its name in GGUF and in a folder.
const MATRICES: [(&str, &str); 9] = [
    (QUERY, "self_attn.q_proj"),
    (KEY, "self_attn.k_proj"),
    ("attn_v", "self_attn.v_proj"),
    ("attn_qkv", "self_attn.qkv_proj"),
    ("attn_output", "self_attn.o_proj"),
    ("ffn_gate", "mlp.gate_proj"),
    ("ffn_up", "mlp.up_proj"),
    ("ffn_up", "mlp.gate_up_proj"),
    ("ffn_down", "mlp.down_proj"),
];
const QUERY: &str = "attn_q";
const KEY: &str = "attn_k";

/// A layer's number, and the GGUF name of one of its matrices.
type Place = (usize, &'static str);

/// Down, then up.
type Pairs = BTreeMap<Place, [Tensor; 2]>;

/// `name` has no `.weight`.
fn place(name: &str) -> Option<Place> {
    let (before, rest) = name.split_once("layers.").or(name.split_once("blk."))?;
    let (layer, matrix) = rest.split_once('.').filter(|_| !before.contains("vision"))?;
    let known = MATRICES.iter().find(|names| [names.0, names.1].contains(&matrix))?;
    Some((layer.parse().ok()?, known.0))
}

pub(crate) struct Adapter {
    path: PathBuf,
    pub files: Vec<Arc<MappedFile>>,
    pairs: Pairs,
    /// When absent, a change is not scaled.
    alpha: Option<f32>,
    /// Whether `alpha` is divided by the root of the rank, and not by the rank.
    is_stabilized: bool,
    /// The order of the rows of queries and keys.
    layout: RopePairs,
}

impl Adapter {
    pub fn open(path: &Path, architecture: &str) -> Result<Self> {
        if path.is_dir() { Self::from_peft(path) } else { Self::from_gguf(path, architecture) }
    }

    fn from_gguf(path: &Path, architecture: &str) -> Result<Self> {
        let gguf = Gguf::open(path)?;
        let metadata = &gguf.metadata;
        if metadata.get("adapter.type")? != Some("lora") {
            return Err(metadata.error("is not a LoRA adapter: its adapter.type is not \"lora\""));
        }
        let trained_on: &str = metadata.require("general.architecture")?;
        if trained_on != architecture {
            let problem =
                format!("adapts {:?}, but the model is {architecture}", excerpt(trained_on));
            return Err(metadata.error(problem));
        }
        let activated = "an adapter that tokens switch on";
        metadata.refuse_unless(
            "adapter.alora.invocation_tokens",
            &[0_u32; 0].to_vec(),
            activated,
        )?;
        let (pairs, files) = pairs(gguf.weights()?, [".weight.lora_a", ".weight.lora_b"])?;
        Ok(Self {
            path: path.to_owned(),
            files,
            pairs,
            alpha: metadata.get("adapter.lora.alpha")?.filter(|&alpha| alpha != 0.0),
            is_stabilized: false,
            layout: if architecture == "llama" { RopePairs::Adjacent } else { RopePairs::Halves },
        })
    }

    fn from_peft(path: &Path) -> Result<Self> {
        let config = Metadata::read(&path.join(ADAPTER_CONFIG))?;
        config.refuse_unless("peft_type", &"LORA".to_owned(), "a method other than LoRA")?;
        config.refuse_unless("use_dora", &false, "DoRA")?;
        config.refuse_unless("use_qalora", &false, "QA-LoRA")?;
        config.refuse_unless("fan_in_fan_out", &false, "a transposed matrix")?;
        config.refuse_unless("alpha_pattern", &Map::new(), "an alpha for each module")?;
        config.refuse_unless("layer_replication", &Vec::<[u32; 2]>::new(), "a repeated layer")?;
        let activated = "an adapter that tokens switch on";
        config.refuse_unless("alora_invocation_tokens", &Vec::<u32>::new(), activated)?;
        let weights = open_safetensors(&path.join(ADAPTER_WEIGHTS))?;
        let (pairs, files) = pairs(weights, [".lora_A.weight", ".lora_B.weight"])?;
        Ok(Self {
            path: path.to_owned(),
            files,
            pairs,
            alpha: Some(config.positive("lora_alpha", Some(8.0))?),
            is_stabilized: config.get("use_rslora")?.unwrap_or(false),
            layout: RopePairs::Halves,
        })
    }

    /// `graph`, with this as its adapter number `adapter`.
    pub fn apply(&self, graph: &Graph, adapter: usize) -> Result<Graph> {
        let reordered = graph.attention_layers().next().filter(|it| it.rope.pairs != self.layout);
        // The graph sees a fused matrix as consecutive slices, all under its name.
        let mut rows_seen = BTreeMap::<Place, usize>::new();
        let changed = graph.adapted(|weight| {
            let place = weight.name().strip_suffix(".weight").and_then(place);
            let Some((&place, [down, up])) = place.and_then(|at| self.pairs.get_key_value(&at))
            else {
                return Vec::new();
            };
            let seen = rows_seen.entry(place).or_default();
            let rows = *seen..*seen + weight.rows();
            *seen = rows.end;
            if rows.end > up.rows() {
                return Vec::new();
            }
            let up = match reordered.filter(|_| [QUERY, KEY].contains(&place.1)) {
                Some(heads) => reorder(&up.slice(rows), heads.head_size, heads.rope.pairs),
                None => up.slice(rows),
            };
            vec![LowRank { adapter, down: down.clone(), up, scale: self.scale(down.rows()) }]
        });
        let misfit = |problem: String| {
            Error::new(&self.path, format!("was made for another model: {problem}"))
        };
        for (place, [_, up]) in &self.pairs {
            match rows_seen.get(place) {
                Some(&rows) if rows == up.rows() => {}
                Some(rows) => return Err(misfit(format!("{up:?} should have {rows} rows"))),
                None => return Err(misfit(format!("no matrix goes with {}", up.name()))),
            }
        }
        changed.map_err(|cause| misfit(cause.to_string()))
    }

    fn scale(&self, rank: usize) -> f32 {
        let divisor = if self.is_stabilized { (rank as f32).sqrt() } else { rank as f32 };
        self.alpha.map_or(1.0, |alpha| alpha / divisor)
    }
}

fn pairs(mut weights: Weights, [down, up]: [&str; 2]) -> Result<(Pairs, Vec<Arc<MappedFile>>)> {
    let mut pairs = BTreeMap::new();
    let shapes: Vec<_> =
        weights.entries().map(|(name, it)| (name.to_owned(), it.shape.clone())).collect();
    for (name, shape) in shapes {
        let (Some(matrix), &[rank, columns]) = (name.strip_suffix(down), &shape[..]) else {
            continue;
        };
        let Some(place) = place(matrix) else {
            return Err(weights.error(format!(
                "adapts {}; only a layer's attention and dense feed-forward matrices can be adapted",
                excerpt(matrix)
            )));
        };
        let down = weights.take(&name, Some(rank), columns)?;
        pairs.insert(place, [down, weights.take(&format!("{matrix}{up}"), None, rank)?]);
    }
    if pairs.is_empty() {
        return Err(weights.error("holds no LoRA matrices"));
    }
    weights.finish().map(|taken| (pairs, taken.files))
}

/// Puts each head's rows, which are in the other order, into that of `wanted`.
fn reorder(up: &Tensor, head_size: usize, wanted: RopePairs) -> Tensor {
    let (values, rank, half) = (up.to_f32(), up.columns(), head_size / 2);
    let row = |row: usize| {
        let within = row % head_size;
        let source = match wanted {
            RopePairs::Adjacent => within / 2 + within % 2 * half,
            RopePairs::Halves => within % half * 2 + within / half,
        };
        &values[(row - within + source) * rank..][..rank]
    };
    let bytes: Vec<u8> = (0..up.rows()).flat_map(row).flat_map(|x| x.to_le_bytes()).collect();
    let tensor = Tensor::new(up.name(), DType::F32, [up.rows(), rank], Arc::new(bytes), 0);
    tensor.expect("it has the shape that it had")
}
