//! The launches for an encoder's operations. `kernels/encoder.cu` has the same structs.

use penstock_backend::Error;
use penstock_backend::graph::{Function, Op};

use super::Stage;
use crate::driver::Address;
use crate::kernels::Kernel;
use crate::parameters::{THREADS, WARP};
use crate::program::Instruction;
use crate::step::Step;
use crate::texts::TILE_WORDS;

const ENCODER_DIMENSIONS: usize = 64;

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
struct BothWays {
    inputs: [Address; 3],
    out: Address,
    tiles: Address,
    width: i32,
    head_size: i32,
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
                let heads = shape.heads;
                let size = made.width() / heads;
                let attention = BothWays {
                    inputs: inputs.map(|input| self.address(input)),
                    out: value,
                    tiles: self.table(step.text_tiles),
                    width,
                    head_size: size as i32,
                    scale: 1.0 / (size as f32).sqrt(),
                };
                let tiles = step.text_tiles.entries / TILE_WORDS;
                let grid = [tiles, heads, size.div_ceil(ENCODER_DIMENSIONS)];
                self.launch(Kernel::AttendBothWays, grid, THREADS, attention)
            }
            _ => unreachable!("the program refuses other operations"),
        }
    }
}
