//! The trait between the engine and a device that has a vision tower.

use std::fmt::Debug;
use std::sync::Arc;

use crate::Error;
use crate::graph::Place;

/// The input of one run of a tower: a whole picture, or one tile of it. The patches that merge into
/// one embedding are neighbours.
pub trait Patches: Debug + Send + Sync {
    fn rows(&self) -> usize;

    /// What a rotation takes a row's position to be.
    fn place(&self, row: usize) -> Place;

    /// One row of the tower's [`Op::Feed`](crate::graph::Op::Feed) with the number `input`.
    fn write(&self, input: usize, row: usize, out: &mut [f32]);
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TowerLimits {
    /// The most patches in one run.
    pub rows: usize,
    /// How many runs can be under way. Each has activations of its own.
    pub lanes: usize,
}

impl TowerLimits {
    /// Back ends call this in `begin`, with the tower's [`merged`](crate::Tower::merged).
    pub fn check(&self, lane: usize, rows: usize, merged: usize) -> Result<(), Error> {
        let cause = if lane >= self.lanes {
            format!("there is no lane {lane}")
        } else if rows > self.rows {
            format!("{rows} patches are over the limit of {}", self.rows)
        } else if rows == 0 || !rows.is_multiple_of(merged) {
            format!("{rows} patches do not merge by {merged}")
        } else {
            return Ok(());
        };
        Err(Error::Step(cause))
    }
}

/// What one call to [`TowerBackend::advance`] did.
#[derive(Debug)]
pub struct Progress {
    /// In multiply-adds.
    pub work: u64,
    /// `[row][column]`, if the run has ended. Its lane is then free.
    pub embeddings: Option<Vec<f32>>,
}

/// A tower loaded on a device. A run can take minutes on a CPU, so it goes in slices, between a
/// decoder's steps. Its bits depend on the tower and the patches alone: never on the slices, the
/// threads or the other lanes.
pub trait TowerBackend: Send {
    /// Equal for back ends that give the same bits.
    fn numerics_id(&self) -> String;

    /// Starts a run, in place of any that `lane` has. It does none of the work.
    fn begin(&mut self, lane: usize, patches: Arc<dyn Patches>) -> Result<(), Error>;

    /// Does about `work` multiply-adds of a run, and waits for them. It does at least the smallest
    /// slice that keeps the device busy.
    fn advance(&mut self, lane: usize, work: u64) -> Result<Progress, Error>;

    /// Drops a lane's run and its patches, if it has one.
    fn cancel(&mut self, lane: usize);
}
