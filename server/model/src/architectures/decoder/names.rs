//! What each format calls a decoder's tensors, less the `.weight` or `.bias`.

use crate::weights::Weights;

pub struct Names {
    pub embedding: String,
    pub output_norm: String,
    pub output: String,
    /// A layer's tensors are `{layers}.{index}.{name}`.
    pub layers: String,
    pub layer: &'static LayerNames,
}

pub struct LayerNames {
    pub attention_norm: &'static str,
    pub query_key_value: [&'static str; 3],
    pub fused_query_key_value: &'static str,
    pub head_norms: [&'static str; 2],
    pub attention_output: &'static str,
    pub feed_forward_norm: &'static str,
    /// In a layer with norms on its outputs: after attention, then before and after the rest.
    pub surrounding_norms: [&'static str; 3],
    pub gate_up_down: [&'static str; 3],
    pub fused_gate_up: &'static str,
    pub router: &'static str,
    /// All the experts' matrices of one kind, in one tensor. A folder has a tensor for each.
    pub stacked_gate_up_down: Option<[&'static str; 3]>,
}

const GGUF: LayerNames = LayerNames {
    attention_norm: "attn_norm",
    query_key_value: ["attn_q", "attn_k", "attn_v"],
    fused_query_key_value: "attn_qkv",
    head_norms: ["attn_q_norm", "attn_k_norm"],
    attention_output: "attn_output",
    feed_forward_norm: "ffn_norm",
    surrounding_norms: ["post_attention_norm", "ffn_norm", "post_ffw_norm"],
    gate_up_down: ["ffn_gate", "ffn_up", "ffn_down"],
    fused_gate_up: "ffn_up",
    router: "ffn_gate_inp",
    stacked_gate_up_down: Some(["ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"]),
};

const FOLDER: LayerNames = LayerNames {
    attention_norm: "input_layernorm",
    query_key_value: ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    fused_query_key_value: "self_attn.qkv_proj",
    head_norms: ["self_attn.q_norm", "self_attn.k_norm"],
    attention_output: "self_attn.o_proj",
    feed_forward_norm: "post_attention_layernorm",
    surrounding_norms: [
        "post_attention_layernorm",
        "pre_feedforward_layernorm",
        "post_feedforward_layernorm",
    ],
    gate_up_down: ["mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"],
    fused_gate_up: "mlp.gate_up_proj",
    router: "mlp.gate",
    stacked_gate_up_down: None,
};

/// Where a folder keeps the body and the output matrix: a text model, the layouts of one that also
/// sees images, one that answers questions, and a body saved alone.
const FOLDER_PREFIXES: [(&str, &str); 6] = [
    ("model.", ""),
    ("language_model.model.", "language_model."),
    ("model.language_model.", ""),
    ("language_model.", ""),
    ("transformer.", ""),
    ("", ""),
];

impl Names {
    pub fn gguf() -> Self {
        Self {
            embedding: "token_embd".into(),
            output_norm: "output_norm".into(),
            output: "output".into(),
            layers: "blk".into(),
            layer: &GGUF,
        }
    }

    pub fn folder(weights: &Weights) -> Self {
        let is_used = |(body, _): &(&str, &str)| {
            ["embed_tokens", "norm"]
                .iter()
                .any(|it| weights.contains(&format!("{body}{it}.weight")))
        };
        let (body, head) = FOLDER_PREFIXES.into_iter().find(is_used).unwrap_or(FOLDER_PREFIXES[0]);
        Self {
            embedding: format!("{body}embed_tokens"),
            output_norm: format!("{body}norm"),
            output: format!("{head}lm_head"),
            layers: format!("{body}layers"),
            layer: &FOLDER,
        }
    }
}
