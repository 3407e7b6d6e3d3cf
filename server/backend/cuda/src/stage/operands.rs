//! A product's input in the form that its kernel takes. Often the kernel before it has made that.

use penstock_backend::Value;

use crate::driver::{Address, Buffer};
use crate::multiplication::Operand;
use crate::parameters::Narrowed;

/// Rows of floats that a product reads.
#[derive(Clone, Copy, PartialEq)]
pub struct Source {
    /// Absent for what lives within one operation.
    pub value: Option<Value>,
    pub address: Address,
    pub rows: usize,
    pub columns: usize,
}

/// Where a kernel also writes its output. Either address may be null.
#[derive(Clone, Copy, Default)]
pub struct Feed {
    pub quantized: Address,
    pub narrowed: Narrowed,
}

impl Feed {
    pub fn address(self) -> Address {
        self.quantized.max(self.narrowed.out)
    }
}

pub struct Operands {
    /// A product reads one while it writes the other.
    buffers: [Buffer; 2],
    newest: usize,
    /// What the newest still stands for.
    held: Option<(Source, Operand)>,
}

impl Operands {
    pub fn new(buffers: [Buffer; 2]) -> Self {
        Self { buffers, newest: 0, held: None }
    }

    pub fn find(&self, source: Source, operand: Operand) -> Option<Address> {
        (self.held == Some((source, operand))).then(|| self.buffers[self.newest].address())
    }

    /// Room for `source` in that form, which the next launch must fill.
    pub fn feed(&mut self, source: Source, operand: Option<Operand>) -> Feed {
        let Some(operand) = operand else { return Feed::default() };
        (self.newest, self.held) = (1 - self.newest, Some((source, operand)));
        let out =
            self.buffers[self.newest].holding(source.rows * operand.row_bytes(source.columns));
        match operand {
            Operand::Quantized => Feed { quantized: out, ..Feed::default() },
            Operand::Narrowed(kind) => Feed {
                narrowed: Narrowed { out, kind, rows: source.rows as i32 },
                ..Feed::default()
            },
        }
    }

    pub fn forget(&mut self) {
        self.held = None;
    }
}
