// Weights in the order in which `mma` takes them, as src/fragments.rs packs them.
//
// A panel is 16 rows, a chunk is 64 columns, and a step is 16 of those. For each step, a lane has the
// four registers of instructions.cu: register r has two columns of row `2 * (lane / 4) + r % 2`, so
// that a lane's sums are neighbours. There are two arrays.
//
// Records, `[panel][chunk]`. Each has the planes that its type needs, in this order:
//   16 bits      `[step][lane][register]`
//   8 bits       `[step / 2][lane][step % 2][first or second column]`, with a byte for each register
//   4, 2, 1 bit  `[lane]`, with a word for each bit of the width. The words' low halves, read as one
//                number, have `[step][register]` of the first columns, and their high halves of the
//                second. So one shift and one mask give a register's pair. Low bits come first.
//   multipliers  `[lane / 4][r % 2][step / 2]`, two bytes in one of the forms of `Multipliers`
//
// Factors, `[panel][span][lane / 4][r % 2][scale, any minimum]`, in the format's float type. `Format` in
// the backend crate says what the constants mean. A FACTOR of BITS_8 is E8M0.

CONSTANTS(BITS, OPERAND, BIAS, IS_NONLINEAR, MULTIPLIERS, HAS_MINIMUM, FACTOR, SPAN_COLUMNS)
CONSTANTS(LEVELS_A, LEVELS_B, LEVELS_C, LEVELS_D, ELEMENT, HAS_ZERO_POINT)

enum Element { INTEGER, E2M1, E4M3 };

constexpr int STEPS = CHUNK / 16;

INLINE int code_bytes() { return MMA_ROWS * CHUNK / 8 * BITS; }
INLINE int record_bytes() { return code_bytes() + (MULTIPLIERS == NO_MULTIPLIERS ? 0 : 4 * MMA_ROWS); }
INLINE int span_bytes() { return BITS == 16 ? 0 : MMA_ROWS * (1 + HAS_MINIMUM) * (FACTOR == F32 ? 4 : FACTOR == BITS_8 ? 1 : 2); }
INLINE int spans_in(int chunks) { return (chunks * CHUNK + SPAN_COLUMNS - 1) / SPAN_COLUMNS; }
// The factors that one chunk needs, and where they start among its panel's.
INLINE int factor_bytes() { return spans_in(1) * span_bytes(); }
INLINE unsigned factor_offset(unsigned chunk) {
  return (SPAN_COLUMNS < CHUNK ? chunk * spans_in(1) : chunk / (SPAN_COLUMNS / CHUNK)) * span_bytes();
}

INLINE int factor_bytes(unsigned first, int count) { return factor_offset(first + count - 1) - factor_offset(first) + factor_bytes(); }

INLINE Fragments panel_of(const Fragments& matrix, int panel, int chunks) {
  return {matrix.records + size_t(panel) * chunks * record_bytes(),
          matrix.factors + size_t(panel) * spans_in(chunks) * span_bytes()};
}

// One lane's part of one chunk of one panel.
struct Codes {
  const char* record;
  unsigned wide[8], twos[2], ones;
  // `[step][r % 2]`, each times its multiplier.
  float scales[STEPS][2], minima[STEPS][2];
  // The same in both halves of a pair of bf16, for levels that are shorter than a byte.
  unsigned scale_pairs[STEPS][2], minimum_pairs[STEPS][2];
};

// The E4M3 in the top byte. Its fields go where a float has its own, which leaves the exponent's bias.
INLINE float from_e4m3(unsigned word) { return __int_as_float(int(word) >> 4 & 0x87f00000) * __int_as_float((127 + 120) << 23); }

// Whether a level takes a byte, which is more than a bf16 can be tricked into holding.
INLINE bool has_byte_levels() { return BITS == 8 || IS_NONLINEAR; }

