//! What an architecture is written against, and the trait of the devices that run it.

mod backend;
mod batch;
mod device;
mod embeddings;
mod error;
pub mod graph;
mod outputs;
pub mod tensor;
mod threaded;
mod tower;
mod transfer;

pub use backend::{
    Backend, BackendInfo, KV_BLOCK_TOKENS, KvCapacity, KvPool, KvType, ROWS_BESIDE_STREAMS,
};
pub use batch::{Batch, BlockCopy, BlockId, Chunk, Input, Row, StateId, StateSave, Want};
pub use device::{Demand, Device, DeviceMemory, StepLimits};
pub use embeddings::Embeddings;
pub use error::{Error, REPLACE_BY_RENAMING};
pub use graph::{
    Activation, AdapterScales, Attention, Expert, Graph, GraphBuilder, LowRank, Mixture,
    PictureSight, Place, Rope, RopePairs, Router, Tower, Value,
};
pub use outputs::{Candidate, Output, Outputs};
pub use penstock_draw as draw;
pub use tensor::{DType, Tensor, TensorBytes};
pub use threaded::Threaded;
pub use tower::{Patches, Progress, TowerBackend, TowerLimits};
pub use transfer::{
    KvBytes, KvImport, KvRange, StateImport, StateRange, TRANSFER_BYTES, transfer_tokens,
};
