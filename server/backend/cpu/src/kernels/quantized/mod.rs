//! Quantized rows times a quantized panel, in the layout that `panels` describes.
//!
//! A piece is a block, or half of one where each half has a multiplier. With the weights' levels `u`
//! and bias `B`, and the activations' codes `c` and zero `z`, its integer sum is exact:
//!
//! `Σ (u - B)(c - z) = Σ uc - z Σ u - B Σ (c - z)`
//!
//! Piece after piece, each output takes `sum * (weight scale * input scale)` and then
//! `minimum * sum of the inputs`, each by one fused multiply-add.
//!
//! One row unpacks the weights in registers as they stream from memory. More rows share one
//! unpacking of each stretch, which stays in the first-level cache.

mod accumulate;
mod activations;
mod codebook;
mod fp8;
mod pieces;
mod unpack;
mod wide;

use std::marker::PhantomData;
use std::mem::MaybeUninit;

use self::accumulate::{Multiply, accumulate};
pub use self::activations::Quantize;
pub use self::fp8::Fp8Product;
use self::pieces::{Class, Pieces};
use self::unpack::{ANY_SCALE, EIGHTS, FOURS, FP4, Packed, Packing, Room, UnpackStretch, unpack};
use super::PREFETCH_DISTANCE;
use crate::panels::{Layout, MOST_VECTORS, PANEL};
pub use crate::simd::ActivationBlock;
use crate::simd::{Cpu, Kernel, Simd, prefetch};
use penstock_backend::DType;
use penstock_backend::tensor::{Element, Format};

/// Blocks that are unpacked at a time. Every format's spans end where a stretch does.
pub const STRETCH: usize = 8;

pub struct QuantizedProduct<'a> {
    pub layout: &'a Layout,
    pub panel: &'a [u8],
    /// Blocks in a row.
    pub blocks: usize,
    /// `[stretch][row]`, from the first row of `out`.
    pub inputs: &'a [[ActivationBlock; STRETCH]],
    /// The rows in each stretch of `inputs`.
    pub input_stride: usize,
    /// One item for each input row.
    pub out: &'a mut [[f32; PANEL]],
}

