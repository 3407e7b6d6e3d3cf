// Turns a step's keys and queries, and stores keys and values in the cache of cache.cu.

// One number of a head, turned for the row's position.
INLINE float turned(const Attention& p, int row, const float* head, int i) {
  if (i >= 2 * p.pairs) return head[i];
  int pair = p.pairs_are_adjacent ? i / 2 : i % p.pairs;
  int first = p.pairs_are_adjacent ? 2 * pair : pair;
  float a = head[first], b = head[first + (p.pairs_are_adjacent ? 1 : p.pairs)];
  const float* turn = p.turns + 2 * (size_t(row) * p.pairs + pair);
  return i == first ? a * turn[0] - b * turn[1] : a * turn[1] + b * turn[0];
}

// The same bits for the four numbers from `i`, a multiple of 4, with wide loads where pairs allow.
INLINE float4 turned_four(const Attention& p, int row, const float* head, int i) {
  if (i >= 2 * p.pairs) return *(const float4*)(head + i);
  if (p.pairs % 4) {
    return {turned(p, row, head, i), turned(p, row, head, i + 1), turned(p, row, head, i + 2), turned(p, row, head, i + 3)};
  }
  const float* turns = p.turns + 2 * size_t(row) * p.pairs;
  auto turn = [&](float a, float b, int pair, bool is_first) {
    float cosine = turns[2 * pair], sine = turns[2 * pair + 1];
    return is_first ? a * cosine - b * sine : a * sine + b * cosine;
  };
  if (p.pairs_are_adjacent) {
    float4 x = *(const float4*)(head + i);
    return {turn(x.x, x.y, i / 2, true), turn(x.x, x.y, i / 2, false), turn(x.z, x.w, i / 2 + 1, true),
            turn(x.z, x.w, i / 2 + 1, false)};
  }
  bool is_first = i < p.pairs;
  int pair = is_first ? i : i - p.pairs;
  float4 a = *(const float4*)(head + pair), b = *(const float4*)(head + p.pairs + pair);
  return {turn(a.x, b.x, pair, is_first), turn(a.y, b.y, pair + 1, is_first), turn(a.z, b.z, pair + 2, is_first),
          turn(a.w, b.w, pair + 3, is_first)};
}

// An infinity would turn the zero weight of a masked position into NaN, so 16-bit floats saturate.
INLINE unsigned finite_f16(float x) { return to_half(clamp(x, -LARGEST_F16, LARGEST_F16)); }

