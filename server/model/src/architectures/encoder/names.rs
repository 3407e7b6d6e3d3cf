//! What a format calls each part of an encoder.

/// A layer's parts are `{layers}.{index}.{name}`. A family lacks those that have no name.
pub(in crate::architectures) struct Names {
    pub words: &'static str,
    pub positions: Option<&'static str>,
    pub types: Option<&'static str>,
    pub embedding_norm: &'static str,
    /// The classifier's two matrices, with `tanh` between them.
    pub head: Option<[&'static str; 2]>,
    pub layers: &'static str,
    pub query_key_value: Projections,
    pub attention_output: &'static str,
    pub attention_norm: &'static str,
    /// With one, the feed-forward layer is `SwiGLU`, and without, GELU.
    pub gate: Option<&'static str>,
    pub up: &'static str,
    pub down: &'static str,
    pub output_norm: &'static str,
    /// Whether matrices have biases. Norms always do.
    pub has_biases: bool,
}

#[derive(Clone, Copy)]
pub(in crate::architectures) enum Projections {
    Apart([&'static str; 3]),
    Fused(&'static str),
}

pub(in crate::architectures) const GGUF_NAMES: Names = Names {
    words: "token_embd",
    positions: Some("position_embd"),
    types: Some("token_types"),
    embedding_norm: "token_embd_norm",
    head: Some(["cls", "cls.output"]),
    layers: "blk",
    query_key_value: Projections::Apart(["attn_q", "attn_k", "attn_v"]),
    attention_output: "attn_output",
    attention_norm: "attn_output_norm",
    gate: None,
    up: "ffn_up",
    down: "ffn_down",
    output_norm: "layer_output_norm",
    has_biases: true,
};

pub(in crate::architectures) const BERT_NAMES: Names = Names {
    words: "embeddings.word_embeddings",
    positions: Some("embeddings.position_embeddings"),
    types: Some("embeddings.token_type_embeddings"),
    embedding_norm: "embeddings.LayerNorm",
    head: Some(["pooler.dense", "classifier"]),
    layers: "encoder.layer",
    query_key_value: Projections::Apart([
        "attention.self.query",
        "attention.self.key",
        "attention.self.value",
    ]),
    attention_output: "attention.output.dense",
    attention_norm: "attention.output.LayerNorm",
    gate: None,
    up: "intermediate.dense",
    down: "output.dense",
    output_norm: "output.LayerNorm",
    has_biases: true,
};
