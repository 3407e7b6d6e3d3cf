use std::path::PathBuf;

/// Where a model's tower comes from.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Projector {
    /// Its folder, if that has one that is implemented. A GGUF file has none.
    #[default]
    Own,
    /// A GGUF file, as `--mmproj` names it.
    File(PathBuf),
    None,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct VisionOptions {
    pub projector: Projector,
    /// Bounds on the embeddings of one picture, in place of the model's own.
    pub min_tokens: Option<usize>,
    pub max_tokens: Option<usize>,
}
