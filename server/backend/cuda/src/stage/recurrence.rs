//! The launches that carry a state. `kernels/states.cu`, `convolve.cu` and `scan.cu` have the same structs.

use penstock_backend::Error;
use penstock_backend::graph::{Op, ScanRule};

use super::Stage;
use crate::driver::Address;
use crate::instruction::Instruction;
use crate::kernels::Kernel;
use crate::parameters::THREADS;
use crate::scan::{SCAN_COLUMNS, variant_for};
use crate::step::Step;

#[derive(Clone, Copy)]
#[repr(C)]
struct States {
    numbers: Address,
    runs: Address,
    saves: Address,
    place_floats: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Convolve {
    states: States,
    input: Address,
    weight: Address,
    bias: Address,
    row_runs: Address,
    out: Address,
    width: i32,
    taps: i32,
    silu: i32,
}

#[repr(C)]
struct Scan {
    states: States,
    inputs: [Address; 3],
    step: Address,
    strength: Address,
    rates: Address,
    skips: Address,
    out: Address,
    heads: i32,
    key_heads: i32,
    is_tiled: i32,
    value_size: i32,
    step_limits: [f32; 2],
}

impl Stage {
    fn states_of(&self, instruction: &Instruction, step: &Step) -> States {
        States {
            numbers: self.state(0) + 4 * instruction.state_offset as Address,
            runs: self.table(step.runs),
            saves: self.table(step.tail),
            place_floats: self.program.state_bytes as u64 / 4,
        }
    }

    pub(super) fn convolve(&self, instruction: &Instruction, step: &Step) -> Result<(), Error> {
        let Op::Convolve { input, ref filter, out } = instruction.op else { unreachable!() };
        let convolve = Convolve {
            states: self.states_of(instruction, step),
            input: self.address(input),
            weight: self.vector(instruction, 0),
            bias: self.vector(instruction, 1),
            row_runs: self.table(step.row_runs),
            out: self.output(out),
            width: out.width() as i32,
            taps: filter.weight.columns() as i32,
            silu: filter.silu.into(),
        };
        self.launch_rows(Kernel::Convolve, [self.rows, out.width()], convolve)?;
        self.launch_rows(Kernel::SaveTaps, [step.runs.entries, out.width()], convolve)
    }

    pub(super) fn scan(&self, instruction: &Instruction, step: &Step) -> Result<(), Error> {
        let Op::Scan { inputs, step: times, ref shape, out } = instruction.op else {
            unreachable!()
        };
        let (strength, step_limits) = match shape.rule {
            ScanRule::Delta { strength } => (self.address(strength), [0.0; 2]),
            ScanRule::Mamba { step_limits, .. } => (0, step_limits),
        };
        let scan = Scan {
            states: self.states_of(instruction, step),
            inputs: inputs.map(|input| self.address(input)),
            step: self.address(times),
            strength,
            rates: self.vector(instruction, 0),
            skips: self.vector(instruction, 1),
            out: self.output(out),
            heads: shape.heads as i32,
            key_heads: shape.key_heads as i32,
            is_tiled: shape.is_tiled.into(),
            value_size: shape.value_size as i32,
            step_limits,
        };
        let grid = [step.runs.entries, shape.heads, shape.value_size.div_ceil(SCAN_COLUMNS)];
        self.launch_variant(&variant_for(shape), grid, THREADS, scan)
    }
}
