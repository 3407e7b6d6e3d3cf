//! An encoder's kernels over one row of f32, under the rules of [`super::rowwise`].

use super::rowwise::reduce;
use crate::simd::{Kernel, Simd};

pub struct LayerNorm<'a> {
    pub row: &'a mut [f32],
    pub weight: &'a [f32],
    pub bias: &'a [f32],
    pub epsilon: f32,
}

impl Kernel for LayerNorm<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        let count = self.row.len() as f32;
        let mean = reduce(self.row, 0.0, |a, b| a + b, |a, b| a + b) / count;
        for x in &mut *self.row {
            *x -= mean;
        }
        let squares = reduce(self.row, 0.0, |sum, x| x.mul_add(x, sum), |a, b| a + b);
        let scale = 1.0 / (squares / count + self.epsilon).sqrt();
        for ((x, &weight), &bias) in self.row.iter_mut().zip(self.weight).zip(self.bias) {
            *x = (*x * scale).mul_add(weight, bias);
        }
    }
}
