//! Models small enough to write in a test, and a plain forward pass to judge the real one by.
//! Nothing here shares code with what it tests, and a seed gives the same bytes on any machine.

mod adapter;
mod allocations;
mod bert;
mod encoding;
mod folder;
mod gguf;
mod hub;
mod induction;
mod large;
pub mod pictures;
mod random;
mod recorded;
mod reference;
mod retrieval;
mod tiny;
mod vision;
pub mod vocabulary;

pub use adapter::TinyAdapter;
pub use allocations::ThreadAllocations;
pub use encoding::Encoding;
pub use folder::Folder;
pub use gguf::{Gguf, GgufPair, GgufTensor, GgufValue};
pub use hub::StubHub;
pub use large::{LargeModel, ReleasedShape};
pub use recorded::{Difference, PicturePrompt, Recording, VisionRecording};
pub use retrieval::RetrievalModel;
pub use tiny::{Shape, TempModel, TinyModel};
pub use vision::TinyVision;

/// The real model that tests of pictures use.
pub const SMOLVLM_URI: &str = "hf://HuggingFaceTB/SmolVLM-256M-Instruct";

/// The real model that all other tests use.
pub const SMOLLM_URI: &str = "hf://HuggingFaceTB/SmolLM2-135M-Instruct";

/// The folder of [`SMOLLM_URI`], which is downloaded into the Hugging Face cache once.
#[cfg(feature = "smollm")]
pub fn smollm() -> std::path::PathBuf {
    penstock_fetch::Fetcher::from_env().locate(SMOLLM_URI).unwrap_or_else(|error| panic!("{error}"))
}
