//! Plain Rust for any CPU, in the shape of AVX-512: 16 lanes.

use std::array::from_fn;
use std::ops::Range;

use half::f16;

use super::{ActivationBlock, Kernel, Simd, Tile};

#[derive(Clone, Copy)]
pub struct Scalar;

impl Scalar {
    #[inline(never)]
    pub fn run<K: Kernel>(self, kernel: K) -> K::Output {
        kernel.run(self)
    }
}

/// # Safety
/// `from` must point to 16 runs of `N` bytes.
unsafe fn read<const N: usize>(from: *const u8) -> [[u8; N]; 16] {
    // SAFETY: the caller's promise; bytes need no alignment.
    unsafe { from.cast::<[[u8; N]; 16]>().read() }
}

impl Simd for Scalar {
    const LANES: usize = 16;
    type Floats = [f32; 16];
    type Integers = [i32; 16];

    fn splat(self, value: f32) -> [f32; 16] {
        [value; 16]
    }

    fn mul(self, a: [f32; 16], b: [f32; 16]) -> [f32; 16] {
        from_fn(|i| a[i] * b[i])
    }

    fn mul_add(self, a: [f32; 16], b: [f32; 16], c: [f32; 16]) -> [f32; 16] {
        from_fn(|i| a[i].mul_add(b[i], c[i]))
    }

    fn to_floats(self, integers: [i32; 16]) -> [f32; 16] {
        integers.map(|integer| integer as f32)
    }

    unsafe fn load_f32(self, from: *const u8) -> [f32; 16] {
        // SAFETY: the caller's promise.
        unsafe { read(from) }.map(f32::from_le_bytes)
    }

    unsafe fn load_f16(self, from: *const u8) -> [f32; 16] {
        // SAFETY: the caller's promise.
        unsafe { read(from) }.map(|bytes| f16::from_le_bytes(bytes).to_f32())
    }

    unsafe fn load_bf16(self, from: *const u8) -> [f32; 16] {
        // SAFETY: the caller's promise.
        unsafe { read(from) }.map(|[low, high]| f32::from_le_bytes([0, 0, low, high]))
    }

    unsafe fn store(self, to: *mut f32, floats: [f32; 16]) {
        // SAFETY: the caller's promise.
        unsafe { to.cast::<[f32; 16]>().write_unaligned(floats) }
    }

    unsafe fn load_i8(self, from: *const u8) -> [f32; 16] {
        // SAFETY: the caller's promise.
        unsafe { read(from) }.map(|byte| i8::from_le_bytes(byte).into())
    }

    fn as_floats(self, bits: [i32; 16]) -> [f32; 16] {
        bits.map(|bits| f32::from_bits(bits as u32))
    }

    #[inline(never)]
    unsafe fn load_e4m3(self, from: *const u8) -> [f32; 16] {
        let widen =
            |byte| f16::from_bits((i16::from(i8::from_le_bytes(byte)) << 7 & !0x4000) as u16);
        // SAFETY: the caller's promise.
        unsafe { read(from) }.map(|byte| widen(byte).to_f32())
    }

    unsafe fn load_u8(self, from: *const u8) -> [i32; 16] {
        // SAFETY: the caller's promise.
        unsafe { read(from) }.map(|[byte]| byte.into())
    }

    #[inline(never)]
    unsafe fn gather(self, table: &[u32], indices: [i32; 16]) -> [i32; 16] {
        indices.map(|index| table[index as usize] as i32)
    }

    unsafe fn load_bytes(self, from: *const u8) -> [i32; 16] {
        // SAFETY: the caller's promise.
        unsafe { read(from) }.map(i32::from_le_bytes)
    }

    fn splat_integer(self, value: i32) -> [i32; 16] {
        [value; 16]
    }

    fn add(self, a: [i32; 16], b: [i32; 16]) -> [i32; 16] {
        from_fn(|i| a[i].wrapping_add(b[i]))
    }

    fn and(self, a: [i32; 16], b: [i32; 16]) -> [i32; 16] {
        from_fn(|i| a[i] & b[i])
    }

    fn xor(self, a: [i32; 16], b: [i32; 16]) -> [i32; 16] {
        from_fn(|i| a[i] ^ b[i])
    }

    fn shift_left(self, lanes: [i32; 16], count: i32) -> [i32; 16] {
        lanes.map(|lane| ((lane as u32) << count.max(0) >> (-count).max(0)) as i32)
    }

    #[inline(never)]
    fn look_up(self, table: [u8; 16], bytes: [i32; 16]) -> [i32; 16] {
        bytes.map(|lane| i32::from_le_bytes(lane.to_le_bytes().map(|i| table[usize::from(i)])))
    }

    #[inline(never)]
    fn sum_bytes(self, vectors: &[[i32; 16]]) -> [i32; 16] {
        vectors.iter().fold([0; 16], |sum, bytes| dot4(&sum, bytes, 0x0101_0101))
    }

    #[inline(never)]
    fn dot2(self, lanes: [i32; 16], pair: i32) -> [i32; 16] {
        let low = |lane: i32| i32::from(lane as i16);
        lanes.map(|lane| low(lane) * low(pair) + (lane >> 16) * (pair >> 16))
    }

    #[inline(never)]
    fn add_products<const V: usize, const T: usize>(
        self,
        sums: &mut [[[i32; 16]; V]; T],
        weights: [&[[i32; 16]; 8]; V],
        inputs: [&ActivationBlock; T],
        quads: Range<usize>,
        _: usize,
    ) {
        for quad in quads {
            for t in 0..T {
                for v in 0..V {
                    sums[t][v] = dot4(&sums[t][v], &weights[v][quad], inputs[t].quad(quad));
                }
            }
        }
    }

    fn run_tile<K: Tile>(self, tile: &mut K, row: usize, _: usize) -> usize {
        tile.run::<Self, 1, 1>(self, row)
    }
}

/// `sum` plus the products of each lane's four unsigned bytes with the four signed ones.
#[inline(never)]
fn dot4(sum: &[i32; 16], unsigned: &[i32; 16], signed: i32) -> [i32; 16] {
    let signed = signed.to_le_bytes().map(|byte| i32::from(byte as i8));
    let product = |lane: i32, i: usize| ((lane >> (8 * i)) & 0xff) * signed[i];
    from_fn(|lane| sum[lane] + (0..4).map(|i| product(unsigned[lane], i)).sum::<i32>())
}
