//! Where a header ends, which GGUF does not state.

use std::path::Path;

use super::Gguf;
use crate::weights::Weights;

/// Whether the start of a GGUF file, which is all that `path` holds, has the whole list of tensors.
pub fn has_whole_header(path: &Path) -> bool {
    Gguf::open(path).and_then(|gguf| gguf.add_tensors(&mut Weights::new(path))).is_ok()
}
