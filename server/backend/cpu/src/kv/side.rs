//! The keys, or the values, of one head in one block.
//!
//! Both are float panels once read, so that attention is two ordinary products. They are stored 32
//! dimensions at a time, as 32 lines of 32 lanes:
//!
//! - Keys: a line is a dimension, so each lane is one position's score.
//! - Values: a line is a position, so each lane is one dimension.
//!
//! A quantized panel starts with an f16 scale for each position, and then any minima. Below 8 bits,
//! lanes `i` and `i + 16` share a byte, and fifth bits follow as one 32-bit word for each line.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::coding::{Coded, Coding, Levels};
use crate::panels::PANEL;
use crate::shared::scratch;
use crate::simd::{Cpu, Kernel, Simd};
use penstock_backend::{DType, KV_BLOCK_TOKENS, KvType};

const _: () = assert!(KV_BLOCK_TOKENS == PANEL);

const NUMBERS: usize = PANEL * PANEL;
const FACTOR_BYTES: usize = 2 * PANEL;

#[derive(Clone, Copy)]
pub struct Side {
    pub kv_type: KvType,
    pub is_keys: bool,
    pub head_size: usize,
}

/// Some bits of a code, from its bit `from`, which lie in `byte` under `mask << shift`.
struct Field {
    byte: usize,
    shift: usize,
    mask: u8,
    from: usize,
}

impl Side {
    fn coding(self) -> Option<Coding> {
        Coding::of(self.kv_type)
    }

    /// The type of what [`read`](Self::read) gives.
    pub fn float_type(self) -> DType {
        match self.kv_type {
            KvType::F16 => DType::F16,
            KvType::BF16 => DType::BF16,
            _ => DType::F32,
        }
    }

    pub fn panel_bytes(self) -> usize {
        match self.coding() {
            Some(coding) => coding.factors() * FACTOR_BYTES + coding.bits * NUMBERS / 8,
            None => self.float_type().block().1 * NUMBERS,
        }
    }

    pub fn bytes(self) -> usize {
        self.head_size.div_ceil(PANEL) * self.panel_bytes()
    }

    /// A number's place in its panel.
    fn index(self, slot: usize, dimension: usize) -> usize {
        if self.is_keys { dimension * PANEL + slot } else { slot * PANEL + dimension }
    }

    /// Whole panels as floats, which are put in `room` if they are stored otherwise.
    pub fn read<'a>(self, cpu: Cpu, stored: &'a [u8], room: &'a mut Vec<u8>) -> &'a [u8] {
        let Some(coding) = self.coding() else { return stored };
        let floats = scratch(room, stored.len() / self.panel_bytes() * 4 * NUMBERS);
        cpu.run(Widen { side: self, coding, stored, floats });
        floats
    }

    pub fn store(self, stored: &mut [u8], slot: usize, numbers: &[f32]) {
        // An infinity would turn the zero weight of a masked position into NaN.
        let within = |limit: f32, x: &f32| x.clamp(-limit, limit);
        for (panel, numbers) in stored.chunks_mut(self.panel_bytes()).zip(numbers.chunks(PANEL)) {
            if let Some(coding) = self.coding() {
                self.put_coded(coding, panel, slot, &coding.encode(numbers));
            } else if self.kv_type == KvType::F32 {
                self.put_floats(panel, slot, numbers.iter().map(|number| number.to_le_bytes()));
            } else if self.kv_type == KvType::BF16 {
                let halves = numbers.iter().map(|x| bf16::from_f32(within(bf16::MAX.to_f32(), x)));
                self.put_floats(panel, slot, halves.map(bf16::to_le_bytes));
            } else {
                let limit = f16::MAX.to_f32_const();
                let (mut finite, mut halves) = ([0.0; PANEL], [f16::ZERO; PANEL]);
                finite.iter_mut().zip(numbers).for_each(|(to, x)| *to = within(limit, x));
                halves.convert_from_f32_slice(&finite);
                self.put_floats(panel, slot, halves.into_iter().map(f16::to_le_bytes));
            }
        }
    }

    fn put_floats<const SIZE: usize>(
        self,
        panel: &mut [u8],
        slot: usize,
        floats: impl Iterator<Item = [u8; SIZE]>,
    ) {
        let (start, stride) = (self.index(slot, 0), self.index(0, 1));
        let places = panel.as_chunks_mut().0[start..].iter_mut().step_by(stride);
        places.zip(floats).for_each(|(place, float)| *place = float);
    }

    fn put_coded(self, coding: Coding, panel: &mut [u8], slot: usize, coded: &Coded) {
        for (index, factor) in coded.factors[..coding.factors()].iter().enumerate() {
            panel.as_chunks_mut().0[index * PANEL + slot] = factor.to_le_bytes();
        }
        for (dimension, code) in coded.codes.into_iter().enumerate() {
            for Field { byte, shift, mask, from } in self.fields(coding, slot, dimension) {
                panel[byte] = panel[byte] & !(mask << shift) | (code >> from & mask) << shift;
            }
        }
    }

    fn fields(self, coding: Coding, slot: usize, dimension: usize) -> impl Iterator<Item = Field> {
        let (start, index) = (coding.factors() * FACTOR_BYTES, self.index(slot, dimension));
        let low = if coding.bits == 8 {
            Field { byte: start + index, shift: 0, mask: u8::MAX, from: 0 }
        } else {
            let byte = start + index / PANEL * 16 + index % 16;
            Field { byte, shift: index % PANEL / 16 * 4, mask: 15, from: 0 }
        };
        let fifth =
            Field { byte: start + NUMBERS / 2 + index / 8, shift: index % 8, mask: 1, from: 4 };
        [low, fifth].into_iter().take(1 + coding.bits % 2)
    }