impl QuantizedProduct<'_> {
    pub fn run(self, cpu: Cpu) {
        let Format { bits, multipliers, has_minimum, nonlinear, .. } = self.layout.format;
        let Format { element, scale_type, codebook, .. } = self.layout.format;
        let (is_fp4, is_plain) = (element == Element::E2M1, scale_type == DType::F16);
        let entry = codebook.map_or(0, |it| it.values);
        match (bits, multipliers, has_minimum) {
            (4, 1, false) if entry == 8 => {
                self.as_::<Packed<4, 1, EIGHTS>, Pieces<7, 1, false>>(cpu);
            }
            (4, 2, false) if entry == 8 => {
                self.as_::<Packed<4, 2, EIGHTS>, Pieces<7, 2, false>>(cpu);
            }
            (4, 1, false) if entry == 4 => {
                self.as_::<Packed<4, 1, FOURS>, Pieces<7, 1, false>>(cpu);
            }
            (4, 0, false) if is_fp4 => self.as_::<Packed<4, 0, FP4>, Pieces<5, 1, false>>(cpu),
            (4, 2, false) if is_fp4 => self.as_::<Packed<4, 2, FP4>, Pieces<6, 2, false>>(cpu),
            (4, 0, false) if !is_plain => {
                self.as_::<Packed<4, 0, ANY_SCALE>, Pieces<4, 1, false>>(cpu);
            }
            (8, 0, false) if !is_plain => {
                self.as_::<Packed<8, 0, ANY_SCALE>, Pieces<8, 1, false>>(cpu);
            }
            (4, 0, false) if nonlinear => self.as_::<Packed<4, 0>, Pieces<8, 1, false>>(cpu),
            (4, 1, false) if nonlinear => self.as_::<Packed<4, 1>, Pieces<8, 1, false>>(cpu),
            (4, 0, false) => self.as_::<Packed<4, 0>, Pieces<4, 1, false>>(cpu),
            (5, 0, false) => self.as_::<Packed<5, 0>, Pieces<5, 1, false>>(cpu),
            (8, 0, false) => self.as_::<Packed<8, 0>, Pieces<8, 1, false>>(cpu),
            (4, 0, true) => self.as_::<Packed<4, 0, ANY_SCALE>, Pieces<4, 1, true>>(cpu),
            (5, 0, true) => self.as_::<Packed<5, 0>, Pieces<5, 1, true>>(cpu),
            (8, 0, true) => self.as_::<Packed<8, 0, ANY_SCALE>, Pieces<8, 1, true>>(cpu),
            (4, 1, true) => self.as_::<Packed<4, 1>, Pieces<4, 1, true>>(cpu),
            (5, 1, true) => self.as_::<Packed<5, 1>, Pieces<5, 1, true>>(cpu),
            (2, 2, true) => self.as_::<Packed<2, 2>, Pieces<2, 2, true>>(cpu),
            (3, 2, false) => self.as_::<Packed<3, 2>, Pieces<3, 2, false>>(cpu),
            (6, 2, false) => self.as_::<Packed<6, 2>, Pieces<6, 2, false>>(cpu),
            _ => unreachable!("no kernel for {:?}", self.layout.format),
        }
    }

    #[inline(never)]
    fn as_<P: Packing, C: Class>(self, cpu: Cpu) {
        let Self { layout, blocks, input_stride, .. } = self;
        assert!(self.panel.len() >= layout.bytes(blocks));
        if self.out.len() == 1 {
            return cpu.run(OneRow::<P, C>(self, PhantomData));
        }
        let mut room = MaybeUninit::<Room>::uninit();
        self.out.fill([0.0; PANEL]);
        for (stretch, first) in (0..blocks).step_by(STRETCH).enumerate() {
            let blocks = STRETCH.min(blocks - first);
            let packed = &self.panel[layout.bytes(first)..][..layout.bytes(blocks)];
            let ahead = packed.as_ptr().wrapping_add(layout.bytes(2 * STRETCH));
            let (room, kind) = (&mut room, PhantomData);
            cpu.run(UnpackStretch::<P, C> { layout, packed, blocks, room, kind });
            cpu.run(Multiply::<C> {
                room,
                blocks,
                inputs: &self.inputs[stretch * input_stride..],
                out: self.out,
                upcoming: ahead..ahead.wrapping_add(packed.len()),
                class: PhantomData,
            });
        }
    }
}

struct OneRow<'a, P, C>(QuantizedProduct<'a>, PhantomData<(P, C)>);

impl<P: Packing, C: Class> Kernel for OneRow<'_, P, C> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let QuantizedProduct { layout, panel, blocks, inputs, input_stride, out } = self.0;
        let layout = *layout;
        let mut totals = [[[simd.splat(0.0)]]; MOST_VECTORS];
        for block in 0..blocks {
            let input = &inputs[block / STRETCH * input_stride][block % STRETCH];
            let start = panel.as_ptr().wrapping_add(layout.locate(block).1);
            // Two lines more than the codes cover the multipliers and a span's scales.
            for line in 0..2 * P::BITS + 2 {
                prefetch(start.wrapping_add(PREFETCH_DISTANCE + 64 * line));
            }
            for vector in 0..PANEL / S::LANES {
                // SAFETY: `as_` checked that the panel has `blocks` blocks.
                let weights =
                    unsafe { unpack::<S, P, C>(simd, &layout, panel.as_ptr(), block, vector) };
                accumulate::<S, C, 1, 1>(simd, [&weights], [input], &mut totals[vector]);
            }
        }
        for (out, [[total]]) in out[0].chunks_exact_mut(S::LANES).zip(totals) {
            // SAFETY: the chunk is one vector long.
            unsafe { simd.store(out.as_mut_ptr(), total) };
        }
    }
}
