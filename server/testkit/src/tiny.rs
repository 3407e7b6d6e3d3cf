use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::{Encoding, GgufPair};

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Shape {
    pub layers: usize,
    pub width: usize,
    pub hidden_width: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_size: usize,
    pub context: usize,
    pub rope_base: f32,
    /// Whether the embedding is also the output matrix.
    pub tied: bool,
    /// Rows of the embedding beyond the vocabulary.
    pub padding: usize,
}

impl Default for Shape {
    fn default() -> Self {
        Self {
            layers: 2,
            width: 128,
            hidden_width: 224,
            heads: 4,
            kv_heads: 2,
            head_size: 32,
            context: 4096,
            rope_base: 5000.0,
            tied: false,
            padding: 0,
        }
    }
}

pub(crate) const EPSILON: f32 = 1e-5;

/// One row for each output. A norm's weights are one row.
#[derive(Debug, Clone)]
pub(crate) struct Matrix {
    pub columns: usize,
    pub values: Vec<f32>,
}

impl Matrix {
    pub fn new(rows: usize, columns: usize, mut value: impl FnMut(usize, usize) -> f32) -> Self {
        let values = (0..rows * columns).map(|i| value(i / columns, i % columns)).collect();
        Self { columns, values }
    }

    pub fn rows(&self) -> std::slice::Chunks<'_, f32> {
        self.values.chunks(self.columns)
    }

    pub fn is_vector(&self) -> bool {
        self.values.len() == self.columns
    }
}

/// Queries and keys are laid out to rotate in adjacent pairs, as in the paper and in GGUF.
#[derive(Debug, Clone)]
pub(crate) struct Layer {
    pub attention_norm: Matrix,
    pub query: Matrix,
    pub key: Matrix,
    pub value: Matrix,
    pub attention_output: Matrix,
    pub feed_forward_norm: Matrix,
    pub gate: Matrix,
    pub up: Matrix,
    pub down: Matrix,
}

/// A whole Llama model over the shared [vocabulary](crate::vocabulary).
#[derive(Debug, Clone)]
pub struct TinyModel {
    pub(crate) shape: Shape,
    pub(crate) embedding: Matrix,
    pub(crate) layers: Vec<Layer>,
    pub(crate) output_norm: Matrix,
    pub(crate) output: Option<Matrix>,
}

impl TinyModel {
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// Writes a GGUF file that lasts as long as the result.
    pub fn temp_gguf(&self, encoding: Encoding) -> TempModel {
        self.gguf(encoding).temp()
    }

    /// Writes a Hugging Face folder that lasts as long as the result.
    pub fn temp_folder(&self, encoding: Encoding) -> TempModel {
        self.folder(encoding).temp()
    }
}

/// A model on disk, which is removed when this is dropped.
#[derive(Debug)]
pub struct TempModel {
    path: PathBuf,
    _folder: TempDir,
}

impl TempModel {
    pub(crate) fn new(name: &str, write: impl FnOnce(&Path) -> std::io::Result<()>) -> Self {
        let folder = TempDir::new().expect("a temporary folder can be made");
        let path = folder.path().join(name);
        write(&path).expect("a temporary folder can be written to");
        Self { path, _folder: folder }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where a [`GgufPair`] has its projector.
    pub fn projector(&self) -> PathBuf {
        GgufPair::projector_beside(&self.path)
    }
}

impl AsRef<Path> for TempModel {
    fn as_ref(&self) -> &Path {
        &self.path
    }
}
