//! `DeepSeek`'s latent attention. A token stores one short vector, from which each head's key and
//! value follow by a product. Those products move to the query and to the result, so attention
//! runs on the latent itself.

use penstock_backend::{Attention, Tensor, Value};

use super::attention::{OUTPUT, QUERY};
use crate::architectures::decoder::layer_config::LayerConfig;
use crate::architectures::decoder::names::{Name, module};
use crate::architectures::decoder::pass::{Built, Pass, Sum};
use crate::error::Result;

const QUERY_DOWN: Name = module(&["attn_q_a"], &["self_attn.q_a_proj"]);
const QUERY_NORM: Name = module(&["attn_q_a_norm"], &["self_attn.q_a_layernorm"]);
const QUERY_UP: Name = module(&["attn_q_b"], &["self_attn.q_b_proj"]);
const DOWN: Name = module(&["attn_kv_a_mqa"], &["self_attn.kv_a_proj_with_mqa"]);
const NORM: Name = module(&["attn_kv_a_norm"], &["self_attn.kv_a_layernorm"]);
/// Each head's rows for its key, and then for its value.
const UP: Name = module(&["attn_kv_b"], &["self_attn.kv_b_proj"]);
/// Newer GGUF files and MLX's folders hold its two parts apart, and the first transposed.
const KEYS_UP: Name = module(&["attn_k_b"], &["self_attn.embed_q"]);
const VALUES_UP: Name = module(&["attn_v_b"], &["self_attn.unembed_out"]);
/// The two inner norms have this one, whatever the model's is.
const EPSILON: f32 = 1e-6;

pub struct Latent {
    heads: usize,
    query_rank: Option<usize>,
    rank: usize,
    /// A head of the queries has these numbers, and then those that rotate.
    unrotated: usize,
    rotated: usize,
    value_size: usize,
    has_biases: bool,
}

impl Latent {
    pub fn read(layer: &LayerConfig) -> Result<Self> {
        let rotated = layer.size("rope.dimension_count", "qk_rope_head_dim")?;
        // In the newer files, the usual two keys describe the latent.
        let is_newer = layer.optional_size("attention.key_length_mla", "")?.is_some();
        let suffix = if is_newer { "_mla" } else { "" };
        let key = format!("attention.key_length{suffix}");
        let mut unrotated = layer.size(&key, "qk_nope_head_dim")?;
        if layer.is_gguf() {
            let name = format!("{} less the rotated part", layer.gguf_key(&key));
            unrotated = layer.bounded(&name, unrotated.saturating_sub(rotated))?;
        }
        Ok(Self {
            heads: layer.own_size("attention.head_count", "num_attention_heads")?,
            query_rank: layer.optional_size("attention.q_lora_rank", "q_lora_rank")?,
            rank: layer.size("attention.kv_lora_rank", "kv_lora_rank")?,
            unrotated,
            rotated,
            value_size: layer.size(&format!("attention.value_length{suffix}"), "v_head_dim")?,
            has_biases: layer.has_bias(OUTPUT, "attention_bias")?,
        })
    }

    pub(super) fn build(&self, pass: &mut Pass, input: Value, sum: &mut Sum) -> Built {
        let Self { heads, rank, unrotated, rotated, has_biases, .. } = *self;
        let (width, head_size) = (input.width(), unrotated + rotated);
        let first = match self.query_rank {
            Some(rank) => pass.linear(QUERY_DOWN, [rank, width], has_biases)?,
            None => pass.linear(QUERY, [heads * head_size, width], false)?,
        };
        let down = pass.linear(DOWN, [rank + rotated, width], has_biases)?;
        let [to_latent, to_rotated] = down.split([rank, rotated])?;
        let [mut query, latent, turning] = pass.project(input, [first, to_latent, to_rotated])?;
        if self.query_rank.is_some() {
            query = inner_norm(pass, query, QUERY_NORM)?;
            query = pass.product(query, QUERY_UP, heads * head_size, false)?;
        }
        let latent = inner_norm(pass, latent, NORM)?;
        let [keys_up, values_up] = self.take_up(pass)?;

        let graph = &mut pass.graph;
        let still = graph.gather(&[(query, 0..unrotated)], heads)?;
        let absorbed = graph.project_heads(still, keys_up)?;
        let query = graph.gather(&[(query, unrotated..head_size), (absorbed, 0..rank)], heads)?;
        let key = graph.gather(&[(turning, 0..rotated), (latent, 0..rank)], 1)?;
        let shape = Attention {
            value_size: rank,
            scale: pass.score_factor / (head_size as f32).sqrt(),
            ..Attention::new(heads, 1, rotated + rank, pass.rope.clone())
        };
        let attended = graph.attend_latent([query, key], shape)?;
        let values = graph.project_heads(attended, values_up)?;
        pass.add_product(sum, values, OUTPUT, has_biases)
    }

    /// For each head, the matrix from its query to the latent, and that from there to its value.
    fn take_up(&self, pass: &mut Pass) -> Built<[Vec<Tensor>; 2]> {
        let Self { heads, rank, unrotated, value_size, .. } = *self;
        let tensors = &mut *pass.tensors;
        if tensors.has(KEYS_UP) {
            // Some files kept both layouts.
            tensors.discard(UP);
            let keys = tensors.stack(&tensors.whole_name(KEYS_UP), heads, [rank, unrotated])?;
            let values =
                tensors.stack(&tensors.whole_name(VALUES_UP), heads, [value_size, rank])?;
            return Ok([keys, values]);
        }
        let rows = unrotated + value_size;
        let up = tensors.matrix(UP, heads * rows, rank)?;
        let starts = || (0..heads).map(|head| head * rows);
        let keys = starts().map(|start| up.slice(start..start + unrotated).transposed());
        let values = starts().map(|start| up.slice(start + unrotated..start + rows));
        Ok([keys.collect::<Result<_, _>>()?, values.collect()])
    }
}

fn inner_norm(pass: &mut Pass, input: Value, name: Name) -> Built<Value> {
    let weight = pass.tensors.norm(name, input.width())?;
    Ok(pass.graph.rms_norm(input, weight, EPSILON)?)
}
