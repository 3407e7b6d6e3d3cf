//! The layout of 32 rows of a matrix, in which each vector lane is one row. Every instruction set
//! reads the same one.
//!
//! A float panel is `[column][32 rows]`. A quantized panel has this for each span of columns, less
//! what its [`Format`] lacks:
//!
//! ```text
//! scales [32 rows], minima [32 rows], and for each block of 32 columns:
//!     multipliers [half][32 rows], the minimum's multipliers [half][32 rows],
//!     codes [group][32 rows][4 bytes]
//! ```
//!
//! A quad is four codes of one row. Codes are cut into a low and a high plane of bits. A plane of
//! width `w` has `w` groups, and quad `q` lies in group `q % w`, from bit `w * (q / w)` of each byte.
//!
//! FP8's codes are `[column][32 rows]`. A block of a format with a codebook is this instead:
//!
//! ```text
//! signs [32 rows][4 bytes], the indices' low bytes [1 or 2][32 rows][4 bytes], the rest [byte][32 rows]
//! ```
//!
//! Bit `8 * (i % 4) + 4 * (i / 4 % 2) + i / 8` is the sign of value `i`. The rest is four bits for
//! each multiplier, which is odd, and then the indices' high bits. Where the top four signs follow
//! from the others, the rest starts in their place.

use penstock_backend::tensor::{Block, Codebook, Format, QUANT_BLOCK};
use penstock_backend::{DType, Tensor};

/// Rows in a panel.
pub const PANEL: usize = 32;
/// Its width in the narrowest vectors.
pub const MOST_VECTORS: usize = PANEL / 4;
pub const GROUP_BYTES: usize = 4 * PANEL;

/// The widths of the low and the high plane.
pub const fn planes(bits: usize) -> (usize, usize) {
    let low = 1 << bits.ilog2();
    (low, bits - low)
}

/// The bytes of a block that come before its codes.
pub const fn multiplier_bytes(multipliers: usize, has_minimum: bool) -> usize {
    PANEL * multipliers * (1 + has_minimum as usize)
}

/// The words of a block's indices, and the bytes of its rest.
#[inline(always)]
pub const fn coded_parts(codebook: Codebook, multipliers: usize) -> (usize, usize) {
    let indices = QUANT_BLOCK / codebook.values as usize;
    let bits = 4 * multipliers + indices * (codebook.index_bits as usize - 8);
    (indices / 4, (bits - 4 * codebook.has_parity as usize).div_ceil(8))
}

/// Where the parts of a quantized panel lie.
#[derive(Debug, Clone, Copy)]
pub struct Layout {
    pub format: Format,
    pub block_bytes: usize,
    header_bytes: usize,
    span_bytes: usize,
    /// The logarithm of the blocks in a span.
    span_shift: u32,
}

impl Layout {
    pub fn new(format: Format) -> Self {
        let Format { bits, multipliers, has_minimum, span, scale_type, .. } = format;
        let header_bytes = PANEL * scale_type.block().1 * (1 + usize::from(has_minimum));
        let block_bytes = match format.codebook.map(|it| coded_parts(it, multipliers)) {
            Some((words, bytes)) => (1 + words) * GROUP_BYTES + bytes * PANEL,
            None => multiplier_bytes(multipliers, has_minimum) + bits * GROUP_BYTES,
        };
        let blocks = span / QUANT_BLOCK;
        let span_bytes = header_bytes + blocks * block_bytes;
        Self { format, block_bytes, header_bytes, span_bytes, span_shift: blocks.ilog2() }
    }

    /// Whether its codes are in planes of bits.
    pub fn has_planes(&self) -> bool {
        self.format.has_whole_levels() && self.format.codebook.is_none()
    }

