//! The arithmetic of a quantized product, on unpacked weights.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;

use super::pieces::{Class, Piece, Unpacked, add_scaled};
use super::unpack::Room;
use super::wide::{accumulate_wide, is_wide};
use super::{ActivationBlock, STRETCH};
use crate::kernels::run_tiles;
use crate::panels::PANEL;
use crate::simd::{Kernel, Simd, Tile, prefetch};

/// Adds one block's products to `totals`, for `V` vectors of outputs and `T` input rows.
#[inline(always)]
pub fn accumulate<S: Simd, C: Class, const V: usize, const T: usize>(
    simd: S,
    weights: [&Unpacked<S>; V],
    inputs: [&ActivationBlock; T],
    totals: &mut [[S::Floats; V]; T],
) {
    let count = 8 / C::PIECES;
    for piece in 0..C::PIECES {
        let part = if C::PIECES == 1 { 2 } else { piece };
        let mut sums = [[simd.splat_integer(0); V]; T];
        let mut quads = [&weights[0].quads; V];
        let mut pieces = [&weights[0].pieces[piece]; V];
        for v in 0..V {
            (quads[v], pieces[v]) = (&weights[v].quads, &weights[v].pieces[piece]);
        }
        // The terms are a free start for wide sums, but short sums need the registers first.
        if !S::SHORT_SUMS {
            add_terms(simd, &mut sums, pieces, inputs, part);
        }
        simd.add_products(&mut sums, quads, inputs, piece * count..(piece + 1) * count, C::BITS);
        if S::SHORT_SUMS {
            add_terms(simd, &mut sums, pieces, inputs, part);
        }
        add_scaled::<S, C, V, T>(simd, &sums, pieces, inputs, part, totals);
    }
}

/// Takes the bias and the zero point off the sums. `part` is a place in the inputs' arrays.
#[inline(always)]
fn add_terms<S: Simd, const V: usize, const T: usize>(
    simd: S,
    sums: &mut [[S::Integers; V]; T],
    pieces: [&Piece<S>; V],
    inputs: [&ActivationBlock; T],
    part: usize,
) {
    for t in 0..T {
        for v in 0..V {
            let terms = simd.dot2(pieces[v].terms, inputs[t].terms[part]);
            sums[t][v] = simd.barrier(simd.add(sums[t][v], terms));
        }
    }
}

/// Adds the products of one unpacked stretch to `out`.
pub struct Multiply<'a, C> {
    /// What `UnpackStretch` wrote, with the same instruction set, class and `blocks`.
    pub room: &'a MaybeUninit<Room>,
    pub blocks: usize,
    pub inputs: &'a [[ActivationBlock; STRETCH]],
    pub out: &'a mut [[f32; PANEL]],
    /// The memory to fetch meanwhile.
    pub upcoming: Range<*const u8>,
    pub class: PhantomData<C>,
}

impl<C: Class> Kernel for Multiply<'_, C> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (rows, Range { start, end }) = (self.out.len(), self.upcoming.clone());
        let bytes_per_step = (end.addr() - start.addr()).div_ceil(rows * self.blocks);
        run_tiles(simd, Tiles { work: self, bytes_per_step }, rows);
    }
}

struct Tiles<'a, C> {
    work: Multiply<'a, C>,
    /// The upcoming bytes to fetch for each block of each row.
    bytes_per_step: usize,
}

impl<C: Class> Tile for Tiles<'_, C> {
    const QUANTIZED: bool = true;

    #[inline(always)]
    fn run<S: Simd, const V: usize, const T: usize>(&mut self, simd: S, row: usize) -> usize {
        const { assert!(PANEL.is_multiple_of(V * S::LANES)) };
        let (work, vectors) = (&mut self.work, PANEL / S::LANES);
        let (inputs, out) = (&work.inputs[row..][..T], &mut work.out[row..][..T]);
        let lines = (self.bytes_per_step * T * V / vectors).div_ceil(64);
        let mut next = work.upcoming.start;
        let mut pairs = [[[[0; 8]; 2]; T]; STRETCH];
        if const { is_wide::<S, C>() } {
            for block in 0..STRETCH {
                for t in 0..T {
                    pairs[block][t] = inputs[t][block].pairs();
                }
            }
        }

        for first in (0..vectors).step_by(V) {
            // SAFETY: `first + V` vectors lie within a panel, and the room holds that many for each
            // of `blocks` blocks.
            unsafe {
                let mut totals = [[simd.splat(0.0); V]; T];
                for t in 0..T {
                    for v in 0..V {
                        let from = out[t].as_ptr().add((first + v) * S::LANES);
                        totals[t][v] = simd.load_f32(from.cast());
                    }
                }
                for block in 0..work.blocks.min(STRETCH) {
                    let until = next.wrapping_add(64 * lines).min(work.upcoming.end);
                    while next < until {
                        prefetch(next);
                        next = next.wrapping_add(64);
                    }
                    let mut rows = [&inputs[0][block]; T];
                    for t in 0..T {
                        rows[t] = &inputs[t][block];
                    }
                    let index = block * vectors + first;
                    if const { is_wide::<S, C>() } {
                        let (weights, pairs) = (items(work.room, index), &pairs[block]);
                        accumulate_wide::<S, C, V, T>(simd, weights, rows, pairs, &mut totals);
                    } else {
                        accumulate::<S, C, V, T>(simd, items(work.room, index), rows, &mut totals);
                    }
                }
                for t in 0..T {
                    for v in 0..V {
                        simd.store(out[t].as_mut_ptr().add((first + v) * S::LANES), totals[t][v]);
                    }
                }
            }
        }
        work.upcoming.start = next;
        T
    }
}

/// # Safety
/// `room` must hold `index + V` items of type `W`.
#[inline(always)]
unsafe fn items<W, const V: usize>(room: &MaybeUninit<Room>, index: usize) -> [&W; V] {
    // SAFETY: the caller vouches for it.
    unsafe { &*room.as_ptr().cast::<W>().add(index).cast::<[W; V]>() }.each_ref()
}
