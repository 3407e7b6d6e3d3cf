//! The launches for an encoder's operations. `kernels/encoder.cu` has the same structs.

use penstock_backend::graph::{Function, Op, TwoWayAttention};
use penstock_backend::{Error, RopePairs, Value};

use super::Stage;
use crate::driver::Address;
use crate::kernels::Kernel;
use crate::parameters::{THREADS, WARP};
use crate::program::Instruction;
use crate::step::Step;
use crate::texts::TILE_WORDS;

const ENCODER_DIMENSIONS: usize = 64;
/// Beyond any sequence, and with room to add a position.
const FARTHEST_REACH: usize = 1 << 30;

#[repr(C)]
struct Places {
    value: Address,
    position_table: Address,
    type_table: Address,
    positions: Address,
    texts: Address,
    width: i32,
    last_type: i32,
}

#[repr(C)]
struct LayerNorm {
    value: Address,
    weight: Address,
    bias: Address,
    rows: i32,
    width: i32,
    epsilon: f32,
}

#[repr(C)]
struct Apply {
    value: Address,
    width: i32,
    is_tanh: i32,
}

#[repr(C)]
struct TurnHeads {
    value: Address,
    turns: Address,
    heads: i32,
    head_size: i32,
    pairs: i32,
    pairs_are_adjacent: i32,
}

#[repr(C)]
struct BothWays {
    inputs: [Address; 3],
    out: Address,
    tiles: Address,
    bias: Address,
    width: i32,
    kv_width: i32,
    head_size: i32,
    group: i32,
    reach: i32,
    farthest: i32,
    scale: f32,
}

impl Stage {
    pub(super) fn encode(&self, instruction: &Instruction, step: &Step) -> Result<(), Error> {
        let made = instruction.op.values().pop().expect("every operation writes a value");
        let (value, shape) = (self.output(made), [self.rows, made.width()]);
        let (vector, width) = (|index| self.vector(instruction, index), made.width() as i32);
        match instruction.op {
            Op::AddPlaces { ref types, .. } => {
                let places = Places {
                    value,
                    position_table: vector(0),
                    type_table: vector(1),
                    positions: self.table(step.positions),
                    texts: self.table(step.texts),
                    width,
                    last_type: types.rows() as i32 - 1,
                };
                self.launch_rows(Kernel::AddPlaces, shape, places)
            }
            Op::LayerNorm { epsilon, .. } => {
                let (weight, bias, rows) = (vector(0), vector(1), self.rows as i32);
                let norm = LayerNorm { value, weight, bias, rows, width, epsilon };
                let grid = [self.rows.div_ceil(THREADS / WARP), 1, 1];
                self.launch(Kernel::LayerNorm, grid, THREADS, norm)
            }
            Op::Apply { function, .. } => {
                let is_tanh = (function == Function::Tanh).into();
                self.launch_rows(Kernel::Apply, shape, Apply { value, width, is_tanh })
            }
            Op::AttendBothWays { inputs, ref shape, .. } => {
                let TwoWayAttention { heads, head_size: size, ref bias, .. } = *shape;
                inputs[..2].iter().try_for_each(|&input| self.turn_heads(input, shape, step))?;
                let attention = BothWays {
                    inputs: inputs.map(|input| self.address(input)),
                    out: value,
                    tiles: self.table(step.text_tiles),
                    bias: if bias.is_some() { vector(0) } else { 0 },
                    width,
                    kv_width: inputs[1].width() as i32,
                    head_size: size as i32,
                    group: (heads / shape.kv_heads) as i32,
                    reach: shape.reach.unwrap_or(usize::MAX).min(FARTHEST_REACH) as i32,
                    farthest: bias.as_ref().map_or(0, |bias| bias.columns() / 2) as i32,
                    scale: shape.scale,
                };
                let tiles = step.text_tiles.entries / TILE_WORDS;
                let grid = [tiles, heads, size.div_ceil(ENCODER_DIMENSIONS)];
                self.launch(Kernel::AttendBothWays, grid, THREADS, attention)
            }
            _ => unreachable!("the program refuses other operations"),
        }
    }

    fn turn_heads(&self, value: Value, shape: &TwoWayAttention, step: &Step) -> Result<(), Error> {
        let (heads, pairs) = (value.width() / shape.head_size, shape.rope.frequencies.len());
        if pairs == 0 {
            return Ok(());
        }
        let turn = TurnHeads {
            value: self.address(value),
            turns: self.table(step.turns(&shape.rope)),
            heads: heads as i32,
            head_size: shape.head_size as i32,
            pairs: pairs as i32,
            pairs_are_adjacent: (shape.rope.pairs == RopePairs::Adjacent).into(),
        };
        self.launch_rows(Kernel::TurnHeads, [self.rows, heads * pairs], turn)
    }
}
