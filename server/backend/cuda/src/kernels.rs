//! The kernels' names and sources. Most are compiled together. A specialized one is compiled by
//! itself, once for each set of constants that a model needs.

use std::ffi::CStr;

/// Raised whenever a kernel changes the bits that it gives.
pub const KERNEL_VERSION: u32 = 2;

/// Which kernels multiply and attend.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum KernelSet {
    /// On tensor cores, wherever weights or the cache are not F32.
    #[default]
    Tuned,
    /// With no tensor core or asynchronous copy. They tell a wrong kernel from a wrong host.
    Simple,
}

impl KernelSet {
    pub fn name(self) -> &'static str {
        match self {
            Self::Tuned => "tuned",
            Self::Simple => "simple",
        }
    }
}

macro_rules! sources {
    ($($file:literal),* $(,)?) => {
        concat!(
            include_str!("../kernels/parameters.cu"),
            include_str!("../kernels/instructions.cu"),
            include_str!("../kernels/hopper.cu"),
            include_str!("../kernels/numbers.cu"),
            $(include_str!(concat!("../kernels/", $file, ".cu")),)*
        )
    };
}

macro_rules! kernels {
    ($type:ident { $($kernel:ident = $name:literal,)* }) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $type {
            $($kernel,)*
        }

        impl $type {
            pub const ALL: &[Self] = &[$(Self::$kernel,)*];

            pub fn name(self) -> &'static CStr {
                match self {
                    $(Self::$kernel => $name,)*
                }
            }
        }
    };
}

/// The source of every [`Kernel`].
#[rustfmt::skip]
pub const COMMON_SOURCE: &str = sources![
    "weights",
    "products",
    "rowwise",
    "experts",
    "routers",
    "functions",
    "states",
    "convolve",
    "cache",
    "store",
    "transfer",
    "encoder",
    "tower",
    "attention",
    "segments",
    "merge",
    "finish",
    "join",
    "top",
    "draw",
];

kernels!(Kernel {
    Embed = c"embed",
    MultiplyOne = c"multiply_one",
    MultiplySeveral = c"multiply_several",
    MultiplyMany = c"multiply_many",
    JoinSlices = c"join_slices",
    RmsNorm = c"rms_norm",
    Quantize = c"quantize",
    Narrow = c"narrow",
    Combine = c"combine",
    Gather = c"gather",
    Route = c"route",
    ListMembers = c"list_members",
    Mix = c"mix",
    RouteBySigmoid = c"route_by_sigmoid",
    ListHeads = c"list_heads",
    MixAny = c"mix_any",
    Activate = c"activate",
    MapRows = c"map_rows",
    CopyHeads = c"copy_heads",
    Convolve = c"convolve",
    SaveTaps = c"save_taps",
    StoreKv = c"store_kv",
    StoreAny = c"store_any",
    TransferKv = c"transfer_kv",
    AddPlaces = c"add_places",
    LayerNorm = c"layer_norm",
    Apply = c"apply",
    TurnHeads = c"turn_heads",
    AttendBothWays = c"attend_both_ways",
    MeanOfRows = c"mean_of_rows",
    NarrowToFit = c"narrow_to_fit",
    Attend = c"attend",
    MergeSplits = c"merge_splits",
    AttendAny = c"attend_any",
    MergeAnySplits = c"merge_any_splits",
    MergeSegments = c"merge_segments",
    MergeOntoSinks = c"merge_onto_sinks",
    EditLogits = c"edit_logits",
    BestOfGroups = c"best_of_groups",
    Choose = c"choose",
});

impl Kernel {
    /// Whether it runs long and reads through the L1 cache, most of which overlapping would take.
    pub fn needs_cache(self) -> bool {
        matches!(self, Self::MultiplyMany | Self::Attend | Self::AttendAny | Self::AttendBothWays)
    }
}

kernels!(Specialized {
    EmbedFragments = c"embed_fragments",
    MultiplyFew = c"multiply_few",
    MultiplyTiles = c"multiply_tiles",
    MultiplyWarpgroups = c"multiply_warpgroups",
    FlashAttend = c"flash_attend",
    Scan = c"scan",
});

impl Specialized {
    pub fn source(self) -> &'static str {
        match self {
            Self::EmbedFragments => sources!["fragments", "embed_fragments"],
            Self::MultiplyFew => sources!["fragments", "finish", "pipeline", "multiply_few"],
            Self::MultiplyTiles => sources!["fragments", "finish", "pipeline", "multiply_tiles"],
            Self::MultiplyWarpgroups => {
                sources!["fragments", "finish", "pipeline", "multiply_warpgroups"]
            }
            Self::FlashAttend => sources!["cache", "segments", "flash"],
            Self::Scan => sources!["states", "scan"],
        }
    }
}

/// A specialized kernel with its constants.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Variant {
    pub kernel: Specialized,
    pub constants: Vec<(&'static str, i32)>,
    /// The most threads in a block, and the dynamic shared memory that such a block takes.
    pub threads: usize,
    pub shared_bytes: usize,
    /// Those that each thread must start with, where warpgroups share them out.
    pub least_registers: usize,
}

impl Variant {
    /// For the compiler.
    pub fn options(&self) -> Vec<String> {
        self.constants.iter().map(|(name, value)| format!("-D{name}={value}")).collect()
    }
}
