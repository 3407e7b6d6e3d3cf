//! The trait between the engine and a device.

use std::fmt;
use std::str::FromStr;

use crate::graph::KvLayer;
use crate::{Attention, Batch, Error, Graph, Outputs};

/// Positions in one block of the KV cache.
pub const KV_BLOCK_TOKENS: usize = 32;

/// On a CPU, a longer step reads a prompt hardly any faster.
pub const ROWS_BESIDE_STREAMS: usize = 96;

/// A model loaded on a device. It owns the weights, the activations and the KV cache; the engine
/// only decides which block holds what.
///
/// Steps run in the order of submission, and [`wait`](Self::wait) returns them in that order.
pub trait Backend: Send {
    fn info(&self) -> &BackendInfo;

    /// Queues a step, and does not wait for it.
    fn submit(&mut self, batch: Batch) -> Result<(), Error>;

    /// Waits for the oldest queued step, and replaces `outputs` with its results.
    fn wait(&mut self, outputs: &mut Outputs) -> Result<(), Error>;

    /// Asks a device that can be lost whether it is still there. No step may be queued.
    fn check_device(&mut self) -> Result<(), Error> {
        Ok(())
    }
}

/// What the engine and `/props` need to know about a back end.
#[derive(Debug, Clone, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct BackendInfo {
    /// The device's class, such as `cpu`.
    pub device: String,
    /// The device for a human reader, such as `CPU (avx2, 8 threads)`.
    pub description: String,
    /// Whether a row's logits are the same bits in any company.
    pub batch_invariant: bool,
    /// Equal for back ends that give the same bits: kernel version, device class and KV type.
    pub numerics_id: String,
    /// Whether a submitted step makes progress before `wait`, so that submitting ahead pays.
    pub asynchronous: bool,
    /// Whether a row may want [`Want::Draw`](crate::Want::Draw).
    pub draws: bool,
    /// The rows of prompts that are worth adding to a step of running streams, which all wait for it.
    pub rows_beside_streams: usize,
    pub vocabulary_size: usize,
    /// For an encoder, the most rows in a chunk, which must be a whole sequence.
    pub encoder_positions: Option<usize>,
    /// Whether a row may want [`Want::Hidden`](crate::Want::Hidden).
    pub has_hidden: bool,
    /// The width of the [`Embeddings`](crate::Embeddings) that rows may bring, if they may.
    pub embedding_input_width: Option<usize>,
    /// Whether [any layer does](crate::Attention::sees_whole_pictures).
    pub sees_whole_pictures: bool,
    pub kv: KvCapacity,
    /// The size of one position of the full pool in an import or an export.
    pub kv_bytes_per_token: usize,
    /// The same for the window pool.
    pub window_bytes_per_token: usize,
    /// The widest window of the layers in the window pool, if there is such a pool.
    pub window: Option<usize>,
    /// The size of one recurrent state, or 0 if the graph has none.
    pub state_bytes: usize,
}

impl BackendInfo {
    /// What follows from the graph. The back end then sets what it knows of itself, which starts
    /// as promising nothing.
    pub fn new(device: &str, kernel_version: u32, graph: &Graph, kv: KvCapacity) -> Self {
        Self {
            device: device.into(),
            description: device.into(),
            batch_invariant: false,
            numerics_id: format!("{device}-{kernel_version}-{}-{}", kv.key_type, kv.value_type),
            asynchronous: false,
            draws: false,
            rows_beside_streams: ROWS_BESIDE_STREAMS,
            vocabulary_size: graph.vocabulary_size(),
            encoder_positions: graph.is_encoder().then(|| graph.positions().unwrap_or(usize::MAX)),
            has_hidden: graph.hidden_width().is_some(),
            embedding_input_width: graph.embedding_input_width(),
            sees_whole_pictures: graph.attention_layers().any(Attention::sees_whole_pictures),
            kv,
            kv_bytes_per_token: 0,
            window_bytes_per_token: 0,
            window: graph.window().filter(|_| kv.window_blocks > 0).map(usize::from),
            state_bytes: graph.state_bytes(),
        }
    }

    pub fn bytes_per_token(&self, pool: KvPool) -> usize {
        match pool {
            KvPool::Full => self.kv_bytes_per_token,
            KvPool::Window => self.window_bytes_per_token,
        }
    }
}

/// The KV cache has two pools of blocks, each numbered from 0. A block holds its positions for all
/// the layers of its pool.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KvPool {
    Full,
    /// A sequence holds only the blocks that a window can still see.
    Window,
}

/// The size and precision of the KV cache.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct KvCapacity {
    pub blocks: usize,
    /// With none, windowed layers are in the full pool, and keep every position.
    pub window_blocks: usize,
    /// Places for recurrent states: those of running sequences, and checkpoints.
    pub states: usize,
    pub key_type: KvType,
    pub value_type: KvType,
}

impl KvCapacity {
    /// Room for at least `tokens` positions.
    pub fn new(tokens: usize, key_type: KvType, value_type: KvType) -> Self {
        let blocks = tokens.div_ceil(KV_BLOCK_TOKENS);
        Self { blocks, window_blocks: 0, states: 0, key_type, value_type }
    }

    pub fn pool_of(&self, layer: &KvLayer) -> KvPool {
        if layer.window.is_some() && self.window_blocks > 0 { KvPool::Window } else { KvPool::Full }
    }

    pub fn blocks_in(&self, pool: KvPool) -> usize {
        match pool {
            KvPool::Full => self.blocks,
            KvPool::Window => self.window_blocks,
        }
    }
}

/// The precision at which keys or values are stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum KvType {
    #[default]
    F16,
    F32,
    /// A scale for each 32 dimensions of a head, and 8 bits for each number.
    Q8_0,
    /// Likewise with 4 bits.
    Q4_0,
    /// A scale and a minimum for each 32 dimensions, and 4 bits for each number.
    Q4_1,
    Q5_0,
    Q5_1,
    /// As `Q4_0`, with levels that lie closer together near zero.
    Iq4Nl,
    BF16,
}

impl KvType {
    pub const ALL: [Self; 9] = [
        Self::F32,
        Self::F16,
        Self::BF16,
        Self::Q8_0,
        Self::Q5_1,
        Self::Q5_0,
        Self::Q4_1,
        Self::Q4_0,
        Self::Iq4Nl,
    ];

    fn name(self) -> &'static str {
        match self {
            Self::F16 => "f16",
            Self::F32 => "f32",
            Self::BF16 => "bf16",
            Self::Q8_0 => "q8_0",
            Self::Q5_1 => "q5_1",
            Self::Q5_0 => "q5_0",
            Self::Q4_1 => "q4_1",
            Self::Q4_0 => "q4_0",
            Self::Iq4Nl => "iq4_nl",
        }
    }
}

impl FromStr for KvType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL.into_iter().find(|known| known.name() == name).ok_or_else(|| {
            let known = Self::ALL.map(Self::name).join(", ");
            Error::Device(format!("KV type {name:?} is unknown; use one of {known}"))
        })
    }
}

impl fmt::Display for KvType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
