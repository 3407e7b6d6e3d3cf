//! Graphs whose operands come straight from tables, so that a device and the twin start from the
//! same numbers.

use std::ops::{Deref, DerefMut};

use fastrand::Rng;
use penstock_backend::{DType, Graph, GraphBuilder, Tensor, Value};

use crate::fixtures::{floats, random};

const VOCABULARY: usize = 23;

pub struct Tables {
    graph: GraphBuilder,
    rng: Rng,
}

impl Tables {
    pub fn new() -> Self {
        Self { graph: GraphBuilder::default(), rng: Rng::with_seed(5) }
    }

    /// Numbers between `-size` and `size`.
    pub fn numbers(&mut self, count: usize, size: f32) -> Vec<f32> {
        (0..count).map(|_| (2.0 * self.rng.f32() - 1.0) * size).collect()
    }

    /// A row of such numbers for each token.
    pub fn input(&mut self, width: usize, size: f32) -> Value {
        let table = floats([VOCABULARY, width], &self.numbers(VOCABULARY * width, size));
        self.graph.embed(table)
    }

    pub fn weight(&mut self, dtype: DType, rows: usize, columns: usize) -> Tensor {
        random(&mut self.rng, dtype, [rows, columns])
    }

    /// Every number of `result` counts in each logit.
    pub fn ending_in(mut self, result: Value) -> Graph {
        let kept = self.graph.keep_output_rows(result).unwrap();
        let output = self.weight(DType::F32, VOCABULARY, result.width());
        let [logits] = self.graph.project(kept, [output]).unwrap();
        self.graph.finish(logits).unwrap()
    }
}

impl Deref for Tables {
    type Target = GraphBuilder;

    fn deref(&self) -> &GraphBuilder {
        &self.graph
    }
}

impl DerefMut for Tables {
    fn deref_mut(&mut self) -> &mut GraphBuilder {
        &mut self.graph
    }
}

pub fn tokens(count: usize) -> Vec<u32> {
    let mut rng = Rng::with_seed(count as u64);
    (0..count).map(|_| rng.u32(..VOCABULARY as u32)).collect()
}
