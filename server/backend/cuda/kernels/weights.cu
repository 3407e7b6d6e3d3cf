// Reading a matrix for the simple products, as src/packing.rs lays it out.
//
// A unit is 32 quantized columns, or 8 floats. Each array is `[panel][unit][part][row in panel]`, so
// that neighbouring threads, which take neighbouring rows, read neighbouring addresses.
//
//   wide         16 bytes a part: floats, 8-bit codes, or the low 4 bits of codes
//   narrow       4 bytes a part: the codes' next 2 bits, then their next 1
//   multipliers  2 bytes, in one of the forms of `Multipliers`
//   factors      a scale, then any minimum; here a unit is a whole span of them
//
// A field of b bits takes b words. Codes 4j to 4j + 3 are in the bytes of word j % b, from bit
// j / b * b, so one shift and one mask give the operand of an integer dot product.

// A weight is `scales[half] * code + minima[half]`, for signed 8-bit codes. `sums` are of the codes.
struct alignas(16) Weights {
  int4 low, high;
  float scales[2], minima[2];
  int sums[2];
};

// Runs the statement with KIND as a constant.
#define KIND_CASE(name, ...) \
  case name: {               \
    constexpr int KIND = name; \
    __VA_ARGS__;             \
  } break;
#define WITH_KIND(kind, ...)                                                                     \
  switch (kind) {                                                                                \
    KIND_CASE(F32, __VA_ARGS__) KIND_CASE(F16, __VA_ARGS__) KIND_CASE(BF16, __VA_ARGS__)         \
    KIND_CASE(BITS_2, __VA_ARGS__) KIND_CASE(BITS_3, __VA_ARGS__) KIND_CASE(BITS_4, __VA_ARGS__) \
    KIND_CASE(BITS_5, __VA_ARGS__) KIND_CASE(BITS_6, __VA_ARGS__) KIND_CASE(BITS_8, __VA_ARGS__) \
    KIND_CASE(LEVELS_4, __VA_ARGS__)                                                             \
  }

INLINE size_t place(int row, int unit, int units, int parts) {
  return (size_t(row / PANEL) * units + unit) * parts * PANEL + row % PANEL;
}

// Looks four codes up at once.
INLINE int levels_of(const Matrix& m, unsigned codes) {
  unsigned pairs = (codes | codes >> 4) & 0x00770077, selector = (pairs | pairs >> 8) & 0xffff;
  unsigned is_upper = (codes >> 3 & 0x01010101) * 255;
  return (__byte_perm(m.levels[0], m.levels[1], selector) & ~is_upper) |
         (__byte_perm(m.levels[2], m.levels[3], selector) & is_upper);
}

template <int KIND>
INLINE void read_codes(const Matrix& m, int row, int unit, int (&words)[8]) {
  constexpr int FOUR = KIND == BITS_2 || KIND == BITS_3 ? 0 : 4;
  constexpr int TWO = KIND == BITS_2 || KIND == BITS_3 || KIND == BITS_6 ? 2 : 0;
  constexpr int ONE = KIND == BITS_3 || KIND == BITS_5 ? 1 : 0;
  int4 wide = FOUR ? __ldg(m.wide + place(row, unit, m.units, 1)) : int4{};
  unsigned fours[4] = {unsigned(wide.x), unsigned(wide.y), unsigned(wide.z), unsigned(wide.w)};
  unsigned narrow[3] = {};
#pragma unroll
  for (int i = 0; i < TWO + ONE; i++) {
    narrow[i] = __ldg(m.narrow + place(row, unit, m.units, TWO + ONE) + i * PANEL);
  }
#pragma unroll
  for (int j = 0; j < 8; j++) {
    unsigned codes = fours[j % 4] >> j / 4 * 4 & 0x0f0f0f0f;
    if (TWO) codes |= (narrow[j % 2] >> j / 2 * 2 & 0x03030303) << FOUR;
    if (ONE) codes |= (narrow[TWO] >> j & 0x01010101) << (FOUR + TWO);
    words[j] = KIND == LEVELS_4 ? levels_of(m, codes) : codes;
  }
}

INLINE float read_factor(const Matrix& m, size_t index) {
  if (m.factor_kind == F32) return __ldg((const float*)m.factors + index);
  unsigned bits = __ldg((const unsigned short*)m.factors + index);
  return m.factor_kind == F16 ? from_half(bits) : __int_as_float(bits << 16);
}

// A form of multipliers that only NVFP4 has. The exponent and fraction go where an F16 has its own.
constexpr int E4M3_EACH_HALF = NIBBLES + 1;
INLINE float e4m3_multiplier(unsigned byte) { return 256.0f * from_half((byte & 0x80) << 8 | (byte & 0x7f) << 7); }

template <int KIND>
INLINE void read_factors(const Matrix& m, int row, int unit, Weights& w) {
  size_t at = place(row, unit >> m.span_shift, m.units >> m.span_shift, 1 + m.has_minimum);
  float scale = read_factor(m, at), minimum = m.has_minimum ? read_factor(m, at + PANEL) : 0.0f;
  int form = m.multiplier_form;
  int pair = form == NO_MULTIPLIERS ? 0x0101 : __ldg(m.multipliers + place(row, unit, m.units, 1));
#pragma unroll
  for (int half = 0; half < 2; half++) {
    w.scales[half] = scale * scale_multiplier(form, pair, half);
    if (KIND == LEVELS_4 && form == E4M3_EACH_HALF) w.scales[half] = scale * e4m3_multiplier(pair >> 8 * half);
    w.minima[half] = fmaf(-m.bias, w.scales[half], minimum * minimum_multiplier(form, pair, half));
  }
}

// For a float type, `low` and `high` get the bits of 8 floats.
template <int KIND>
INLINE Weights read_weights(const Matrix& m, int row, int unit) {
  int words[8];
  if constexpr (KIND == F32 || KIND == BITS_8) {
    const int4* parts = m.wide + place(row, unit, m.units, 2);
    words_of(__ldg(parts), __ldg(parts + PANEL), words);
  } else if constexpr (KIND <= BF16) {
    widen<KIND>(__ldg(m.wide + place(row, unit, m.units, 1)), words);
  } else {
    read_codes<KIND>(m, row, unit, words);
  }
  Weights w = {{words[0], words[1], words[2], words[3]}, {words[4], words[5], words[6], words[7]}};
  if constexpr (KIND > BF16) {
    read_factors<KIND>(m, row, unit, w);
#pragma unroll
    for (int j = 0; j < 8; j++) w.sums[j / 4] = __dp4a(words[j], 0x01010101, w.sums[j / 4]);
  }
  return w;
}

// Grid: rows, then units.
KERNEL(WARP) embed(Embed p) {
  await_previous();
  const Matrix m = *p.table;
  int unit = blockIdx.y * WARP + threadIdx.x, token = p.tokens[blockIdx.x], words[8];
  if (unit >= m.units) return;
  if (token < 0) token = p.best[~token];
  Weights w = {};
  WITH_KIND(m.kind, w = read_weights<KIND>(m, token, unit));
  words_of(w.low, w.high, words);
  float* out = p.out + size_t(blockIdx.x) * m.columns;
  if (m.kind <= BF16) {
#pragma unroll
    for (int i = 0; i < 8; i++) {
      if (unit * 8 + i < m.columns) out[unit * 8 + i] = __int_as_float(words[i]);
    }
    return;
  }
#pragma unroll
  for (int i = 0; i < 32; i++) {
    float code = (signed char)(words[i / 4] >> i % 4 * 8);
    out[unit * 32 + i] = fmaf(w.scales[i / 16], code, w.minima[i / 16]);
  }
}
