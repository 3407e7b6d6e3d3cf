//! AVX2 with FMA and F16C: 8 lanes and 16 registers.
//!
//! Its byte product adds pairs into 16 bits and saturates. So sums are widened before they could,
//! and 8-bit weights go through a nibble at a time for one row, and as 16-bit values for more.

#[allow(clippy::wildcard_imports)]
use std::arch::x86_64::*;
use std::ops::Range;

use super::{ActivationBlock, Kernel, Simd, Tile, for_eight};

#[derive(Clone, Copy)]
pub struct Avx2(());

impl Avx2 {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c");
        present.then_some(Self(()))
    }

    #[inline]
    pub fn run<K: Kernel>(self, kernel: K) -> K::Output {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn enabled<K: Kernel>(simd: Avx2, kernel: K) -> K::Output {
            kernel.run(simd)
        }
        // SAFETY: only `detect` makes a `Self`.
        unsafe { enabled(self, kernel) }
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn pinned(mut sum: __m256i) -> __m256i {
    // SAFETY: the assembly is only a comment.
    unsafe {
        std::arch::asm!("/* {0} */", inout(ymm_reg) sum, options(nomem, nostack, preserves_flags));
    }
    sum
}

// Each block below is sound for the same reasons: `self` proves that the CPU has the instruction,
// and the caller vouches for any pointer, which is read or written unaligned.
#[allow(clippy::undocumented_unsafe_blocks)]
impl Simd for Avx2 {
    const LANES: usize = 8;
    const SHORT_SUMS: bool = true;
    type Floats = __m256;
    type Integers = __m256i;

    #[inline(always)]
    fn splat(self, value: f32) -> __m256 {
        unsafe { _mm256_set1_ps(value) }
    }

    #[inline(always)]
    fn mul(self, a: __m256, b: __m256) -> __m256 {
        unsafe { _mm256_mul_ps(a, b) }
    }

    #[inline(always)]
    fn mul_add(self, a: __m256, b: __m256, c: __m256) -> __m256 {
        unsafe { _mm256_fmadd_ps(a, b, c) }
    }

    #[inline(always)]
    fn to_floats(self, integers: __m256i) -> __m256 {
        unsafe { _mm256_cvtepi32_ps(integers) }
    }

    #[inline(always)]
    unsafe fn load_f32(self, from: *const u8) -> __m256 {
        unsafe { _mm256_loadu_ps(from.cast()) }
    }

    #[inline(always)]
    unsafe fn load_f16(self, from: *const u8) -> __m256 {
        unsafe { _mm256_cvtph_ps(_mm_loadu_si128(from.cast())) }
    }

    #[inline(always)]
    unsafe fn load_bf16(self, from: *const u8) -> __m256 {
        unsafe {
            let widened = _mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()));
            _mm256_castsi256_ps(_mm256_slli_epi32::<16>(widened))
        }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, floats: __m256) {
        unsafe { _mm256_storeu_ps(to, floats) }
    }

    #[inline(always)]
    unsafe fn load_i8(self, from: *const u8) -> __m256 {
        unsafe { _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(from.cast()))) }
    }

    #[inline(always)]
    fn as_floats(self, bits: __m256i) -> __m256 {
        unsafe { _mm256_castsi256_ps(bits) }
    }

    #[inline(always)]
    unsafe fn load_e4m3(self, from: *const u8) -> __m256 {
        unsafe {
            let moved = _mm_slli_epi16::<7>(_mm_cvtepi8_epi16(_mm_loadl_epi64(from.cast())));
            _mm256_cvtph_ps(_mm_and_si128(moved, _mm_set1_epi16(!0x4000)))
        }
    }

    #[inline(always)]
    unsafe fn load_u8(self, from: *const u8) -> __m256i {
        unsafe { _mm256_cvtepu8_epi32(_mm_loadl_epi64(from.cast())) }
    }

    #[inline(always)]
    unsafe fn gather(self, table: &[u32], indices: __m256i) -> __m256i {
        unsafe { _mm256_i32gather_epi32::<4>(table.as_ptr().cast(), indices) }
    }

    #[inline(always)]
    unsafe fn load_bytes(self, from: *const u8) -> __m256i {
        unsafe { _mm256_loadu_si256(from.cast()) }
    }

    #[inline(always)]
    fn splat_integer(self, value: i32) -> __m256i {
        unsafe { _mm256_set1_epi32(value) }
    }

    #[inline(always)]
    fn add(self, a: __m256i, b: __m256i) -> __m256i {
        unsafe { _mm256_add_epi32(a, b) }
    }

    #[inline(always)]
    fn and(self, a: __m256i, b: __m256i) -> __m256i {
        unsafe { _mm256_and_si256(a, b) }
    }

    #[inline(always)]
    fn xor(self, a: __m256i, b: __m256i) -> __m256i {
        unsafe { _mm256_xor_si256(a, b) }
    }

    #[inline(always)]
    fn shift_left(self, lanes: __m256i, count: i32) -> __m256i {
        let by = self.splat_integer(count.abs());
        unsafe {
            if count < 0 { _mm256_srlv_epi32(lanes, by) } else { _mm256_sllv_epi32(lanes, by) }
        }
    }

    #[inline(always)]
    fn look_up(self, table: [u8; 16], bytes: __m256i) -> __m256i {
        unsafe {
            _mm256_shuffle_epi8(
                _mm256_broadcastsi128_si256(_mm_loadu_si128(table.as_ptr().cast())),
                bytes,
            )
        }
    }

    #[inline(always)]
    fn sum_bytes(self, vectors: &[__m256i]) -> __m256i {
        unsafe {
            let mut pairs = _mm256_setzero_si256();
            for &bytes in vectors {
                pairs = _mm256_add_epi16(pairs, _mm256_maddubs_epi16(bytes, _mm256_set1_epi8(1)));
            }
            self.dot2(pairs, 0x0001_0001)
        }
    }

    #[inline(always)]
    fn dot2(self, lanes: __m256i, pair: i32) -> __m256i {
        unsafe { _mm256_madd_epi16(lanes, _mm256_set1_epi32(pair)) }
    }

    #[inline(always)]
    fn barrier(self, sum: __m256i) -> __m256i {
        unsafe { pinned(sum) }
    }

    #[inline(always)]
    fn add_products<const V: usize, const T: usize>(
        self,
        sums: &mut [[__m256i; V]; T],
        weights: [&[__m256i; 8]; V],
        inputs: [&ActivationBlock; T],
        quads: Range<usize>,
        bits: usize,
    ) {
        let (nibbles, width) = if bits == 8 { (2, 4) } else { (1, bits) };
        // So many pairs of products, each below `2^width * 128`, fit in 16 bits.
        let run = quads.len().min(128 >> width);
        for nibble in 0..nibbles {
            let mut short = [[self.splat_integer(0); V]; T];
            for_eight!(|index| if index < quads.len() {
                let quad = quads.start + index;
                let mut levels = [self.splat_integer(0); V];
                for v in 0..V {
                    levels[v] = self.shift_left(weights[v][quad], -4 * nibble);
                    if nibbles == 2 {
                        levels[v] = self.and(levels[v], self.splat_integer(0x0f0f_0f0f));
                    }
                }
                for t in 0..T {
                    let codes = self.splat_integer(inputs[t].quad(quad));
                    for v in 0..V {
                        let mut sum = unsafe { _mm256_maddubs_epi16(levels[v], codes) };
                        if !index.is_multiple_of(run) {
                            sum = unsafe { _mm256_add_epi16(short[t][v], sum) };
                        }
                        short[t][v] = self.barrier(sum);
                    }
                }
                if (index + 1).is_multiple_of(run) {
                    for t in 0..T {
                        for v in 0..V {
                            let wide = self.dot2(short[t][v], 0x0001_0001 << (4 * nibble));
                            sums[t][v] = self.barrier(self.add(sums[t][v], wide));
                        }
                    }
                }
            });
        }
    }

    #[inline(always)]
    fn run_tile<K: Tile>(self, tile: &mut K, row: usize, rows_left: usize) -> usize {
        match rows_left {
            1 => tile.run::<Self, 4, 1>(self, row),
            3 => tile.run::<Self, 2, 3>(self, row),
            _ if const { K::QUANTIZED } => tile.run::<Self, 4, 2>(self, row),
            2 => tile.run::<Self, 2, 2>(self, row),
            6 | 9.. => tile.run::<Self, 2, 6>(self, row),
            _ => tile.run::<Self, 2, 4>(self, row),
        }
    }
}
