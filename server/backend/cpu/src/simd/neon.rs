//! NEON with the dot-product extension: 4 lanes and 32 registers.

#[allow(clippy::wildcard_imports)]
use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};
use std::ops::Range;

use super::{ActivationBlock, Kernel, Simd, Tile};

#[derive(Clone, Copy)]
pub struct Neon(());

impl Neon {
    pub fn detect() -> Option<Self> {
        is_aarch64_feature_detected!("dotprod").then_some(Self(()))
    }

    #[inline]
    pub fn run<K: Kernel>(self, kernel: K) -> K::Output {
        #[target_feature(enable = "dotprod")]
        fn enabled<K: Kernel>(simd: Neon, kernel: K) -> K::Output {
            kernel.run(simd)
        }
        // SAFETY: only `detect` makes a `Self`.
        unsafe { enabled(self, kernel) }
    }
}

/// Its intrinsic is not stable yet.
#[inline]
#[target_feature(enable = "dotprod")]
fn sdot(mut sum: int32x4_t, a: int32x4_t, b: int32x4_t) -> int32x4_t {
    // SAFETY: the instruction touches only these registers.
    unsafe {
        asm!(
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) sum, in(vreg) a, in(vreg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sum
}

// Each block below is sound for the same reasons: `self` proves that the CPU has the instruction,
// and the caller vouches for any pointer, which is read as bytes.
#[allow(clippy::undocumented_unsafe_blocks)]
impl Simd for Neon {
    const LANES: usize = 4;
    const SIGNED_WEIGHTS: bool = true;
    type Floats = float32x4_t;
    type Integers = int32x4_t;

    #[inline(always)]
    fn splat(self, value: f32) -> float32x4_t {
        unsafe { vdupq_n_f32(value) }
    }

    #[inline(always)]
    fn mul(self, a: float32x4_t, b: float32x4_t) -> float32x4_t {
        unsafe { vmulq_f32(a, b) }
    }

    #[inline(always)]
    fn mul_add(self, a: float32x4_t, b: float32x4_t, c: float32x4_t) -> float32x4_t {
        unsafe { vfmaq_f32(c, a, b) }
    }

    #[inline(always)]
    fn to_floats(self, integers: int32x4_t) -> float32x4_t {
        unsafe { vcvtq_f32_s32(integers) }
    }

    #[inline(always)]
    unsafe fn load_f32(self, from: *const u8) -> float32x4_t {
        unsafe { vreinterpretq_f32_u8(vld1q_u8(from)) }
    }

    #[inline(always)]
    unsafe fn load_f16(self, from: *const u8) -> float32x4_t {
        unsafe { vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(from))) }
    }

    #[inline(always)]
    unsafe fn load_bf16(self, from: *const u8) -> float32x4_t {
        unsafe { vreinterpretq_f32_u32(vshll_n_u16::<16>(vreinterpret_u16_u8(vld1_u8(from)))) }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, floats: float32x4_t) {
        unsafe { vst1q_u8(to.cast(), vreinterpretq_u8_f32(floats)) }
    }

    #[inline(always)]
    unsafe fn load_i8(self, from: *const u8) -> float32x4_t {
        unsafe {
            let bytes = vreinterpret_s8_u32(vdup_n_u32(from.cast::<u32>().read_unaligned()));
            vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8(bytes))))
        }
    }

    #[inline(always)]
    fn as_floats(self, bits: int32x4_t) -> float32x4_t {
        unsafe { vreinterpretq_f32_s32(bits) }
    }

    #[inline(always)]
    unsafe fn load_e4m3(self, from: *const u8) -> float32x4_t {
        unsafe {
            let bytes = vreinterpret_s8_u32(vdup_n_u32(from.cast::<u32>().read_unaligned()));
            let moved = vget_low_s16(vshll_n_s8::<7>(bytes));
            vcvt_f32_f16(vreinterpret_f16_s16(vand_s16(moved, vdup_n_s16(!0x4000))))
        }
    }

    #[inline(always)]
    unsafe fn load_u8(self, from: *const u8) -> int32x4_t {
        unsafe {
            let bytes = vreinterpret_u8_u32(vdup_n_u32(from.cast::<u32>().read_unaligned()));
            vreinterpretq_s32_u32(vmovl_u16(vget_low_u16(vmovl_u8(bytes))))
        }
    }

    #[inline(always)]
    unsafe fn gather(self, table: &[u32], indices: int32x4_t) -> int32x4_t {
        unsafe {
            let indices = std::mem::transmute::<int32x4_t, [u32; 4]>(indices);
            let entries = indices.map(|index| *table.get_unchecked(index as usize));
            vreinterpretq_s32_u32(vld1q_u32(entries.as_ptr()))
        }
    }

    #[inline(always)]
    unsafe fn load_bytes(self, from: *const u8) -> int32x4_t {
        unsafe { vreinterpretq_s32_u8(vld1q_u8(from)) }
    }

    #[inline(always)]
    fn splat_integer(self, value: i32) -> int32x4_t {
        unsafe { vdupq_n_s32(value) }
    }

    #[inline(always)]
    fn add(self, a: int32x4_t, b: int32x4_t) -> int32x4_t {
        unsafe { vaddq_s32(a, b) }
    }

    #[inline(always)]
    fn and(self, a: int32x4_t, b: int32x4_t) -> int32x4_t {
        unsafe { vandq_s32(a, b) }
    }

    #[inline(always)]
    fn xor(self, a: int32x4_t, b: int32x4_t) -> int32x4_t {
        unsafe { veorq_s32(a, b) }
    }

    #[inline(always)]
    fn shift_left(self, lanes: int32x4_t, count: i32) -> int32x4_t {
        unsafe {
            vreinterpretq_s32_u32(vshlq_u32(vreinterpretq_u32_s32(lanes), vdupq_n_s32(count)))
        }
    }

    #[inline(always)]
    fn look_up(self, table: [u8; 16], bytes: int32x4_t) -> int32x4_t {
        unsafe {
            vreinterpretq_s32_u8(vqtbl1q_u8(vld1q_u8(table.as_ptr()), vreinterpretq_u8_s32(bytes)))
        }
    }

    #[inline(always)]
    fn sum_bytes(self, vectors: &[int32x4_t]) -> int32x4_t {
        unsafe {
            let mut pairs = vdupq_n_u16(0);
            for &bytes in vectors {
                pairs = vpadalq_u8(pairs, vreinterpretq_u8_s32(bytes));
            }
            vreinterpretq_s32_u32(vpaddlq_u16(pairs))
        }
    }

    #[inline(always)]
    fn dot2(self, lanes: int32x4_t, pair: i32) -> int32x4_t {
        unsafe {
            let low = vmull_n_s16(vmovn_s32(lanes), pair as i16);
            vmlal_n_s16(low, vshrn_n_s32::<16>(lanes), (pair >> 16) as i16)
        }
    }

    #[inline(always)]
    fn add_dot2(self, sum: int32x4_t, lanes: int32x4_t, pair: i32) -> int32x4_t {
        unsafe {
            let pair = vreinterpret_s16_s32(vdup_n_s32(pair));
            let low = vmlal_lane_s16::<0>(sum, vmovn_s32(lanes), pair);
            vmlal_lane_s16::<1>(low, vshrn_n_s32::<16>(lanes), pair)
        }
    }

    #[inline(always)]
    fn add_products<const V: usize, const T: usize>(
        self,
        sums: &mut [[int32x4_t; V]; T],
        weights: [&[int32x4_t; 8]; V],
        inputs: [&ActivationBlock; T],
        quads: Range<usize>,
        _: usize,
    ) {
        for quad in quads {
            for t in 0..T {
                let codes = self.splat_integer(inputs[t].quad(quad));
                for v in 0..V {
                    sums[t][v] = unsafe { sdot(sums[t][v], weights[v][quad], codes) };
                }
            }
        }
    }

    #[inline(always)]
    fn run_tile<K: Tile>(self, tile: &mut K, row: usize, rows_left: usize) -> usize {
        match rows_left {
            1 => tile.run::<Self, 8, 1>(self, row),
            2 => tile.run::<Self, 4, 2>(self, row),
            3 => tile.run::<Self, 4, 3>(self, row),
            6 | 9.. if const { !K::QUANTIZED } => tile.run::<Self, 4, 6>(self, row),
            _ => tile.run::<Self, 4, 4>(self, row),
        }
    }
}
