//! The matrices that can be adapted, whatever a format calls them.

const QUERY: &str = "attn_q";
const KEY: &str = "attn_k";

/// A layer's matrices, by their name in GGUF and in a folder.
const MATRICES: [(&str, &str); 15] = [
    (QUERY, "self_attn.q_proj"),
    (KEY, "self_attn.k_proj"),
    ("attn_v", "self_attn.v_proj"),
    ("attn_qkv", "self_attn.qkv_proj"),
    ("attn_output", "self_attn.o_proj"),
    ("ffn_gate", "mlp.gate_proj"),
    ("ffn_up", "mlp.up_proj"),
    ("ffn_up", "mlp.gate_up_proj"),
    ("ffn_down", "mlp.down_proj"),
    (QUERY, "attention.self.query"),
    (KEY, "attention.self.key"),
    ("attn_v", "attention.self.value"),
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
            _ if name.contains("vision") => None,
            "token_embd" | "embed_tokens" | "word_embeddings" => Some(Self::Embedding),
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

    /// Whether it makes queries or keys.
    pub fn is_rotated(self) -> bool {
        matches!(self, Self::Layer(_, QUERY | KEY))
    }
}
