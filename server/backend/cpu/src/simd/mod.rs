//! Instruction sets. A kernel is written once, against [`Simd`], and compiled for each.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod block;
#[cfg(target_arch = "aarch64")]
mod neon;
mod scalar;

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

pub use self::block::ActivationBlock;
use penstock_backend::Error;

/// An instruction set that the kernels are built for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Isa {
    /// Plain Rust, for any CPU.
    Scalar,
    /// With FMA and F16C.
    Avx2,
    /// With BW, DQ, VL and VNNI.
    Avx512,
    /// With dot products.
    Neon,
}

impl Isa {
    const ALL: [Self; 4] = [Self::Scalar, Self::Avx2, Self::Avx512, Self::Neon];

    /// Those that this CPU has, from slowest to fastest.
    pub fn available() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|&isa| Cpu::new(isa).is_ok())
    }

    pub fn best() -> Self {
        Self::available().last().unwrap_or(Self::Scalar)
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Scalar => "scalar",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
            Self::Neon => "neon",
        })
    }
}

impl FromStr for Isa {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL.into_iter().find(|isa| isa.to_string() == name).ok_or_else(|| {
            Error::Device(format!(
                "unknown instruction set {name:?}; use scalar, avx2, avx512 or neon"
            ))
        })
    }
}

/// An instruction set that this CPU is known to have.
#[derive(Clone, Copy)]
pub enum Cpu {
    Scalar,
    #[cfg(target_arch = "x86_64")]
    Avx2(avx2::Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(avx512::Avx512),
    #[cfg(target_arch = "aarch64")]
    Neon(neon::Neon),
}

impl Cpu {
    pub fn new(isa: Isa) -> Result<Self, Error> {
        let found = match isa {
            Isa::Scalar => Some(Self::Scalar),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => avx2::Avx2::detect().map(Self::Avx2),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => avx512::Avx512::detect().map(Self::Avx512),
            #[cfg(target_arch = "aarch64")]
            Isa::Neon => neon::Neon::detect().map(Self::Neon),
            #[allow(clippy::match_wildcard_for_single_variants, reason = "it varies by target")]
            _ => None,
        };
        found.ok_or_else(|| Error::Device(format!("this CPU lacks the {isa} instruction set")))
    }

    #[inline]
    pub fn run<K: Kernel>(self, kernel: K) -> K::Output {
        match self {
            Self::Scalar => scalar::Scalar.run(kernel),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(simd) => simd.run(kernel),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(simd) => simd.run(kernel),
            #[cfg(target_arch = "aarch64")]
            Self::Neon(simd) => simd.run(kernel),
        }
    }
}

/// Work to be compiled for each instruction set. `run` must be `#[inline(always)]`.
pub trait Kernel {
    type Output;

    fn run<S: Simd>(self, simd: S) -> Self::Output;
}

/// The product of one panel with some input rows, cut into pieces that fit the registers.
pub trait Tile {
    const QUANTIZED: bool;

    /// Computes `T` rows from `row`, `V` vectors of outputs at a time, and returns `T`.
    fn run<S: Simd, const V: usize, const T: usize>(&mut self, simd: S, row: usize) -> usize;
}

/// Vectors of 32-bit lanes. Holding a value of the type proves that the CPU has its instructions.
pub trait Simd: Copy {
    const LANES: usize;
    /// Whether products read weights as signed bytes, so that 8-bit levels are lowered by 128.
    const SIGNED_WEIGHTS: bool = false;
    /// Whether byte products are summed in 16 bits, which those of 8-bit weights overflow.
    const SHORT_SUMS: bool = false;
    type Floats: Copy;
    type Integers: Copy;

