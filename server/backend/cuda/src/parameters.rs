//! What each kernel takes. `kernels/parameters.cu` has the same structs and constants, and says what
//! they mean.

use std::ffi::CStr;

use crate::driver::Address;

pub const WARP: usize = 32;
pub const THREADS: usize = 128;
pub const NORM_THREADS: usize = 256;
pub const TILE_THREADS: usize = 256;
pub const PANEL: usize = 8;
pub const TILE: usize = 64;
pub const FEW: usize = 4;
pub const LARGEST_HEAD: usize = 256;
pub const QUERIES: usize = 4;
pub const SEGMENT: usize = 128;
pub const SPLITS: usize = 16;
pub const MOST_EXPERTS: usize = 1024;
pub const SPAN: usize = 1024;
/// The size of `Inputs`.
pub const QUANTIZED_UNIT_BYTES: usize = 48;
/// The size of `Matrix`, which `packing.rs` writes.
pub const MATRIX_BYTES: usize = 88;

macro_rules! kernels {
    ($($kernel:ident = $name:literal,)*) => {
        #[derive(Clone, Copy)]
        pub enum Kernel {
            $($kernel,)*
        }

        impl Kernel {
            pub const ALL: &[Self] = &[$(Self::$kernel,)*];

            pub fn name(self) -> &'static CStr {
                match self {
                    $(Self::$kernel => $name,)*
                }
            }
        }
    };
}

kernels! {
    Embed = c"embed",
    MultiplyOne = c"multiply_one",
    MultiplyFew = c"multiply_few",
    MultiplyTile = c"multiply_tile",
    RmsNorm = c"rms_norm",
    Quantize = c"quantize",
    Combine = c"combine",
    Gather = c"gather",
    Route = c"route",
    ListMembers = c"list_members",
    Mix = c"mix",
    StoreKv = c"store_kv",
    Attend = c"attend",
    MergeSplits = c"merge_splits",
    TopOfSpans = c"top_of_spans",
    TopOfLists = c"top_of_lists",
}

#[derive(Clone, Copy)]
pub enum Kind {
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

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Product {
    pub matrices: Address,
    pub input: Address,
    pub quantized: Address,
    pub outs: [Address; 3],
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
    pub width: i32,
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
    pub rows: i32,
    pub count: i32,
    pub used: i32,
    pub renormalize: i32,
    pub width: i32,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Attention {
    pub query: Address,
    pub key: Address,
    pub value: Address,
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
pub struct Top {
    pub logits: Address,
    pub requests: Address,
    pub lists: Address,
    pub candidates: Address,
    pub best: Address,
    pub vocabulary: i32,
    pub spans: i32,
    pub most: i32,
}
