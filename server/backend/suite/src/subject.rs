//! The device under test, and how near it must come.

use std::sync::Arc;

use penstock_backend::{
    Backend, Batch, DType, Device, Error, Graph, KvCapacity, KvType, Outputs, StepLimits,
};

use crate::digest::Digest;
use crate::fixtures::{BLOCKS, assert_same_bits, batch, capacity, chunk, next_logits};
use crate::twin::{Product, product};

pub struct Subject {
    pub device: Arc<dyn Device>,
    /// Those that it stores. It must refuse the others by name.
    pub kv_types: Vec<KvType>,
    pub tolerance: Tolerance,
    /// The twin's product, which says how the device rounds its inputs and outputs.
    pub product: Product,
    /// The least tolerance with weights of a type that the device does not hold or multiply exactly.
    pub loss: fn(DType) -> f32,
}

/// The largest difference from the twin, as a share of the largest number in the twin's row.
#[derive(Debug, Clone, Copy, Default)]
pub struct Tolerance {
    /// Where only the order of float sums can differ.
    pub float: f32,
    /// For one product with quantized weights. The twin gives its input 8 bits.
    pub quantized: f32,
    /// Where a slight difference can tip a later rounding, to 8 bits or to a KV type.
    pub compounded: f32,
    /// Where a device rounds an operand to f16 that the twin keeps whole, as in attention. A bf16 is
    /// eight times as coarse.
    pub narrowed: f32,
}

impl Tolerance {
    /// For attention to keys and values that both sides were given exactly.
    pub(crate) fn of_attention(self, kv_type: KvType) -> f32 {
        match kv_type {
            KvType::F32 => self.float,
            KvType::BF16 => self.quantized.max(8.0 * self.narrowed),
            _ => self.quantized.max(self.narrowed),
        }
    }
}

pub(crate) type Rows = Vec<Vec<f32>>;

pub(crate) const LIMITS: StepLimits =
    StepLimits { sequences: 8, ..StepLimits::new(1100, BLOCKS as usize * 32) };

impl Subject {
    /// One that stores every KV type and equals the twin.
    pub fn new(device: impl Device + 'static) -> Self {
        let (kv_types, tolerance) = (KvType::ALL.to_vec(), Tolerance::default());
        Self { device: Arc::new(device), kv_types, tolerance, product, loss: |_| 0.0 }
    }

    /// For a few products in a row, with weights of `dtype`.
    pub(crate) fn tolerance_in(&self, dtype: DType) -> f32 {
        let Tolerance { float, narrowed, compounded, .. } = self.tolerance;
        match dtype {
            DType::F32 => float,
            DType::F16 => float.max(narrowed).max((self.loss)(dtype)),
            _ => compounded,
        }
    }

    pub(crate) fn try_load(
        &self,
        graph: &Graph,
        kv_type: KvType,
    ) -> Result<Box<dyn Backend>, Error> {
        self.device.load(graph, capacity(graph, kv_type), LIMITS)
    }

    pub fn load(&self, graph: &Graph, kv_type: KvType) -> Loaded {
        self.load_with(graph, capacity(graph, kv_type))
    }

    pub fn load_with(&self, graph: &Graph, kv: KvCapacity) -> Loaded {
        let backend = self.device.load(graph, kv, LIMITS).unwrap();
        Loaded { backend, drift: self.tolerance.compounded, digest: Digest::default() }
    }
}

pub struct Loaded {
    pub backend: Box<dyn Backend>,
    drift: f32,
    digest: Digest,
}

impl Loaded {
    pub fn run(&mut self, batch: Batch) -> Rows {
        self.backend.submit(batch).unwrap();
        let rows = next_logits(self.backend.as_mut());
        self.digest.add_rows(&rows);
        rows
    }

    pub fn outputs(&mut self, batch: Batch) -> Outputs {
        let mut outputs = Outputs::default();
        self.backend.submit(batch).unwrap();
        self.backend.wait(&mut outputs).unwrap();
        self.digest.add_outputs(&outputs);
        outputs
    }

    pub fn in_one_chunk(&mut self, tokens: &[u32]) -> Rows {
        self.run(batch([chunk(0, tokens, &(0..BLOCKS).collect::<Vec<_>>())]))
    }

    /// For two of its own results: the same bits, if it promises that.
    #[track_caller]
    pub fn assert_same(&self, found: &[Vec<f32>], expected: &[Vec<f32>], case: &str) {
        if self.backend.info().batch_invariant {
            assert_same_bits(found, expected, case);
        } else {
            assert_near(found, expected, self.drift, case);
        }
    }
}

#[track_caller]
pub fn assert_near(found: &[Vec<f32>], expected: &[Vec<f32>], tolerance: f32, case: &str) {
    assert_eq!(found.len(), expected.len(), "{case}");
    for (row, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert_eq!(found.len(), expected.len(), "{case}: row {row}");
        let largest = expected.iter().fold(0.0, |most: f32, x| most.max(x.abs()));
        assert!(largest.is_normal(), "{case}: row {row} shows nothing");
        for (column, (a, b)) in found.iter().zip(expected).enumerate() {
            let error = (a - b).abs() / largest;
            assert!(
                error <= tolerance,
                "{case}: [{row}, {column}] is {a}, not {b}: off by {error}"
            );
        }
    }
}
