//! What each kernel takes. `kernels/parameters.cu` has the same structs and constants, and says what
//! they mean.

use crate::driver::Address;

pub const WARP: usize = 32;
pub const WARPGROUP: usize = 128;
pub const LINE_NUMBERS: usize = 64;
pub const THREADS: usize = 128;
pub const NORM_THREADS: usize = 256;
pub const TILE_THREADS: usize = 256;
pub const PANEL: usize = 8;
pub const TILE: usize = 64;
pub const FEW: usize = 4;
pub const USUAL_HEAD: usize = 256;
pub const LARGEST_HEAD: usize = 1024;
pub const QUERIES: usize = 4;
pub const SEGMENT: usize = 128;
pub const SPLITS: usize = 16;
pub const MOST_EXPERTS: usize = 1024;
pub const MOST_LISTERS: usize = 1024;
/// The size of `Inputs`.
pub const QUANTIZED_UNIT_BYTES: usize = 48;
/// The size of `Matrix`, which `packing.rs` writes.
pub const MATRIX_BYTES: usize = 88;
pub const MMA_ROWS: usize = 16;
pub const MMA_ITEMS: usize = 8;
pub const CHUNK: usize = 64;
pub const TILE_PANELS: usize = 8;
pub const MOST_SLICES: usize = 8;
pub const KEY_TILE: usize = 64;
pub const FLASH_SEGMENT: usize = 256;
pub const FLASH_LINES: usize = 64;
pub const WIDEST_VALUES: usize = 128;
/// The matrices that one launch can apply to an input.
pub const TARGETS: usize = 3;
/// The sizes of `Fragments` and `Group`.
pub const FRAGMENTS_BYTES: usize = 16;
pub const GROUP_BYTES: usize = 12;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[repr(i32)]
pub enum Kind {
    #[default]
    F32,
    F16,
    BF16,
    Bits2,
    Bits3,
    Bits4,
    Bits5,
    Bits6,
    Bits8,
    Levels4,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Multipliers {
    None,
    ScaleAndMinimum,
    EachHalf,
    Nibbles,
}

#[derive(Clone, Copy, Default)]
#[repr(i32)]
pub enum Finish {
    #[default]
    Store,
    Add,
    AddScaled,
    GateSilu,
    GateGelu,
    Scale,
    AddVector,
}

#[derive(Clone, Copy, Default, PartialEq)]
#[repr(i32)]
pub enum CacheType {
    #[default]
    F32,
    F16,
    BF16,
    Q8_0,
    Q5_1,
    Q5_0,
    Q4_1,
    Q4_0,
    Iq4Nl,
}

#[derive(Debug, Clone, Copy)]
#[repr(i32)]
pub enum Sight {
    Earlier,
    Picture,
    All,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Product {
    pub matrices: Address,
    pub input: Address,
    pub quantized: Address,
    pub outs: [Address; TARGETS],
    pub item_scales: Address,
    pub experts: Address,
    pub members: Address,
    pub counts: Address,
    pub items: i32,
    pub items_per_input: i32,
    pub most_members: i32,
    pub finish: Finish,
    pub scale: f32,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Narrowed {
    pub out: Address,
    pub kind: Kind,
    pub rows: i32,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Target {
    pub out: Address,
    pub first_panel: i32,
    pub width: i32,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct TensorProduct {
    pub matrix: [Address; 2],
    pub experts: Address,
    pub groups: Address,
    pub members: Address,
    pub input: Address,
    pub targets: [Target; TARGETS],
    pub narrowed: Narrowed,
    pub partials: Address,
    pub item_scales: Address,
    pub panels: i32,
    pub chunks: i32,
    pub slice_chunks: i32,
    pub items: i32,
    pub items_per_input: i32,
    pub input_rows: i32,
    pub group_count: i32,
    pub finish: Finish,
    pub scale: f32,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct EmbedFragments {
    pub table: [Address; 2],
    pub tokens: Address,
    pub best: Address,
    pub out: Address,
    pub columns: i32,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Narrow {
    pub input: Address,
    pub narrowed: Narrowed,
    pub width: i32,
}

#[repr(C)]
pub struct NarrowToFit {
    pub rows: Narrow,
    pub scales: Address,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Embed {
    pub table: Address,
    pub tokens: Address,
    pub best: Address,
    pub out: Address,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Norm {
    pub input: Address,
    pub weight: Address,
    pub out: Address,
    pub quantized: Address,
    pub narrowed: Narrowed,
    pub width: i32,
    pub count: i32,
    pub heads: i32,
    pub epsilon: f32,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Quantize {
    pub input: Address,
    pub out: Address,
    pub units: i32,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Combine {
    pub value: Address,
    pub other: Address,
    pub width: i32,
    pub finish: Finish,
    pub factor: f32,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Gather {
    pub input: Address,
    pub rows: Address,
    pub out: Address,
    pub width: i32,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Experts {
    pub scores: Address,
    pub outputs: Address,
    pub picks: Address,
    pub members: Address,
    pub counts: Address,
    pub weights: Address,
    pub residual: Address,
    pub groups: Address,
    pub rows: i32,
    pub count: i32,
    pub used: i32,
    pub renormalize: i32,
    pub width: i32,
    pub group_items: i32,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Attention {
    pub query: Address,
    pub key: Address,
    pub value: Address,
    pub narrowed_query: Address,
    pub turns: Address,
    pub positions: Address,
    pub tables: Address,
    pub blocks: Address,
    pub cache: Address,
    pub parts: Address,
    pub out: Address,
    pub quantized: Address,
    pub block_bytes: u64,
    pub head_bytes: i32,
    pub key_bytes: i32,
    pub key_type: CacheType,
    pub value_type: CacheType,
    pub rows: i32,
    pub heads: i32,
    pub kv_heads: i32,
    pub head_size: i32,
    pub pairs: i32,
    pub pairs_are_adjacent: i32,
    pub window: i32,
    pub splits: i32,
    pub scale: f32,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct PictureEnds {
    pub firsts: Address,
    pub lasts: Address,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct FlashAttention {
    pub shape: Attention,
    pub tiles: Address,
    pub first_parts: Address,
    pub narrowed: Narrowed,
    pub sinks: Address,
    pub cap: f32,
    pub last: i32,
    pub picture: PictureEnds,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct AnyAttention {
    pub shape: Attention,
    pub row_scales: Address,
    pub sinks: Address,
    pub value_size: i32,
    pub cap: f32,
    pub picture: PictureEnds,
}