INLINE float factor_at(const char* factors, int index) {
  if (FACTOR == BITS_8) return __int_as_float(max(int(((const unsigned char*)factors)[index]) << 23, 1 << 22));
  unsigned word = ((const unsigned*)factors)[FACTOR == F32 ? index : index / 2];
  if (FACTOR == F32) return __int_as_float(word);
  return FACTOR == F16 ? from_half(word >> index % 2 * 16) : __int_as_float(index % 2 ? word & 0xffff0000 : word << 16);
}

// The scale and the minimum of one step, for the upper or lower `half` of a lane's two rows.
INLINE float2 factors_of(const char* factors, int lane, int step, int half, unsigned multipliers) {
  const char* span = factors + lane / 4 * (span_bytes() / 8) + step * 16 / SPAN_COLUMNS * span_bytes();
  float scale = factor_at(span, half * (1 + HAS_MINIMUM)), minimum = HAS_MINIMUM ? factor_at(span, 2 * half + 1) : 0.0f;
  if (ELEMENT == E2M1) {
    return {MULTIPLIERS == NO_MULTIPLIERS ? scale * 0.5f : scale * 0.5f * from_e4m3(multipliers >> step % 2 * 8 << 24), 0.0f};
  }
  if (MULTIPLIERS == NO_MULTIPLIERS) return {scale, minimum};
  return {scale * scale_multiplier(MULTIPLIERS, multipliers, step % 2),
          HAS_MINIMUM ? minimum * minimum_multiplier(MULTIPLIERS, multipliers, step % 2) : 0.0f};
}

INLINE Codes read_fragments(const char* record, const char* factors, int lane) {
  Codes c = {record + 16 * lane};
  if (BITS == 16) return c;
#pragma unroll
  for (int part = 0; part < BITS / 4; part++) {
    uint4 words = ((const uint4*)record)[part * WARP + lane];
    c.wide[4 * part] = words.x, c.wide[4 * part + 1] = words.y;
    c.wide[4 * part + 2] = words.z, c.wide[4 * part + 3] = words.w;
  }
  if (BITS & 2) {
    uint2 words = ((const uint2*)(record + 4 * WARP * (BITS & 4)))[lane];
    c.twos[0] = words.x, c.twos[1] = words.y;
  }
  if (BITS & 1) c.ones = ((const unsigned*)(record + 4 * WARP * (BITS & 6)))[lane];

  uint2 multipliers = {};
  if (MULTIPLIERS != NO_MULTIPLIERS) multipliers = ((const uint2*)(record + code_bytes()))[lane / 4];
#pragma unroll
  for (int step = 0; step < STEPS; step++) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
      float2 both = factors_of(factors, lane, step, half, (half ? multipliers.y : multipliers.x) >> step / 2 * 16);
      c.scales[step][half] = both.x, c.minima[step][half] = both.y;
    }
  }
  return c;
}

// The codes, ready for `widen_step`. The whole warp calls it.
INLINE Codes read_operand(const char* record, const char* factors, unsigned lane) {
  Codes c = read_fragments(record, factors, lane);
  if (BITS == 16 || has_byte_levels()) return c;
  // Four lanes have the same rows. Where there are multipliers, each works out a quarter for all.
  const bool is_shared = MULTIPLIERS != NO_MULTIPLIERS;
  unsigned own[2] = {};
  if (is_shared) {
    unsigned multipliers = ((const unsigned short*)(record + code_bytes()))[lane];
    float2 first = factors_of(factors, lane, lane % 2 * 2, lane / 2 % 2, multipliers);
    float2 second = factors_of(factors, lane, lane % 2 * 2 + 1, lane / 2 % 2, multipliers);
    own[0] = pack_bf16(first.x, HAS_MINIMUM ? first.y : second.x), own[1] = pack_bf16(second.x, second.y);
  }
#pragma unroll
  for (int half = 0; half < 2; half++) {
    unsigned both = 0;
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
      if (!is_shared) {
        // `widen_step` takes a zero point off together with 128.
        both = pack_bf16(c.scales[step][half], HAS_ZERO_POINT ? c.minima[step][half] - 128.0f : c.minima[step][half]);
      } else if (step % 2 == 0 || MULTIPLIERS == NIBBLES) {
        both = __shfl_sync(~0u, own[step % 2], 2 * half + step / 2, 4);
      }
      c.scale_pairs[step][half] = twice(both, is_shared && !HAS_MINIMUM && step % 2);
      c.minimum_pairs[step][half] = twice(both, true);
    }
  }
  return c;
}

