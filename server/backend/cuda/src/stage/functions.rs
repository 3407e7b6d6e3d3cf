//! The launches that change each number of a row by itself. `kernels/functions.cu` has the same structs.

use std::ops::Range;

use penstock_backend::{Activation, Error, Value};

use super::Stage;
use super::operands::Source;
use crate::driver::Address;
use crate::kernels::Kernel;
use crate::multiplication::gate_of;
use crate::parameters::{Combine, Finish};

#[derive(Clone, Copy)]
pub(super) struct Gate {
    pub activation: Activation,
    pub biases: Option<ExpertBiases>,
}

/// What the gate and the up matrix of each item's expert add.
#[derive(Clone, Copy, Default)]
pub(super) struct ExpertBiases {
    pub starts: [Address; 2],
    /// In floats.
    pub stride: i32,
    pub picks: Address,
}

impl From<Activation> for Gate {
    fn from(activation: Activation) -> Self {
        Self { activation, biases: None }
    }
}

#[repr(C)]
struct Activate {
    gate: Address,
    up: Address,
    biases: [Address; 2],
    picks: Address,
    width: i32,
    bias_stride: i32,
    activation: i32,
    limit: f32,
}

#[derive(Clone, Copy)]
#[repr(i32)]
pub(super) enum Change {
    ToZero,
    TimesVector,
    TimesSigmoidOfRow,
    SoftCap,
    Clamp,
}

#[repr(C)]
struct Map {
    value: Address,
    other: Address,
    width: i32,
    change: Change,
    bounds: [f32; 2],
}

#[repr(C)]
struct CopyHeads {
    input: Address,
    out: Address,
    heads: i32,
    input_size: i32,
    out_size: i32,
    length: i32,
}

impl Stage {
    pub(super) fn combine(
        &self,
        rows: Source,
        finish: Finish,
        other: Address,
        factor: f32,
    ) -> Result<(), Error> {
        let combine =
            Combine { value: rows.address, other, width: rows.columns as i32, finish, factor };
        self.launch_rows(Kernel::Combine, [rows.rows, rows.columns], combine)
    }

    /// Replaces `rows` with their activation, times `up` unless that is null.
    pub(super) fn activate(&self, rows: Source, gate: Gate, up: Address) -> Result<(), Error> {
        if let Some(finish) = gate_of(gate.activation).filter(|_| up != 0 && gate.biases.is_none())
        {
            return self.combine(rows, finish, up, 0.0);
        }
        let (activation, limit) = match gate.activation {
            Activation::Silu => (0, 0.0),
            Activation::GeluTanh => (1, 0.0),
            Activation::Sigmoid => (2, 0.0),
            Activation::Identity => (3, 0.0),
            Activation::ReluSquared => (4, 0.0),
            Activation::ClampedSwiglu { limit } => (5, limit),
        };
        let ExpertBiases { starts: biases, stride: bias_stride, picks } =
            gate.biases.unwrap_or_default();
        let (gate, width) = (rows.address, rows.columns as i32);
        let activate = Activate { gate, up, biases, picks, width, bias_stride, activation, limit };
        self.launch_rows(Kernel::Activate, [rows.rows, rows.columns], activate)
    }

    pub(super) fn map(
        &self,
        rows: Source,
        change: Change,
        other: Address,
        bounds: [f32; 2],
    ) -> Result<(), Error> {
        let map = Map { value: rows.address, other, width: rows.columns as i32, change, bounds };
        self.launch_rows(Kernel::MapRows, [rows.rows, rows.columns], map)
    }

    pub(super) fn gather_heads(
        &self,
        parts: &[(Value, Range<usize>)],
        heads: usize,
        out: Value,
    ) -> Result<(), Error> {
        let mut to = self.output(out);
        for (input, range) in parts {
            let copy = CopyHeads {
                input: self.address(*input) + 4 * range.start as Address,
                out: to,
                heads: heads as i32,
                input_size: (input.width() / heads) as i32,
                out_size: (out.width() / heads) as i32,
                length: range.len() as i32,
            };
            self.launch_rows(Kernel::CopyHeads, [self.rows, heads * range.len()], copy)?;
            to += 4 * range.len() as Address;
        }
        Ok(())
    }
}
