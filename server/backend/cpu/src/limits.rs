//! The two rates that bound this CPU's speed: decoding reads memory, and prefill multiplies.

use std::hint::black_box;
use std::time::Instant;

use memmap2::MmapMut;

use super::CpuOptions;
use super::kernels::{ActivationBlock, PREFETCH_DISTANCE};
use super::memory::reserve;
use super::pool::Pool;
use super::simd::{Cpu, Kernel, Simd, prefetch};
use penstock_backend::Error;

/// Far more than any cache holds.
const BUFFER_BYTES: usize = 1 << 30;
const TASK_BYTES: usize = 1 << 20;
const ROUNDS_IN_TASK: usize = 20_000;

/// Measures with the threads and the instruction set that a back end would use.
pub struct Limits {
    cpu: Cpu,
    pool: Pool,
    buffer: MmapMut,
}

impl Limits {
    pub fn new(options: CpuOptions) -> Result<Self, Error> {
        let (cpu, mut pool) = options.start()?;
        let mut buffer = reserve(BUFFER_BYTES, "measuring the memory's speed")?;
        pool.each_part(&mut buffer, TASK_BYTES, |_, part| part.fill(1));
        Ok(Self { cpu, pool, buffer })
    }

    pub fn bytes_read_per_second(&mut self) -> f64 {
        let (cpu, start) = (self.cpu, Instant::now());
        self.pool.each_part(&mut self.buffer, TASK_BYTES, |_, part| cpu.run(Read(part)));
        BUFFER_BYTES as f64 / start.elapsed().as_secs_f64()
    }

    /// Of bytes, with nothing else to do.
    pub fn multiply_adds_per_second(&mut self) -> f64 {
        let (cpu, start) = (self.cpu, Instant::now());
        let mut done = vec![0; 32 * self.pool.threads()];
        self.pool.each_part(&mut done, 1, |_, done| done[0] = cpu.run(Multiply));
        done.iter().sum::<usize>() as f64 / start.elapsed().as_secs_f64()
    }
}

struct Read<'a>(&'a [u8]);

impl Kernel for Read<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let mut sum = simd.splat_integer(0);
        for line in self.0.as_chunks::<64>().0 {
            prefetch(line.as_ptr().wrapping_add(PREFETCH_DISTANCE));
            // SAFETY: no vector is longer than a line.
            sum = simd.xor(sum, unsafe { simd.load_bytes(line.as_ptr()) });
        }
        black_box(sum);
    }
}

struct Multiply;

impl Kernel for Multiply {
    /// How many it did.
    type Output = usize;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> usize {
        const V: usize = 2;
        const T: usize = 5;
        let weights = [[simd.splat_integer(0); 8]; V];
        let inputs = [ActivationBlock::default(); T];
        let mut sums = [[simd.splat_integer(0); V]; T];
        for _ in 0..ROUNDS_IN_TASK {
            let (weights, inputs) = (black_box(&weights), black_box(&inputs));
            simd.add_products(&mut sums, weights.each_ref(), inputs.each_ref(), 0..8, 4);
        }
        black_box(sums);
        ROUNDS_IN_TASK * V * T * S::LANES * 32
    }
}