// The levels of a step's first or second columns, with a byte for each register.
INLINE unsigned byte_levels(const Codes& c, int step, int column) {
  if (BITS == 8) return c.wide[2 * step + column];
  unsigned codes = c.wide[step] >> 16 * column, low_bits = codes & 0x7777;
  unsigned lower = __byte_perm(LEVELS_A, LEVELS_B, low_bits), upper = __byte_perm(LEVELS_C, LEVELS_D, low_bits);
  return __byte_perm(lower, upper, 0x3210 | (codes >> 1 & 0x4444));
}

// A register's two codes, in the low bits of each half of `pair`.
INLINE unsigned code_pair(const Codes& c, int step, int r, unsigned pair) {
  auto add = [&](unsigned word, int from, int width, int to) {
    pair = mask_onto(from >= to ? word >> (from - to) : word << (to - from), 0x10001u * ((1 << width) - 1) << to, pair);
  };
  if (BITS & 4) add(c.wide[step], 4 * r, 4, 0);
  if (BITS & 2) add(c.twos[step / 2], 8 * (step % 2) + 2 * r, 2, BITS & 4);
  if (BITS & 1) add(c.ones, 4 * step + r, 1, BITS & 6);
  return pair;
}

// One quantized weight, as a float.
INLINE float weight_of(const Codes& c, int step, int r, int column) {
  if (ELEMENT == E4M3) return from_e4m3(byte_levels(c, step, column) << (24 - 8 * r)) * c.scales[step][r % 2];
  // A level in the low bits of 2^23 is added to it.
  unsigned bits = has_byte_levels() ? __byte_perm(byte_levels(c, step, column), 0x4b000000, 0x7540 + r)
                                    : 0x4b000000 | (code_pair(c, step, r, 0) >> 16 * column & 0xffff);
  float steps = __int_as_float(bits) - float(8388608 + BIAS);
  if (HAS_ZERO_POINT) return (steps + c.minima[step][r % 2]) * c.scales[step][r % 2];
  return HAS_MINIMUM ? fmaf(steps, c.scales[step][r % 2], c.minima[step][r % 2]) : steps * c.scales[step][r % 2];
}

// One step's operand. A level of a byte is scaled as a float and then rounded to bf16. A shorter one is
// scaled in bf16, by factors that are rounded to it.
INLINE void widen_step(const Codes& c, int step, unsigned (&a)[4]) {
  if (BITS == 16) {
    uint4 words = *(const uint4*)(c.record + 16 * WARP * step);
    a[0] = words.x, a[1] = words.y, a[2] = words.z, a[3] = words.w;
    return;
  }
#pragma unroll
  for (int r = 0; r < 4; r++) {
    if (has_byte_levels()) {
      a[r] = pack_bf16(weight_of(c, step, r, 0), weight_of(c, step, r, 1));
      continue;
    }
    // A code in the low bits of 128, which is 0x4300, is added to it.
    constexpr unsigned BOTH = 0x10001, ONE = 0x3f80, BASE = 0x4300, MINUS = 0x8000;
    unsigned steps = fma_bf16x2(code_pair(c, step, r, BASE * BOTH), ONE * BOTH,
                                HAS_ZERO_POINT ? c.minimum_pairs[step][r % 2] : (MINUS + BASE + BIAS) * BOTH);
    a[r] = fma_bf16x2(steps, c.scale_pairs[step][r % 2], HAS_MINIMUM && !HAS_ZERO_POINT ? c.minimum_pairs[step][r % 2] : MINUS * BOTH);
  }
}
