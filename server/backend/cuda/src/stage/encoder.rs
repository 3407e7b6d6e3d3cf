//! The launches for an encoder's operations. `kernels/encoder.cu` has the same structs.

use penstock_backend::graph::{Function, Op, TwoWayAttention};
use penstock_backend::{Error, RopePairs};

use super::Stage;
use crate::driver::Address;
use crate::instruction::Instruction;
use crate::kernels::Kernel;
use crate::parameters::{THREADS, WARP};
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
                let inputs = inputs.map(|input| self.address(input));
                self.turn_heads(
                    [inputs[0], inputs[1]],
                    shape,
                    self.table(step.turns(&shape.rope)),
                )?;
                let tiles = (self.table(step.text_tiles), step.text_tiles.entries / TILE_WORDS);
                self.attend_both_ways(instruction, inputs, value, tiles)
            }
            _ => unreachable!("the program refuses other operations"),
        }
    }

    /// For so many `TextTile`s, from that address on.
    pub(super) fn attend_both_ways(
        &self,
        instruction: &Instruction,
        inputs: [Address; 3],
        out: Address,
        (tiles, count): (Address, usize),
    ) -> Result<(), Error> {
        let Op::AttendBothWays { shape, .. } = &instruction.op else { unreachable!() };
        let TwoWayAttention { heads, kv_heads, head_size: size, ref bias, .. } = *shape;
        let attention = BothWays {
            inputs,
            out,
            tiles,
            bias: self.vector(instruction, 0),
            width: (heads * size) as i32,
            kv_width: (kv_heads * size) as i32,
            head_size: size as i32,
            group: (heads / kv_heads) as i32,
            reach: shape.reach.unwrap_or(usize::MAX).min(FARTHEST_REACH) as i32,
            farthest: bias.as_ref().map_or(0, |bias| bias.columns() / 2) as i32,
            scale: shape.scale,
        };
        let grid = [count, heads, size.div_ceil(ENCODER_DIMENSIONS)];
        self.launch(Kernel::AttendBothWays, grid, THREADS, attention)
    }

    pub(super) fn turn_heads(
        &self,
        query_and_key: [Address; 2],
        shape: &TwoWayAttention,
        turns: Address,
    ) -> Result<(), Error> {
        let pairs = shape.rope.frequencies.len();
        for (value, heads) in query_and_key.into_iter().zip([shape.heads, shape.kv_heads]) {
            let turn = TurnHeads {
                value,
                turns,
                heads: heads as i32,
                head_size: shape.head_size as i32,
                pairs: pairs as i32,
                pairs_are_adjacent: (shape.rope.pairs == RopePairs::Adjacent).into(),
            };
            self.launch_rows(Kernel::TurnHeads, [self.rows, heads * pairs], turn)?;
        }
        Ok(())
    }
}
