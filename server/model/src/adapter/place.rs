//! The matrices that can be adapted, whatever a format calls them.

const QUERY: &str = "attn_q";
const KEY: &str = "attn_k";
const VALUE: &str = "attn_v";

/// A layer's matrices, by their name in GGUF and in a folder.
const MATRICES: &[(&str, &str)] = &[
    (QUERY, "self_attn.q_proj"),
    (KEY, "self_attn.k_proj"),
    (VALUE, "self_attn.v_proj"),
    ("attn_qkv", "self_attn.qkv_proj"),
    ("attn_output", "self_attn.o_proj"),
    ("ffn_gate", "mlp.gate_proj"),
    ("ffn_up", "mlp.up_proj"),
    ("ffn_up", "mlp.gate_up_proj"),
    ("ffn_down", "mlp.down_proj"),
    (QUERY, "mixer.q_proj"),
    (KEY, "mixer.k_proj"),
    (VALUE, "mixer.v_proj"),
    ("attn_output", "mixer.o_proj"),
    ("attn_output", "self_attn.out_proj"),
    ("attn_q_a", "self_attn.q_a_proj"),
    ("attn_q_b", "self_attn.q_b_proj"),
    ("attn_kv_a_mqa", "self_attn.kv_a_proj_with_mqa"),
    ("attn_qkv", "linear_attn.in_proj_qkv"),
    ("attn_gate", "linear_attn.in_proj_z"),
    ("ssm_alpha", "linear_attn.in_proj_a"),
    ("ssm_beta", "linear_attn.in_proj_b"),
    ("ssm_ba", "linear_attn.in_proj_ba"),
    ("ssm_in", "linear_attn.in_proj_qkvz"),
    ("ssm_out", "linear_attn.out_proj"),
    ("ssm_in", "mixer.in_proj"),
    ("ssm_out", "mixer.out_proj"),
    ("ssm_in", "mamba.in_proj"),
    ("ssm_out", "mamba.out_proj"),
    ("shortconv.in_proj", "conv.in_proj"),
    ("shortconv.out_proj", "conv.out_proj"),
    ("ffn_gate", "feed_forward.w1"),
    ("ffn_up", "feed_forward.w3"),
    ("ffn_down", "feed_forward.w2"),
    ("ffn_up", "mixer.up_proj"),
    ("ffn_down", "mixer.down_proj"),
    ("ffn_gate_shexp", "mlp.shared_expert.gate_proj"),
    ("ffn_up_shexp", "mlp.shared_expert.up_proj"),
    ("ffn_down_shexp", "mlp.shared_expert.down_proj"),
    ("ffn_gate_shexp", "mlp.shared_experts.gate_proj"),
    ("ffn_up_shexp", "mlp.shared_experts.up_proj"),
    ("ffn_down_shexp", "mlp.shared_experts.down_proj"),
    ("ffn_up_shexp", "mixer.shared_experts.up_proj"),
    ("ffn_down_shexp", "mixer.shared_experts.down_proj"),
    ("ffn_gate_inp_shexp", "mlp.shared_expert_gate"),
    ("ffn_latent_down", "mixer.fc1_latent_proj"),
    ("ffn_latent_up", "mixer.fc2_latent_proj"),
    ("inp_gate", "per_layer_input_gate"),
    ("proj", "per_layer_projection"),
    // GGUF divides these two in other ways, so they fit only a folder.
    ("shared_mlp.input_linear", "shared_mlp.input_linear"),
    ("shared_mlp.output_linear", "shared_mlp.output_linear"),
    (QUERY, "attention.self.query"),
    (KEY, "attention.self.key"),
    (VALUE, "attention.self.value"),
    ("attn_output", "attention.output.dense"),
    ("ffn_up", "intermediate.dense"),
    ("ffn_down", "output.dense"),
];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Place {
    Embedding,
    /// A layer's number, and the GGUF name of one of its matrices.
    Layer(usize, &'static str),
    Output,
}

impl Place {
    /// `name` has no `.weight`.
    pub fn of(name: &str) -> Option<Self> {
        match name.rsplit('.').next()? {
            _ if ["vision", "visual", "audio", "mtp."].iter().any(|it| name.contains(it)) => None,
            "token_embd" | "embed_tokens" | "embeddings" | "word_embeddings" => {
                Some(Self::Embedding)
            }
            last if last == "lm_head" || name == "output" => Some(Self::Output),
            _ => {
                let (_, rest) =
                    ["layers.", "layer.", "blk."].iter().find_map(|it| name.split_once(it))?;
                let (layer, matrix) = rest.split_once('.')?;
                let known = MATRICES.iter().find(|names| [names.0, names.1].contains(&matrix))?;
                Some(Self::Layer(layer.parse().ok()?, known.0))
            }
        }
    }

    /// In a model that has such layers, whether it is a matrix of one.
    pub fn is_of_delta_net(self) -> bool {
        matches!(
            self,
            Self::Layer(_, "attn_qkv" | "attn_gate" | "ssm_alpha" | "ssm_beta" | "ssm_out")
        )
    }

    /// The layer whose keys or values it makes.
    pub fn fills_cache_of(self) -> Option<usize> {
        if let Self::Layer(layer, KEY | VALUE) = self { Some(layer) } else { None }
    }

    /// Whether it makes queries or keys.
    pub fn is_rotated(self) -> bool {
        matches!(self, Self::Layer(_, QUERY | KEY))
    }
}
