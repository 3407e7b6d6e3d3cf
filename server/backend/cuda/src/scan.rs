//! How `kernels/scan.cu` is specialized.

use penstock_backend::graph::{Scan, ScanRule};

use crate::kernels::{Specialized, Variant};
use crate::parameters::THREADS;

/// The rows that a thread block stages at a time, and the columns of a state that it takes.
const SCAN_ROWS: usize = 16;
pub const SCAN_COLUMNS: usize = THREADS / 4;
/// More would not fit the registers.
pub const MOST_STATE_KEYS: usize = 512;

pub fn variant_for(shape: &Scan) -> Variant {
    scan_variant(shape.key_size, matches!(shape.rule, ScanRule::Delta { .. }))
}

pub fn scan_variant(key_size: usize, is_delta: bool) -> Variant {
    Variant {
        kernel: Specialized::Scan,
        constants: vec![("STATE_KEYS", key_size as i32), ("IS_DELTA", is_delta.into())],
        threads: THREADS,
        shared_bytes: 4 * SCAN_ROWS * (2 * key_size.next_multiple_of(16) + SCAN_COLUMNS + 2),
        least_registers: 0,
    }
}