    fn splat(self, value: f32) -> Self::Floats;
    fn mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `a * b + c`, rounded once.
    fn mul_add(self, a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats;
    fn to_floats(self, integers: Self::Integers) -> Self::Floats;
    /// The floats that have these bits.
    fn as_floats(self, bits: Self::Integers) -> Self::Floats;

    /// # Safety
    /// For this and the other loads, `from` must point to `LANES` values, at any alignment.
    unsafe fn load_f32(self, from: *const u8) -> Self::Floats;
    unsafe fn load_f16(self, from: *const u8) -> Self::Floats;
    unsafe fn load_bf16(self, from: *const u8) -> Self::Floats;
    unsafe fn load_i8(self, from: *const u8) -> Self::Floats;
    /// A 256th of each E4M3, which is the F16 with the same fields. NaN is read as a number.
    unsafe fn load_e4m3(self, from: *const u8) -> Self::Floats;
    unsafe fn load_u8(self, from: *const u8) -> Self::Integers;
    unsafe fn load_bytes(self, from: *const u8) -> Self::Integers;
    /// # Safety
    /// Every index must lie within `table`.
    unsafe fn gather(self, table: &[u32], indices: Self::Integers) -> Self::Integers;
    /// # Safety
    /// `to` must point to room for `LANES` values, at any alignment.
    unsafe fn store(self, to: *mut f32, floats: Self::Floats);

    fn splat_integer(self, value: i32) -> Self::Integers;
    fn add(self, a: Self::Integers, b: Self::Integers) -> Self::Integers;
    fn and(self, a: Self::Integers, b: Self::Integers) -> Self::Integers;
    fn xor(self, a: Self::Integers, b: Self::Integers) -> Self::Integers;
    /// A negative count shifts zeros in from the left.
    fn shift_left(self, lanes: Self::Integers, count: i32) -> Self::Integers;
    /// Replaces each byte, which is below 16, with that entry of `table`.
    fn look_up(self, table: [u8; 16], bytes: Self::Integers) -> Self::Integers;
    /// The sum of each lane's unsigned bytes, over at most eight vectors.
    fn sum_bytes(self, vectors: &[Self::Integers]) -> Self::Integers;
    /// The products of each lane's two signed halves with those of `pair`, added.
    fn dot2(self, lanes: Self::Integers, pair: i32) -> Self::Integers;

    /// Adds [`Self::dot2`] to a running sum.
    #[inline(always)]
    fn add_dot2(self, sum: Self::Integers, lanes: Self::Integers, pair: i32) -> Self::Integers {
        self.barrier(self.add(sum, self.dot2(lanes, pair)))
    }

    /// Makes the compiler finish a running sum here. Integer addition is associative, so it would
    /// otherwise compute a whole block's products first, and spill them.
    #[inline(always)]
    fn barrier(self, sum: Self::Integers) -> Self::Integers {
        sum
    }

    /// Adds the exact products of some `quads` of weights, `bits` wide, with those of each input.
    fn add_products<const V: usize, const T: usize>(
        self,
        sums: &mut [[Self::Integers; V]; T],
        weights: [&[Self::Integers; 8]; V],
        inputs: [&ActivationBlock; T],
        quads: Range<usize>,
        bits: usize,
    );

    /// Runs the tile that best fills the registers, from `row`, and returns how many rows it took.
    fn run_tile<K: Tile>(self, tile: &mut K, row: usize, rows_left: usize) -> usize;
}

/// A loop from 0 to 7, written out. The compiler will not unroll one that holds a [`Simd::barrier`].
macro_rules! for_eight {
    (|$index:ident| $body:expr) => { for_eight!($index, $body, 0 1 2 3 4 5 6 7) };
    ($index:ident, $body:expr, $($value:literal)*) => {$({
        let $index: usize = $value;
        $body;
    })*};
}
pub(crate) use for_eight;

/// Asks for a cache line. The address need not be valid.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has the instruction, and it never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: the instruction never faults, and changes nothing that the program can see.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{0}]", in(reg) address, options(readonly, nostack, preserves_flags));
    }
    let _ = address;
}
