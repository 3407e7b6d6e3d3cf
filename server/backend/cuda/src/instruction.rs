//! One operation, with all that was decided about it at load.

use penstock_backend::graph::Op;

use crate::cache::Layer;
use crate::flash::Flash;
use crate::multiplication::{Multiplication, Operand};

pub struct Instruction {
    pub op: Op,
    /// Where its vectors are among the weights.
    pub vectors: Vec<Option<u64>>,
    /// Experts' down matrices and an adapter's up matrix come second.
    pub products: Vec<Multiplication>,
    /// For attention: its place in the cache, and its kernel on tensor cores.
    pub layer: Option<Layer>,
    pub flash: Option<Flash>,
    /// The kernel for steps in which some of its rows see ahead. The others' bits are the same.
    pub flash_for_pictures: Option<Flash>,
    /// Whether its input is scaled to fit F16, for the products that take it so.
    pub may_overflow: bool,
    /// Where its floats start in this GPU's part of a recurrent state.
    pub state_offset: usize,
    /// The form in which the next operation takes its output, which it can give on the way.
    pub feeds: Option<Operand>,
    /// Whether nothing wants its output in any other form.
    pub only_feeds: bool,
}
