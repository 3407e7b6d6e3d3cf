//! Where a graph can be loaded.

use std::fmt::Debug;

use crate::{Backend, Batch, Error, Graph, KvCapacity, Tower, TowerBackend, TowerLimits, Want};

/// A CPU, or one or more GPUs that share a model.
pub trait Device: Debug + Send + Sync {
    fn load(
        &self,
        graph: &Graph,
        kv: KvCapacity,
        limits: StepLimits,
    ) -> Result<Box<dyn Backend>, Error>;

    /// What [`load`](Self::load) and its steps would take from each of its memories. Every graph
    /// gets the same memories, in the same order.
    fn demands(
        &self,
        graph: &Graph,
        kv: KvCapacity,
        limits: StepLimits,
    ) -> Result<Vec<Demand>, Error>;

    fn load_tower(
        &self,
        _tower: &Tower,
        _limits: TowerLimits,
    ) -> Result<Box<dyn TowerBackend>, Error> {
        Err(no_towers())
    }

    /// As [`demands`](Self::demands), and for the same memories.
    fn tower_demands(&self, _tower: &Tower, _limits: TowerLimits) -> Result<Vec<Demand>, Error> {
        Err(no_towers())
    }

    /// Whether [`KvCapacity::window_blocks`] may be above 0.
    fn has_window_pool(&self) -> bool {
        true
    }
}

fn no_towers() -> Error {
    Error::Device("this device runs no vision tower; use --no-mmproj-offload".into())
}

/// The largest step that will be submitted, so that a device can take all its memory at the start.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StepLimits {
    pub rows: usize,
    /// Chunks that have rows.
    pub sequences: usize,
    /// Rows that want anything but their hidden state.
    pub logits: usize,
    /// The positions of one sequence.
    pub context: usize,
}

impl StepLimits {
    /// Any step of up to `rows` rows, in sequences of up to `context` positions.
    pub const fn new(rows: usize, context: usize) -> Self {
        Self { rows, sequences: rows, logits: rows, context }
    }

    pub fn check(&self, batch: &Batch) -> Result<(), Error> {
        let chunks = || batch.chunks.iter().filter(|chunk| !chunk.rows.is_empty());
        let longest = chunks().map(|chunk| chunk.start + chunk.rows.len()).max().unwrap_or(0);
        let logits = batch.wants().filter(|want| !matches!(want, Want::Hidden)).count();
        for (what, count, most) in [
            ("rows", batch.rows().count(), self.rows),
            ("sequences", chunks().count(), self.sequences),
            ("rows of logits", logits, self.logits),
            ("positions", longest, self.context),
        ] {
            if count > most {
                return Err(Error::Step(format!("{count} {what} are over the limit of {most}")));
            }
        }
        Ok(())
    }
}

/// Bytes in one memory.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Demand {
    /// Absent for the host's.
    pub memory: Option<DeviceMemory>,
    pub weights: usize,
    pub cache: usize,
    /// A step's activations, where they are worth counting.
    pub work: usize,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeviceMemory {
    /// Such as `CUDA0`.
    pub name: String,
    pub free: usize,
    /// A clause that names the other processes that hold some of it, where that is known.
    pub others: Option<String>,
}