    /// Stores a block's scale and any minimum, and gives the room for the block itself.
    #[inline(always)]
    fn start_block<'a>(
        &self,
        block: &Block,
        index: usize,
        lane: usize,
        panel: &'a mut [u8],
    ) -> &'a mut [u8] {
        let ((header, start), size) = (self.locate(index), self.format.scale_bytes());
        put_float(&block.scale[..size], lane, &mut panel[header..]);
        if self.format.has_minimum {
            put_float(&block.minimum[..size], PANEL + lane, &mut panel[header..]);
        }
        &mut panel[start..][..self.block_bytes]
    }

    /// The offset of the scales that a block uses, and that of the block.
    #[inline(always)]
    pub fn locate(&self, block: usize) -> (usize, usize) {
        let header = (block >> self.span_shift) * self.span_bytes;
        let within = block & ((1 << self.span_shift) - 1);
        (header, header + self.header_bytes + within * self.block_bytes)
    }

    /// The size of `blocks` blocks from the start of a span.
    #[inline(always)]
    pub fn bytes(&self, blocks: usize) -> usize {
        let (header, block) = self.locate(blocks);
        if block == header + self.header_bytes { header } else { block }
    }
}

pub fn panel_bytes(tensor: &Tensor) -> usize {
    match tensor.format() {
        Some(format) => Layout::new(format).bytes(tensor.columns().div_ceil(QUANT_BLOCK)),
        None => PANEL * tensor.columns() * tensor.dtype().block().1,
    }
}

/// Fills panel `index` of a tensor, which starts as zeros.
pub fn pack(tensor: &Tensor, index: usize, panel: &mut [u8]) {
    let layout = tensor.format().map(Layout::new);
    for (lane, row) in (index * PANEL..tensor.rows()).take(PANEL).enumerate() {
        match &layout {
            None if tensor.dtype().block().1 == 4 => {
                pack_floats::<4>(&tensor.row(row), lane, panel);
            }
            None => pack_floats::<2>(&tensor.row(row), lane, panel),
            Some(layout) if !layout.has_planes() => pack_others(tensor, row, layout, panel),
            Some(layout) => match layout.format.bits {
                2 => pack_blocks::<2>(tensor, row, layout, panel),
                3 => pack_blocks::<3>(tensor, row, layout, panel),
                4 => pack_blocks::<4>(tensor, row, layout, panel),
                5 => pack_blocks::<5>(tensor, row, layout, panel),
                6 => pack_blocks::<6>(tensor, row, layout, panel),
                _ => pack_blocks::<8>(tensor, row, layout, panel),
            },
        }
    }
}

fn pack_floats<const SIZE: usize>(row: &[u8], lane: usize, panel: &mut [u8]) {
    let columns = panel.as_chunks_mut::<SIZE>().0.as_chunks_mut::<PANEL>().0;
    for (value, column) in row.as_chunks::<SIZE>().0.iter().zip(columns) {
        column[lane] = *value;
    }
}

fn pack_blocks<const BITS: usize>(tensor: &Tensor, row: usize, layout: &Layout, panel: &mut [u8]) {
    let Format { multipliers, has_minimum, .. } = layout.format;
    let (lane, (low, high)) = (row % PANEL, const { planes(BITS) });
    for (index, block) in tensor.blocks(row).enumerate() {
        let packed = layout.start_block(&block, index, lane, panel);
        for half in 0..multipliers {
            packed[half * PANEL + lane] = block.multipliers[half] as u8;
            if has_minimum {
                packed[(multipliers + half) * PANEL + lane] = block.minimum_multipliers[half] as u8;
            }
        }

        let mut groups = [0; 8];
        for (quad, codes) in block.codes.as_chunks::<4>().0.iter().enumerate() {
            let codes = u32::from_le_bytes(*codes);
            groups[quad % low] |= (codes & byte_mask(low)) << (low * (quad / low));
            if let Some(place) = quad.checked_div(high) {
                groups[low + quad % high] |= ((codes >> low) & byte_mask(high)) << (high * place);
            }
        }
        let codes = &mut packed[multiplier_bytes(multipliers, has_minimum)..][..BITS * GROUP_BYTES];
        for (to, group) in codes.as_chunks_mut::<4>().0.chunks_exact_mut(PANEL).zip(groups) {
            to[lane] = group.to_le_bytes();
        }
    }
}

