// What the host passes to each kernel. src/parameters.rs has the same structs and constants.
// The files in this folder have no headers. They are joined as src/kernels.rs lists them.

constexpr int WARP = 32;
constexpr int THREADS = 128;
// Rows whose weights are interleaved.
constexpr int PANEL = 8;
// Partial sums in each output of a product. Changing it changes the bits.
constexpr int SLICES = THREADS / PANEL;
// Outputs, and items, along each side of a tile.
constexpr int TILE = 64;
constexpr int FEW = 4;
constexpr int BLOCK_TOKENS = 32;
// Of `attend`, and of `attend_any`.
constexpr int USUAL_HEAD = 256, LARGEST_HEAD = 1024;
// Query heads that share a pass over the keys.
constexpr int QUERIES = 4;
// Attention cuts keys at multiples of SEGMENT, and deals the segments to SPLITS thread blocks.
// Changing either changes the bits.
constexpr int SEGMENT = THREADS;
constexpr int SPLITS = 16;
constexpr int MOST_EXPERTS = 1024, MOST_LISTERS = 1024;

// For tensor cores: the rows of a panel, the items of one `mma`, and the columns of a chunk.
constexpr int MMA_ROWS = 16, MMA_ITEMS = 8, CHUNK = 64;
constexpr int TILE_PANELS = 8;
// The most cuts in a product's sum, and the cuts in attention's. Changing one changes the bits.
constexpr int MOST_SLICES = 8, KEY_TILE = 64, FLASH_SEGMENT = 256;
// The queries, and the numbers of a value, that one thread block of attention takes.
constexpr int FLASH_LINES = 64, WIDEST_VALUES = 128;

enum Kind { F32, F16, BF16, BITS_2, BITS_3, BITS_4, BITS_5, BITS_6, BITS_8, LEVELS_4 };
enum Multipliers { NO_MULTIPLIERS, SCALE_AND_MINIMUM, EACH_HALF, NIBBLES };
enum Finish { STORE, ADD, ADD_SCALED, GATE_SILU, GATE_GELU, SCALE, ADD_VECTOR };
// Floats come first.
enum CacheType { CACHE_F32, CACHE_F16, CACHE_BF16, CACHE_Q8_0, CACHE_Q5_1, CACHE_Q5_0, CACHE_Q4_1, CACHE_Q4_0, CACHE_IQ4_NL };

// Besides earlier keys, a query of flash.cu sees none, the rest of its picture, or all.
enum Sight { SEES_EARLIER, SEES_PICTURE, SEES_ALL };

// weights.cu explains the four arrays.
struct Matrix {
  const int4* wide;
  const unsigned* narrow;
  const unsigned short* multipliers;
  const void* factors;
  unsigned levels[4];
  int rows, columns, units, kind;
  int multiplier_form, factor_kind, span_shift, has_minimum;
  float bias;
  int unused;
};

// One unit of a row of activations: 32 numbers that are `scale * (code - zero)`, with the sum of
// each half. For float weights, `low` and `high` hold the bits of 8 floats.
struct alignas(16) Inputs {
  int4 low, high;
  float scale;
  int zero;
  float sums[2];
};

// An item is a row of the step, or one of the experts that a row picked.
struct Product {
  // For each target or expert: one, or a gate and an up matrix.
  const Matrix* matrices;
  const float* input;
  const Inputs* quantized;
  float *first_out, *second_out, *third_out;
  const float* item_scales;
  // Each item's expert; and each expert's items, `most_members` apart, with their counts.
  const int *experts, *members, *counts;
  int items, items_per_input, most_members, finish;
  float scale;
};

// fragments.cu explains the two arrays.
struct Fragments {
  const char *records, *factors;
};

// Where a kernel also writes its output in 16 bits, for the product after it. It may be null. If it is
// not, and nothing else reads the output, the place for the floats is null.
// It is `[chunk][row][64 numbers]`, swizzled as hopper.cu says, so that a tile's chunk is one copy.
struct Narrowed {
  unsigned short* out;
  int kind, rows;
};

// The output of a matrix's panels from `first_panel` on.
struct Target {
  float* out;
  int first_panel, width;
};

// Items that thread blocks take together. An expert's are in `members`, from `first`.
struct Group {
  int expert, first, count;
};

struct TensorProduct {
  // One matrix, or one for each expert.
  Fragments matrix;
  const Fragments* experts;
  const Group* groups;
  const int* members;
  // As a `Narrowed` of `input_rows` has it.
  const uint4* input;
  Target first, second, third;
  Narrowed narrowed;
  // Null unless each slice has thread blocks of its own.
  float4* partials;
  const float* item_scales;
  int panels, chunks, slice_chunks, items, items_per_input, input_rows, group_count, finish;
  float scale;
};

struct EmbedFragments {
  Fragments table;
  const int *tokens, *best;
  float* out;
  int columns;
};

struct Narrow {
  const float* input;
  Narrowed narrowed;
  int width;
};

struct NarrowToFit {
  Narrow rows;
  float* scales;
};

struct Embed {
  const Matrix* table;
  // An id, or the complement of an index into `best`.
  const int *tokens, *best;
  float* out;
};

struct Norm {
  const float *input, *weight;
  float* out;
  Inputs* quantized;
  Narrowed narrowed;
  // So many vectors of this width, with `heads` of them in each row.
  int width, count, heads;
  float epsilon;
};

struct Quantize {
  const float* input;
  Inputs* out;
  int units;
};

struct Combine {
  float* value;
  const float* other;
  int width, finish;
  float factor;
};

struct Gather {
  const float* input;
  const int* rows;
  float* out;
  int width;
};

struct Experts {
  const float *scores, *outputs;
  int *picks, *members, *counts;
  float *weights, *residual;
  Group* groups;
  int rows, count, used, renormalize, width, group_items;
};

struct Attention {
  const float *query, *key, *value;
  // For tensor cores: the queries turned, scaled and in 16 bits. Otherwise null.
  uint4* narrowed_query;
  // `[row][pair][cosine, sine]`.
  const float* turns;
  // For each row: its position, and where its sequence's blocks start in `blocks`.
  const int *positions, *tables, *blocks;
  // This layer's part of block 0.
  char* cache;
  // `[row][head][split][numbers, maximum, total]`.
  float *parts, *out;
  Inputs* quantized;
  unsigned long long block_bytes;
  int head_bytes, key_bytes, key_type, value_type;
  int rows, heads, kv_heads, head_size, pairs, pairs_are_adjacent, window, splits;
  float scale;
};

// For each row: the ends of its picture, or else its own position. Its window does not hide what lies
// from the first on, and it sees up to the last. Either may be null.
struct PictureEnds {
  const int *firsts, *lasts;
};

// With what only some models have. `shape` lacks the key and the value that are not to be stored, and a
// latent's values lie on the side of its keys.
struct AnyAttention {
  Attention shape;
  // A factor for each row's scores, and a sink for each head. Either may be null.
  const float *row_scales, *sinks;
  // A value is the last so many numbers of a head.
  int value_size;
  // 0 for none.
  float cap;
  PictureEnds picture;
};

// Some of a chunk's lines, which are `[row][query head of one KV head]`. `start` is its first position.
struct QueryTile {
  int first_row, start, first_line, lines, is_spread;
};

// Here `shape.head_size` is that of a value.
struct FlashAttention {
  Attention shape;
  const QueryTile* tiles;
  // For each row: where its parts start, or -1.
  const int* first_parts;
  Narrowed narrowed;
  const float* sinks;
  float cap;
  // With SEES_ALL, the last position that is seen.
  int last;
  PictureEnds picture;
};
