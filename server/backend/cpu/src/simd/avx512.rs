//! AVX-512 with VNNI: 16 lanes and 32 registers.

#[allow(clippy::wildcard_imports)]
use std::arch::x86_64::*;
use std::ops::Range;

use super::{ActivationBlock, Kernel, Simd, Tile};

#[derive(Clone, Copy)]
pub struct Avx512(());

impl Avx512 {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vnni");
        present.then_some(Self(()))
    }

    #[inline]
    pub fn run<K: Kernel>(self, kernel: K) -> K::Output {
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
        fn enabled<K: Kernel>(simd: Avx512, kernel: K) -> K::Output {
            kernel.run(simd)
        }
        // SAFETY: only `detect` makes a `Self`.
        unsafe { enabled(self, kernel) }
    }
}

// Each block below is sound for the same reasons: `self` proves that the CPU has the instruction,
// and the caller vouches for any pointer, which is read or written unaligned.
#[allow(clippy::undocumented_unsafe_blocks)]
impl Simd for Avx512 {
    const LANES: usize = 16;
    type Floats = __m512;
    type Integers = __m512i;

    #[inline(always)]
    fn splat(self, value: f32) -> __m512 {
        unsafe { _mm512_set1_ps(value) }
    }

    #[inline(always)]
    fn mul(self, a: __m512, b: __m512) -> __m512 {
        unsafe { _mm512_mul_ps(a, b) }
    }

    #[inline(always)]
    fn mul_add(self, a: __m512, b: __m512, c: __m512) -> __m512 {
        unsafe { _mm512_fmadd_ps(a, b, c) }
    }

    #[inline(always)]
    fn to_floats(self, integers: __m512i) -> __m512 {
        unsafe { _mm512_cvtepi32_ps(integers) }
    }

    #[inline(always)]
    unsafe fn load_f32(self, from: *const u8) -> __m512 {
        unsafe { _mm512_loadu_ps(from.cast()) }
    }

    #[inline(always)]
    unsafe fn load_f16(self, from: *const u8) -> __m512 {
        unsafe { _mm512_cvtph_ps(_mm256_loadu_si256(from.cast())) }
    }

    #[inline(always)]
    unsafe fn load_bf16(self, from: *const u8) -> __m512 {
        unsafe {
            let widened = _mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast()));
            _mm512_castsi512_ps(_mm512_slli_epi32::<16>(widened))
        }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, floats: __m512) {
        unsafe { _mm512_storeu_ps(to, floats) }
    }

    #[inline(always)]
    unsafe fn load_i8(self, from: *const u8) -> __m512 {
        unsafe { _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(from.cast()))) }
    }

    #[inline(always)]
    fn as_floats(self, bits: __m512i) -> __m512 {
        unsafe { _mm512_castsi512_ps(bits) }
    }

    #[inline(always)]
    unsafe fn load_e4m3(self, from: *const u8) -> __m512 {
        unsafe {
            let moved = _mm256_slli_epi16::<7>(_mm256_cvtepi8_epi16(_mm_loadu_si128(from.cast())));
            _mm512_cvtph_ps(_mm256_and_si256(moved, _mm256_set1_epi16(!0x4000)))
        }
    }

    #[inline(always)]
    unsafe fn load_u8(self, from: *const u8) -> __m512i {
        unsafe { _mm512_cvtepu8_epi32(_mm_loadu_si128(from.cast())) }
    }

    #[inline(always)]
    unsafe fn gather(self, table: &[u32], indices: __m512i) -> __m512i {
        unsafe { _mm512_i32gather_epi32::<4>(indices, table.as_ptr().cast()) }
    }

    #[inline(always)]
    unsafe fn load_bytes(self, from: *const u8) -> __m512i {
        unsafe { _mm512_loadu_si512(from.cast()) }
    }

    #[inline(always)]
    fn splat_integer(self, value: i32) -> __m512i {
        unsafe { _mm512_set1_epi32(value) }
    }

    #[inline(always)]
    fn add(self, a: __m512i, b: __m512i) -> __m512i {
        unsafe { _mm512_add_epi32(a, b) }
    }

    #[inline(always)]
    fn and(self, a: __m512i, b: __m512i) -> __m512i {
        unsafe { _mm512_and_si512(a, b) }
    }

    #[inline(always)]
    fn xor(self, a: __m512i, b: __m512i) -> __m512i {
        unsafe { _mm512_xor_si512(a, b) }
    }

    #[inline(always)]
    fn shift_left(self, lanes: __m512i, count: i32) -> __m512i {
        let by = self.splat_integer(count.abs());
        unsafe {
            if count < 0 { _mm512_srlv_epi32(lanes, by) } else { _mm512_sllv_epi32(lanes, by) }
        }
    }

    #[inline(always)]
    fn look_up(self, table: [u8; 16], bytes: __m512i) -> __m512i {
        unsafe {
            _mm512_shuffle_epi8(
                _mm512_broadcast_i32x4(_mm_loadu_si128(table.as_ptr().cast())),
                bytes,
            )
        }
    }

    #[inline(always)]
    fn sum_bytes(self, vectors: &[__m512i]) -> __m512i {
        let mut sum = self.splat_integer(0);
        for &bytes in vectors {
            sum = unsafe { _mm512_dpbusd_epi32(sum, bytes, _mm512_set1_epi8(1)) };
        }
        sum
    }

    #[inline(always)]
    fn dot2(self, lanes: __m512i, pair: i32) -> __m512i {
        unsafe { _mm512_madd_epi16(lanes, _mm512_set1_epi32(pair)) }
    }

    #[inline(always)]
    fn add_dot2(self, sum: __m512i, lanes: __m512i, pair: i32) -> __m512i {
        unsafe { _mm512_dpwssd_epi32(sum, lanes, _mm512_set1_epi32(pair)) }
    }

    #[inline(always)]
    fn add_products<const V: usize, const T: usize>(
        self,
        sums: &mut [[__m512i; V]; T],
        weights: [&[__m512i; 8]; V],
        inputs: [&ActivationBlock; T],
        quads: Range<usize>,
        _: usize,
    ) {
        for quad in quads {
            for t in 0..T {
                let codes = self.splat_integer(inputs[t].quad(quad));
                for v in 0..V {
                    sums[t][v] =
                        unsafe { _mm512_dpbusd_epi32(sums[t][v], weights[v][quad], codes) };
                }
            }
        }
    }

    #[inline(always)]
    fn run_tile<K: Tile>(self, tile: &mut K, row: usize, rows_left: usize) -> usize {
        match rows_left {
            1 => tile.run::<Self, 2, 1>(self, row),
            2 => tile.run::<Self, 2, 2>(self, row),
            3 => tile.run::<Self, 2, 3>(self, row),
            4 | 5 | 7 | 8 => tile.run::<Self, 2, 4>(self, row),
            _ => tile.run::<Self, 2, 6>(self, row),
        }
    }
}