    /// The size of one position in an export: its floats, or for each 32 dimensions the factors and
    /// 32 bytes.
    pub fn exported_bytes(self) -> usize {
        match self.coding() {
            Some(coding) => self.head_size.div_ceil(PANEL) * (2 * coding.factors() + PANEL),
            None => self.head_size * self.float_type().block().1,
        }
    }

    /// Where a position's floats start, in the order of dimension.
    fn floats(self, slot: usize) -> impl Iterator<Item = usize> {
        let size = self.float_type().block().1;
        (0..self.head_size).map(move |i| (i / PANEL * NUMBERS + self.index(slot, i % PANEL)) * size)
    }

    pub fn export(self, stored: &[u8], slot: usize, out: &mut Vec<u8>) {
        let Some(coding) = self.coding() else {
            let size = self.float_type().block().1;
            return self.floats(slot).for_each(|start| out.extend(&stored[start..][..size]));
        };
        for panel in stored.chunks(self.panel_bytes()) {
            for factor in 0..coding.factors() {
                out.extend(&panel[factor * FACTOR_BYTES + 2 * slot..][..2]);
            }
            let bits = |field: Field| (panel[field.byte] >> field.shift & field.mask) << field.from;
            out.extend((0..PANEL).map(|i| self.fields(coding, slot, i).map(bits).sum::<u8>()));
        }
    }

    pub fn import(self, stored: &mut [u8], slot: usize, exported: &[u8]) {
        let Some(coding) = self.coding() else {
            let size = self.float_type().block().1;
            for (start, float) in self.floats(slot).zip(exported.chunks(size)) {
                stored[start..][..size].copy_from_slice(float);
            }
            return;
        };
        let blocks = exported.chunks_exact(2 * coding.factors() + PANEL);
        for (panel, block) in stored.chunks_mut(self.panel_bytes()).zip(blocks) {
            let (halves, &codes) = block.split_last_chunk().expect("a block ends with its codes");
            let mut factors = [f16::ZERO; 2];
            for (factor, half) in factors.iter_mut().zip(halves.as_chunks().0) {
                *factor = f16::from_le_bytes(*half);
            }
            self.put_coded(coding, panel, slot, &Coded { factors, codes });
        }
    }
}

struct Widen<'a> {
    side: Side,
    coding: Coding,
    stored: &'a [u8],
    floats: &'a mut [u8],
}

impl Kernel for Widen<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { side, coding, stored, floats } = self;
        let panels = stored.chunks_exact(side.panel_bytes());
        for (panel, floats) in panels.zip(floats.as_chunks_mut::<{ 4 * NUMBERS }>().0) {
            let (halves, codes) = panel.split_at(coding.factors() * FACTOR_BYTES);
            let mut unpacked = [0; NUMBERS];
            let levels = if coding.bits == 8 {
                &codes[..NUMBERS]
            } else {
                unpack(coding, codes, &mut unpacked);
                &unpacked
            };
            let mut factors = [0.0; 2 * PANEL];
            // SAFETY: `factors` has room for all the halves, and there are `NUMBERS` levels and
            // floats. Stores are unaligned.
            unsafe {
                for lane in (0..halves.len() / 2).step_by(S::LANES) {
                    let floats = simd.load_f16(halves.as_ptr().add(2 * lane));
                    simd.store(factors.as_mut_ptr().add(lane), floats);
                }
                for index in (0..NUMBERS).step_by(S::LANES) {
                    let mut pair = [simd.splat(0.0); 2];
                    for factor in 0..2 {
                        let of_positions = &factors[factor * PANEL..];
                        pair[factor] = if side.is_keys {
                            simd.load_f32(of_positions.as_ptr().add(index % PANEL).cast())
                        } else {
                            simd.splat(of_positions[index / PANEL])
                        };
                    }
                    let levels = simd.load_i8(levels.as_ptr().add(index));
                    let numbers = if coding.levels == Levels::Unsigned {
                        simd.mul_add(pair[0], levels, pair[1])
                    } else {
                        simd.mul(pair[0], levels)
                    };
                    simd.store(floats.as_mut_ptr().add(4 * index).cast(), numbers);
                }
            }
        }
    }
}

/// From a panel's codes of 4 or 5 bits to their levels.
#[inline(always)]
fn unpack(coding: Coding, codes: &[u8], levels: &mut [u8; NUMBERS]) {
    let (pairs, fifths) = codes.split_at(NUMBERS / 2);
    for (line, pairs) in levels.chunks_exact_mut(PANEL).zip(pairs.chunks_exact(16)) {
        for i in 0..16 {
            (line[i], line[i + 16]) = (pairs[i] & 15, pairs[i] >> 4);
        }
    }
    for (line, word) in levels.chunks_exact_mut(PANEL).zip(fifths.as_chunks::<4>().0) {
        for i in 0..PANEL {
            line[i] |= ((u32::from_le_bytes(*word) >> i & 1) << 4) as u8;
        }
    }
    for code in levels {
        *code = coding.level(*code) as u8;
    }
}
