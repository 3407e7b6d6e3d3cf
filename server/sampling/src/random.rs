//! MT19937, and the uniform draws that the GNU C++ library makes from it.

use std::hash::{BuildHasher, RandomState};

use rand_mt::Mt;

const TWO_TO_32: f64 = 4_294_967_296.0;

/// Its seed and its count of outputs are its whole state, which keeps frames small.
#[derive(Clone)]
pub(crate) struct Generator {
    twister: Box<Mt>,
    outputs: u64,
}

impl Generator {
    pub const BYTES: usize = size_of::<Mt>();

    pub fn new(seed: u32) -> Self {
        Self { twister: Box::new(Mt::new(seed)), outputs: 0 }
    }

    pub fn outputs(&self) -> u64 {
        self.outputs
    }

    pub fn skip(&mut self, outputs: u64) {
        for _ in 0..outputs {
            self.next();
        }
    }

    fn next(&mut self) -> u32 {
        self.outputs += 1;
        self.twister.next_u32()
    }

    /// Uniform in [0, 1), from two outputs.
    pub fn uniform(&mut self) -> f64 {
        let (low, high) = (f64::from(self.next()), f64::from(self.next()));
        ((low + high * TWO_TO_32) / (TWO_TO_32 * TWO_TO_32)).min(1.0_f64.next_down())
    }

    /// Uniform in [0, 1), from one output.
    pub fn coarse_uniform(&mut self) -> f32 {
        (self.next() as f32 / TWO_TO_32 as f32).min(1.0_f32.next_down())
    }
}

/// Never the value that spells "random", so a request can always repeat it.
pub(crate) fn fresh_seed() -> u32 {
    // The standard library keys each `RandomState` from the system's generator.
    (RandomState::new().hash_one(()) % u64::from(u32::MAX)) as u32
}

#[cfg(test)]
mod tests {
    use super::Generator;

    #[test]
    fn the_stream_is_the_standard_one() {
        let mut generator = Generator::new(42);
        let outputs = [(); 4].map(|()| generator.next());
        assert_eq!(outputs, [1_608_637_542, 3_421_126_067, 4_083_286_876, 787_846_414]);
        let mut generator = Generator::new(42);
        let draws = [(); 2].map(|()| generator.uniform());
        assert_eq!(draws, [0.796_542_984_287_846, 0.183_434_787_893_368_48]);
        assert_eq!(Generator::new(42).coarse_uniform(), 0.374_540_12);
        // The C++ standard fixes this one.
        let mut generator = Generator::new(5489);
        generator.skip(9999);
        assert_eq!(generator.next(), 4_123_659_995);
    }
}
