//! A causal filter. An output starts as its bias, and takes each tap by one fused multiply-add,
//! oldest first.

use super::states::OperationStates;
use crate::kernels::silu;
use crate::shared::{SharedSlice, scratch};
use crate::simd::{Kernel, Simd, prefetch};
use penstock_backend::graph::Convolution;
use penstock_backend::{Chunk, Tensor};

/// Channels in a task.
pub const CHANNELS: usize = 256;

/// A [`Convolution`] in the CPU's terms.
pub struct Filter {
    /// `[tap][channel]`.
    taps: Vec<f32>,
    bias: Vec<f32>,
    silu: bool,
}

impl Filter {
    pub fn new(Convolution { weight, bias, silu }: &Convolution) -> Self {
        let (all, count) = (weight.to_f32(), weight.columns());
        let taps = (0..count).flat_map(|tap| all[tap..].iter().step_by(count)).copied().collect();
        let bias = bias.as_ref().map_or_else(|| vec![0.0; weight.rows()], Tensor::to_f32);
        Self { taps, bias, silu: *silu }
    }

    pub fn channels(&self) -> usize {
        self.bias.len()
    }
}

/// The channels from `first`, for all rows of one chunk.
pub struct Convolve<'a> {
    pub filter: &'a Filter,
    pub first: usize,
    pub chunk: &'a Chunk,
    pub first_row: usize,
    pub states: &'a OperationStates<'a>,
    /// Room for the inputs before the chunk.
    pub history: &'a mut Vec<f32>,
    pub input: &'a [f32],
    pub out: &'a SharedSlice<'a, f32>,
}

impl Kernel for Convolve<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        let Self { filter, first, chunk, first_row, states, history, input, out } = self;
        let width = filter.channels();
        let (count, kept) = (CHANNELS.min(width - first), filter.taps.len() / width - 1);
        let history = scratch(history, kept * count);
        for (tap, line) in history.chunks_exact_mut(count).enumerate() {
            match chunk.state {
                // SAFETY: only this chunk may save to its state, and only this task has these channels.
                Some(state) => unsafe {
                    line.copy_from_slice(states.read(state, tap * width + first, count));
                },
                None => line.fill(0.0),
            }
        }
        // Counted from the oldest input that the state holds.
        let input_at = |at: usize| match at.checked_sub(kept) {
            Some(row) => &input[(first_row + row) * width + first..][..count],
            None => &history[at * count..][..count],
        };

        for row in 0..chunk.rows.len() {
            let start = (first_row + row) * width + first;
            for ahead in (0..count).step_by(16) {
                prefetch(input.as_ptr().wrapping_add(start + 2 * width + ahead).cast());
            }
            // SAFETY: no other task has this row and these channels.
            let sums = unsafe { out.part(start, count) };
            sums.copy_from_slice(&filter.bias[first..][..count]);
            for tap in 0..=kept {
                let (taps, inputs) =
                    (&filter.taps[tap * width + first..][..count], input_at(row + tap));
                for i in 0..count {
                    sums[i] = taps[i].mul_add(inputs[i], sums[i]);
                }
            }
            if filter.silu {
                for sum in sums {
                    *sum = silu(*sum);
                }
            }
        }
        for save in &chunk.saves {
            for tap in 0..kept {
                // SAFETY: no other chunk names this place, and only this task has these channels.
                unsafe { states.write(save.to, tap * width + first, input_at(save.rows + tap)) };
            }
        }
    }
}
