// What the host passes to each kernel. src/parameters.rs has the same structs and constants.
// The files in this folder are compiled as one, in the order of src/compiler.rs, with no headers.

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
constexpr int LARGEST_HEAD = 256;
// Query heads that share a pass over the keys.
constexpr int QUERIES = 4;
// Attention cuts keys at multiples of SEGMENT, and deals the segments to SPLITS thread blocks.
// Changing either changes the bits.
constexpr int SEGMENT = THREADS;
constexpr int SPLITS = 16;
constexpr int MOST_EXPERTS = 1024;
// Logits that one warp selects from.
constexpr int SPAN = 1024;

enum Kind { F32, F16, BF16, BITS_2, BITS_3, BITS_4, BITS_5, BITS_6, BITS_8, LEVELS_4 };
enum Multipliers { NO_MULTIPLIERS, SCALE_AND_MINIMUM, EACH_HALF, NIBBLES };
enum Finish { STORE, ADD, ADD_SCALED, GATE_SILU, GATE_GELU, SCALE, ADD_VECTOR };
// Floats come first.
enum CacheType { CACHE_F32, CACHE_F16, CACHE_BF16, CACHE_Q8_0, CACHE_Q5_1, CACHE_Q5_0, CACHE_Q4_1, CACHE_Q4_0, CACHE_IQ4_NL };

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
  int width;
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
  int rows, count, used, renormalize, width;
};

struct Attention {
  const float *query, *key, *value;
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

struct TopRequest {
  int row, count, first_candidate, output;
};

struct Candidate {
  int id;
  float logit;
};

struct Top {
  const float* logits;
  const TopRequest* requests;
  // `[request][span][most]`.
  unsigned long long* lists;
  Candidate* candidates;
  int* best;
  int vocabulary, spans, most;
};