fn pack_others(tensor: &Tensor, row: usize, layout: &Layout, panel: &mut [u8]) {
    let lane = row % PANEL;
    for (index, block) in tensor.blocks(row).enumerate() {
        let packed = layout.start_block(&block, index, lane, panel);
        match layout.format.codebook {
            Some(codebook) => pack_coded(&block, codebook, layout.format.multipliers, lane, packed),
            None => pack_floats::<1>(&block.codes, lane, packed),
        }
    }
}

fn pack_coded(
    block: &Block,
    codebook: Codebook,
    multipliers: usize,
    lane: usize,
    packed: &mut [u8],
) {
    let (words, _) = coded_parts(codebook, multipliers);
    let (mut signs, mut rest) = (0, 0);
    for (quad, codes) in block.codes.as_chunks().0.iter().enumerate() {
        signs |= (u32::from_le_bytes(*codes) >> 3 & byte_mask(1)) << (quad % 2 * 4 + quad / 2);
    }
    for (i, &index) in block.indices[..4 * words].iter().enumerate().rev() {
        packed[(1 + i / 4) * GROUP_BYTES + 4 * lane + i % 4] = index as u8;
        rest = rest << (codebook.index_bits - 8) | u32::from(index >> 8);
    }
    for multiplier in block.multipliers[..multipliers].iter().rev() {
        rest = rest << 4 | u32::from(multiplier.cast_unsigned() / 2);
    }
    if codebook.has_parity {
        (signs, rest) = (signs & u32::MAX >> 4 | rest << 28, rest >> 4);
    }
    packed[4 * lane..][..4].copy_from_slice(&signs.to_le_bytes());
    pack_floats::<1>(&rest.to_le_bytes(), lane, &mut packed[(1 + words) * GROUP_BYTES..]);
}

/// The values of one row, as its tensor gives them. A layout must have planes.
pub fn decode_row(
    dtype: DType,
    layout: Option<&Layout>,
    panel: &[u8],
    lane: usize,
    out: &mut [f32],
) {
    let Some(layout @ Layout { format, .. }) = layout else {
        let floats = panel.chunks_exact(dtype.block().1).skip(lane).step_by(PANEL);
        return floats.zip(out).for_each(|(float, out)| *out = dtype.float(float));
    };
    let Format { bits, multipliers: count, has_minimum, scale_type, .. } = *format;
    let ((low, high), size) = (planes(bits), scale_type.block().1);
    for (index, out) in out.chunks_exact_mut(QUANT_BLOCK).enumerate() {
        let (header, start) = layout.locate(index);
        let float = |index: usize| &panel[header + index * size..][..size];
        let multipliers = |first: usize| match count {
            0 => [1; 2],
            _ => [0, count - 1].map(|half| panel[start + (first + half) * PANEL + lane] as i8),
        };
        let groups = &panel[start + multiplier_bytes(count, has_minimum) + 4 * lane..];
        let plane = |first: usize, width: usize, i: usize| {
            let byte = groups[(first + i / 4 % width) * GROUP_BYTES + i % 4];
            (byte >> (width * (i / 4 / width))) & byte_mask(width) as u8
        };
        let code = |i| plane(0, low, i) | if high > 0 { plane(low, high, i) << low } else { 0 };
        let minimum = if has_minimum { float(PANEL + lane) } else { &[] };
        let block = Block {
            multipliers: multipliers(0),
            minimum_multipliers: if has_minimum { multipliers(count) } else { [1; 2] },
            ..Block::plain(std::array::from_fn(code), float(lane), minimum)
        };
        block.decode(format, out);
    }
}

/// The low `width` bits of each of four bytes.
pub const fn byte_mask(width: usize) -> u32 {
    0x0101_0101 * ((1 << width) - 1)
}

#[inline(always)]
fn put_float(float: &[u8], index: usize, floats: &mut [u8]) {
    match *float {
        [a] => floats[index] = a,
        [a, b] => floats.as_chunks_mut().0[index] = [a, b],
        [a, b, c, d] => floats.as_chunks_mut().0[index] = [a, b, c, d],
        _ => {}
    }
}
