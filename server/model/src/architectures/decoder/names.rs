//! What each format calls a decoder's tensors.

type Spellings = &'static [&'static str];

/// A tensor's names within its layer or model. Of several, a file has one.
#[derive(Clone, Copy)]
pub struct Name {
    pub(super) in_gguf: Spellings,
    pub(super) in_folder: Spellings,
    pub(super) suffix: &'static str,
}

/// Its tensors end in `.weight` and `.bias`.
pub(super) const fn module(in_gguf: Spellings, in_folder: Spellings) -> Name {
    Name { in_gguf, in_folder, suffix: ".weight" }
}

pub(super) const fn whole(in_gguf: Spellings, in_folder: Spellings) -> Name {
    Name { in_gguf, in_folder, suffix: "" }
}

pub(super) const EMBEDDING: Name = module(&["token_embd"], &["embed_tokens", "embeddings"]);
pub(super) const FINAL_NORM: Name =
    module(&["output_norm", "token_embd_norm"], &["norm", "norm_f", "embedding_norm"]);
pub(super) const OUTPUT: Name = module(&["output"], &["lm_head"]);
/// The norm that starts a layer.
pub(super) const FIRST_NORM: Name =
    module(&["attn_norm"], &["input_layernorm", "operator_norm", "norm"]);

/// Where a folder keeps the body and the output matrix: a text model, the layouts of one that also
/// sees images, Nemotron's, one that answers questions, and a body saved alone.
pub(super) const FOLDER_PREFIXES: [(&str, &str); 8] = [
    ("model.", ""),
    ("language_model.model.", "language_model."),
    ("model.language_model.", ""),
    ("model.text_model.", ""),
    ("language_model.", ""),
    ("backbone.", ""),
    ("transformer.", ""),
    ("", ""),
];

/// The modules that turn pictures into embeddings.
const OF_TOWERS: [&str; 8] = [
    "connector",
    "embed_vision",
    "mm_projector",
    "multi_modal_projector",
    "vision_embedder",
    "vision_model",
    "vision_tower",
    "visual",
];

/// Those that do so for sound, and the one that drafts tokens.
const UNUSED: [&str; 3] = ["audio_tower", "embed_audio", "mtp"];

pub fn is_of_tower(tensor: &str) -> bool {
    is_within(tensor, &OF_TOWERS)
}

pub fn is_beside_the_text(tensor: &str) -> bool {
    is_of_tower(tensor) || is_within(tensor, &UNUSED)
}

fn is_within(tensor: &str, modules: &[&str]) -> bool {
    let within = tensor.strip_prefix("model.").unwrap_or(tensor);
    within.split_once('.').is_some_and(|(module, _)| modules.contains(&module))
}

/// Whether conversion to this GGUF architecture reorders the rows of each head of the queries and
/// keys, so that the numbers that rotate together are neighbours.
pub fn interleaves_heads(architecture: &str) -> bool {
    matches!(architecture, "llama" | "mistral3" | "smollm3")
        || ["granite", "nemotron_h"].iter().any(|family| architecture.starts_with(family))
}
