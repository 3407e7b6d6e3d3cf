// Arithmetic that the kernels share. Nothing is contracted or approximated by the compiler.

INLINE float minus_infinity() { return __int_as_float(0xff800000); }

// NaN stays NaN.
INLINE float clamp(float x, float low, float high) { return x < low ? low : x > high ? high : x; }

constexpr float LARGEST_F16 = 65504.0f, LARGEST_BF16 = 3.38953139e38f;

// Two numbers as an operand of `mma`, in F16 or BF16. An infinity would spread as NaN, so F16 saturates.
INLINE unsigned narrow_pair(int kind, float low, float high) {
  if (kind == BF16) return pack_bf16(low, high);
  return pack_f16(clamp(low, -LARGEST_F16, LARGEST_F16), clamp(high, -LARGEST_F16, LARGEST_F16));
}

INLINE unsigned short* narrowed_at(const Narrowed& narrowed, unsigned row, unsigned column) {
  size_t chunk = size_t(column / CHUNK) * narrowed.rows * CHUNK;
  return narrowed.out + chunk + (swizzled(row, column % CHUNK / 8) / 2 + column % 8);
}

// The low 16 bits, as a float.
INLINE float from_narrow(int kind, unsigned bits) { return kind == BF16 ? __int_as_float(bits << 16) : from_half(bits); }

INLINE void mma(int kind, float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  kind == BF16 ? mma_bf16(sums, a, b0, b1) : mma_f16(sums, a, b0, b1);
}

// What one half of a block's scale and minimum are multiplied by, given its two bytes of multipliers.
INLINE int scale_multiplier(int form, unsigned pair, int half) {
  return form == NIBBLES ? pair >> 8 * half & 15 : (signed char)(form == EACH_HALF ? pair >> 8 * half : pair);
}

INLINE int minimum_multiplier(int form, unsigned pair, int half) {
  return form == NIBBLES ? -int(pair >> 8 * half >> 4 & 15) : (signed char)(pair >> 8);
}

// The CPU's e^x, bit for bit.
INLINE float exponential(float x) {
  const float rounder = 12582912.0f;
  float capped = x > 88.0f ? 88.0f : x;
  float shifted = fmaf(capped, 1.44269504f, rounder);
  float exponent = shifted - rounder;
  float rest = fmaf(exponent, 2.1219444e-4f, fmaf(exponent, -355.0f / 512, capped));
  float series = fmaf(1.0f / 5040, rest, 1.0f / 720);
  series = fmaf(fmaf(fmaf(series, rest, 1.0f / 120), rest, 1.0f / 24), rest, 1.0f / 6);
  series = fmaf(fmaf(fmaf(series, rest, 0.5f), rest, 1.0f), rest, 1.0f);
  float power = __int_as_float((unsigned(__float_as_int(shifted)) + 127) << 23);
  return x < -64.0f ? 0.0f : series * power;
}

constexpr float LOG2_E = 1.44269504f;

INLINE float sigmoid(float x) { return 1.0f / (1.0f + exponential(-x)); }

// `cap * tanh(x / cap)`. Near zero the quotient would lose digits that the cap then magnifies.
INLINE float soft_capped(float x, float cap, float inverse) {
  float y = x * inverse, square = y * y;
  float series = fmaf(fmaf(fmaf(fmaf(62.0f / 2835, square, -17.0f / 315), square, 2.0f / 15), square, -1.0f / 3), square, 1.0f);
  float far = cap * (1.0f - 2.0f / (1.0f + exponential(2.0f * clamp(y, -16.0f, 16.0f))));
  return square < 0.0625f ? x * series : far;
}

INLINE float gate_divisor(int finish, float gate) {
  return 1.0f + exponential(finish == GATE_SILU ? -gate : -(gate * fmaf(gate * gate, 0.071354814f, 1.5957692f)));
}

INLINE float gated(int finish, float gate, float up) { return gate / gate_divisor(finish, gate) * up; }

// Higher for a higher number, highest for NaN, and among equals higher for a lower index. Never 0.
INLINE unsigned long long rank_of(float number, int index) {
  unsigned bits = __float_as_int(number + 0.0f);
  unsigned order = number != number ? ~0u : bits >> 31 ? ~bits : bits | 1u << 31;
  return (unsigned long long)order << 32 | ~unsigned(index);
}

// A number that all lanes have. Once the compiler knows that, it keeps the number and does not work it out again.
INLINE int uniform(int number) { return __shfl_sync(~0u, number, 0); }

// Every lane gets the same bits.
INLINE float warp_sum(float x) {
  for (int lanes = WARP / 2; lanes > 0; lanes /= 2) x += __shfl_xor_sync(~0u, x, lanes);
  return x;
}

template <class T>
INLINE T warp_max(T x) {
  for (int lanes = WARP / 2; lanes > 0; lanes /= 2) {
    T other = __shfl_xor_sync(~0u, x, lanes);
    x = other > x ? other : x;
  }
  return x;
}

INLINE void words_of(int4 low, int4 high, int (&words)[8]) {
  words[0] = low.x, words[1] = low.y, words[2] = low.z, words[3] = low.w;
  words[4] = high.x, words[5] = high.y, words[6] = high.z, words[7] = high.w;
}

// Eight 16-bit floats, as the bits of eight floats.
template <int KIND>
INLINE void widen(int4 pairs, int (&words)[8]) {
  unsigned packed[4] = {unsigned(pairs.x), unsigned(pairs.y), unsigned(pairs.z), unsigned(pairs.w)};
#pragma unroll
  for (int i = 0; i < 8; i++) words[i] = __float_as_int(from_narrow(KIND, packed[i / 2] >> i % 2 * 16));
}

// Gives 32 numbers the 8 bits that the CPU gives them.
INLINE Inputs quantized_unit(const float* numbers) {
  float x[32], low = 0.0f, high = 0.0f;
  bool has_nan = false;
#pragma unroll
  for (int i = 0; i < 8; i++) {
    float4 four = ((const float4*)numbers)[i];
    x[4 * i] = four.x, x[4 * i + 1] = four.y, x[4 * i + 2] = four.z, x[4 * i + 3] = four.w;
  }
#pragma unroll
  for (int i = 0; i < 32; i++) low = fminf(low, x[i]), high = fmaxf(high, x[i]), has_nan |= x[i] != x[i];

  const float rounder = 12582912.0f;
  float scale = has_nan ? __int_as_float(0x7fc00000) : (high - low) / 255.0f;
  float inverse = scale >= 1.17549435e-38f ? 1.0f / scale : 0.0f;
  auto step = [&](float number) {
    return int(unsigned(__float_as_int(fmaf(number, inverse, rounder))) - __float_as_int(rounder));
  };
  int zero = -128 - min(max(step(low), -255), 0), words[8] = {}, sums[2] = {};
#pragma unroll
  for (int i = 0; i < 32; i++) {
    int steps = min(max(step(x[i]), -128 - zero), 127 - zero);
    words[i / 4] |= unsigned(steps + zero & 255) << i % 4 * 8;
    sums[i / 16] += steps;
  }
  return {{words[0], words[1], words[2], words[3]},
          {words[4], words[5], words[6], words[7]},
          scale,
          zero,
          {scale * sums[0], scale * sums[1]}};
}