INLINE unsigned finite_bf16(float x) {
  unsigned bits = __float_as_int(clamp(x, -LARGEST_BF16, LARGEST_BF16));
  return x != x ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

INLINE void write_floats(const Side& side, int index, const float (&x)[8]) {
  if (side.type == CACHE_F32) {
    ((float4*)side.start)[2 * index] = {x[0], x[1], x[2], x[3]};
    ((float4*)side.start)[2 * index + 1] = {x[4], x[5], x[6], x[7]};
    return;
  }
  auto narrow = [&](int i) { return side.type == CACHE_F16 ? finite_f16(x[i]) : finite_bf16(x[i]); };
  auto pair = [&](int i) { return int(narrow(i) | narrow(i + 1) << 16); };
  ((int4*)side.start)[index] = {pair(0), pair(2), pair(4), pair(6)};
}

// Folds the 32 numbers that four neighbouring lanes hold, left to right. `pick` returns one of its two.
template <class Pick>
INLINE float fold_group(const float (&x)[8], float start, Pick pick) {
  float own = start;
#pragma unroll
  for (int i = 0; i < 8; i++) own = pick(own, x[i]);
#pragma unroll
  for (int lanes = 1; lanes < 4; lanes *= 2) {
    float other = __shfl_xor_sync(~0u, own, lanes);
    own = threadIdx.x & lanes ? pick(other, own) : pick(own, other);
  }
  return own;
}

struct CodedPiece {
  unsigned long long codes;
  unsigned fifths, scale, minimum;
};

// The whole warp calls it. A lane whose piece lies past the head's end brings zeros.
INLINE CodedPiece encode_piece(const Side& side, bool is_in_head, float (&x)[8]) {
  CodedPiece coded = {};
  int bits = side.bits(), count = 1 << bits;
  bool is_nonlinear = side.type == CACHE_IQ4_NL, is_wide = bits == 8 || is_nonlinear;
  float low = is_wide ? -127 : -count / 2, high = is_wide ? 127 : count / 2 - 1;
  if (side.has_minimum()) {
    auto least = [&](float a, float b) { return fminf(a, b); };
#pragma unroll
    for (int i = 0; i < 8; i++) x[i] = is_in_head ? x[i] : -minus_infinity();
    coded.minimum = finite_f16(fold_group(x, -minus_infinity(), least));
#pragma unroll
    for (int i = 0; i < 8; i++) x[i] = is_in_head ? x[i] - from_half(coded.minimum) : 0.0f;
    low = 0, high = count - 1;
  }
  float farthest = fold_group(x, 0.0f, [](float a, float b) { return fabsf(b) > fabsf(a) || b != b ? b : a; });
  // Few bits reach farther below zero than above, so the farthest number goes there.
  coded.scale = finite_f16(bits == 8 ? fabsf(farthest) / high : farthest / (side.has_minimum() ? high : low));
  float scale = from_half(coded.scale), inverse = scale == 0.0f ? 0.0f : 1.0f / scale;
#pragma unroll
  for (int i = 0; i < 8; i++) {
    int step = int(fminf(fmaxf(x[i] * inverse, low), high) + 128.5f) - 128, code = step;
    if (is_nonlinear) {
      code = 0;
#pragma unroll
      for (int below = 0; below < 15; below++) code += 2 * step > nonlinear_level(below) + nonlinear_level(below + 1);
    }
    coded.codes |= bits == 8 ? (code & 255ull) << 8 * i : (code & 15ull) << 4 * i;
    coded.fifths |= (code >> 4 & 1) << i;
  }
  return coded;
}

INLINE float scale_of(const Attention& p, int row, const float* row_scales) { return row_scales ? p.scale * row_scales[row] : p.scale; }

// One piece of one query head. Scores are in units of ln 2.
INLINE void narrow_query(const Attention& p, int row, int head, int piece, const float* row_scales) {
  const size_t start = (size_t(row) * p.heads + head) * p.head_size;
  const float scale = scale_of(p, row, row_scales) * LOG2_E;
  float4 low = turned_four(p, row, p.query + start, 8 * piece), high = turned_four(p, row, p.query + start, 8 * piece + 4);
  auto pair = [&](float first, float second) { return narrow_pair(operand_for(p.key_type), first * scale, second * scale); };
  p.narrowed_query[start / 8 + piece] = {pair(low.x, low.y), pair(low.z, low.w), pair(high.x, high.y), pair(high.z, high.w)};
}

// A thread stores one piece, rounded as the CPU rounds it. A row with a negative position is padding.
// Grid: `[row][KV head][group][4]`, in whole thread blocks; keys, values, and for tensor cores each of
// the KV head's query heads.
INLINE void store_piece(const Attention& p, bool has_both, const float* row_scales) {
  bool is_keys = blockIdx.y == 0;
  Side side = {nullptr, is_keys ? p.key_type : p.value_type, p.head_size / 8};
  int thread = blockIdx.x * THREADS + threadIdx.x, lanes = 4 * side.groups();
  int piece = thread % lanes, head = thread / lanes % p.kv_heads, row = thread / lanes / p.kv_heads;
  int position = row < p.rows ? p.positions[row] : -1, slot = position % BLOCK_TOKENS, index = slot * side.pieces + piece;
  bool has_numbers = position >= 0 && piece < side.pieces;
  if (position >= 0) side = side_of(p, row, position, head, is_keys);
  await_previous();
  if (blockIdx.y >= 2) {
    if (has_numbers) narrow_query(p, row, head * (gridDim.y - 2) + blockIdx.y - 2, piece, row_scales);
    return;
  }
  if (!has_both && !(is_keys ? p.key : p.value)) return;

  float4 low = {}, high = {};
  if (has_numbers) {
    const float* numbers = (is_keys ? p.key : p.value) + size_t(thread / lanes) * p.head_size;
    auto four = [&](int i) { return is_keys ? turned_four(p, row, numbers, i) : *(const float4*)(numbers + i); };
    low = four(8 * piece), high = four(8 * piece + 4);
  }
  float x[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
  if (side.type < CACHE_Q8_0) {
    if (has_numbers) write_floats(side, index, x);
    return;
  }
  CodedPiece coded = encode_piece(side, has_numbers, x);
  if (position < 0) return;
  if (has_numbers && side.bits() == 8) ((unsigned long long*)side.start)[index] = coded.codes;
  if (has_numbers && side.bits() < 8) ((unsigned*)side.start)[index] = coded.codes;
  // Every byte of a position is written, so that an export holds nothing of an earlier sequence.
  if (side.bits() == 5) *side.fifth_bits(slot, piece) = coded.fifths;
  if (piece % 4 <= side.has_minimum()) side.factors(slot, piece)[piece % 4] = piece % 4 ? coded.minimum : coded.scale;
}

KERNEL(THREADS) store_kv(Attention p) { store_piece(p, true, nullptr); }
KERNEL(THREADS) store_any(AnyAttention p) { store_piece(p.shape, false, p.row_scales); }
