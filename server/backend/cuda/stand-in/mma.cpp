// `mma.sync` m16n8k16, with a tensor core's rounding (Khattak and Mikaitis, arXiv:2512.07004).
//
// Products are exact, and have the sum of their operands' exponents. They and the accumulator are
// aligned to the largest exponent and truncated there, added exactly, and truncated to a float.
// Loops over rows are innermost, for the compiler to vectorize.
#include "mma.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "card.h"
#include "instructions.h"
#include "threads.h"

namespace {

constexpr int COLUMNS = 8;

struct Rounding {
  // Products in one sum, bits kept after the point, and the lowest exponent that terms align to.
  int products, fraction_bits, lowest_exponent;
};
const Rounding ROUNDING = CAPABILITY >= 90 ? Rounding{16, 25, -133} : Rounding{8, 24, -132};

// A zero's exponent, so low that its products take no part in the alignment.
constexpr int ABSENT = -1000;

constexpr unsigned NAN_BITS = 0x7fffffff;

float power_of_two(int exponent) { return std::bit_cast<float>(std::max(exponent + 127, 0) << 23); }

template <int EXPONENT_BITS, int FRACTION_BITS>
struct Format {
  static constexpr unsigned TOP = (1 << EXPONENT_BITS) - 1, ONE = 1 << FRACTION_BITS;

  static int field(unsigned bits) { return bits >> FRACTION_BITS & TOP; }
  static bool is_zero(unsigned bits) { return bits % (ONE << EXPONENT_BITS) == 0; }
  static bool is_special(unsigned bits) { return field(bits) == TOP; }
  static bool is_nan(unsigned bits) { return is_special(bits) & (bits % ONE != 0); }
  static int exponent(unsigned bits) { return is_zero(bits) ? ABSENT : std::max(field(bits), 1) - int(TOP / 2); }

  static float significand(unsigned bits) {
    int steps = bits % ONE + (field(bits) ? ONE : 0);
    return (bits & ONE << EXPONENT_BITS ? -steps : steps) * (1.0f / ONE);
  }

  // It differs from the number only in size, so it makes the same infinities and NaN.
  static float likeness(unsigned bits) {
    return !is_special(bits) ? significand(bits) : bits % ONE ? NAN : significand(bits) * INFINITY;
  }
};
using F16 = Format<5, 10>;
using Bf16 = Format<8, 7>;
using F32 = Format<8, 23>;

// What the lanes bring, and what they take away.
alignas(64) unsigned brought_pairs[DEPTH / 2][ROWS], addends[COLUMNS][ROWS], results[COLUMNS][ROWS];
alignas(64) uint16_t b_halves[COLUMNS][DEPTH];

// Operand A, and the same decoded.
alignas(64) unsigned a_pairs[DEPTH / 2][ROWS];
bool a_is_bf16, a_is_zero, a_has_specials;
alignas(64) float a_significands[DEPTH][ROWS];
alignas(64) int a_exponents[DEPTH][ROWS];

unsigned a_half(int k, int row) { return a_pairs[k / 2][row] >> k % 2 * 16 & 0xffff; }

unsigned truncated_to_float(double exact) {
  double kept = std::bit_cast<double>(std::bit_cast<uint64_t>(exact) & ~uint64_t{0} << 29);
  float nearest = kept;
  // Only a subnormal can have been rounded up, unless the sum overflowed.
  unsigned bits = std::bit_cast<unsigned>(nearest);
  bits -= (std::abs(double(nearest)) > std::abs(kept)) & !F32::is_special(bits);
  return F32::is_zero(bits) ? 0 : bits;
}

// Adds the products from `first` to `end` onto a column, as if every number were finite.
template <class Half>
void add_finite(unsigned* __restrict sums, const uint16_t* b, int first, int end) {
  const int kept = ROUNDING.fraction_bits, lowest = ROUNDING.lowest_exponent;
  int largest[ROWS], total[ROWS] = {};
  for (int row = 0; row < ROWS; row++) largest[row] = std::max(F32::exponent(sums[row]), lowest);
  int exponents[DEPTH];
  float significands[DEPTH];
  for (int k = 0; k < DEPTH; k++) exponents[k] = Half::exponent(b[k]), significands[k] = Half::significand(b[k]);
  for (int k = first; k < end; k++) {
#pragma GCC unroll 2
    for (int row = 0; row < ROWS; row++) largest[row] = std::max(largest[row], a_exponents[k][row] + exponents[k]);
  }
  for (int k = first; k < end; k++) {
#pragma GCC unroll 2
    for (int row = 0; row < ROWS; row++) {
      float scale = power_of_two(a_exponents[k][row] + exponents[k] + kept - largest[row]);
      total[row] += int(a_significands[k][row] * significands[k] * scale);
    }
  }
  for (int row = 0; row < ROWS; row++) {
    // The products fill 31 bits, so the accumulator joins them in a double.
    int addend = F32::significand(sums[row]) * power_of_two(F32::exponent(sums[row]) + kept - largest[row]);
    double unit = std::bit_cast<double>(uint64_t(largest[row] - kept + 1023) << 52);
    sums[row] = truncated_to_float((double(total[row]) + addend) * unit);
  }
}

template <class Half>
void add_with_specials(unsigned* sums, const uint16_t* b, int first, int end) {
  float likenesses[ROWS];
  for (int row = 0; row < ROWS; row++) {
    likenesses[row] = F32::likeness(sums[row]);
    for (int k = first; k < end; k++) likenesses[row] += Half::likeness(a_half(k, row)) * Half::likeness(b[k]);
  }
  add_finite<Half>(sums, b, first, end);
  for (int row = 0; row < ROWS; row++) {
    if (std::isinf(likenesses[row])) sums[row] = std::bit_cast<unsigned>(likenesses[row]);
    if (std::isnan(likenesses[row])) sums[row] = NAN_BITS;
  }
}

template <class Half>
void decode_rows() {
  unsigned specials = 0, any_bits = 0;
  for (int k = 0; k < DEPTH; k++) {
#pragma GCC unroll 2
    for (int row = 0; row < ROWS; row++) {
      unsigned bits = a_half(k, row);
      a_significands[k][row] = Half::significand(bits), a_exponents[k][row] = Half::exponent(bits);
      specials += Half::is_special(bits), any_bits |= bits;
    }
  }
  a_has_specials = specials, a_is_zero = !any_bits;
}

template <class Half>
void add(unsigned* sums, const uint16_t* b) {
  unsigned specials = a_has_specials, nans = 0, b_bits = 0, sum_bits = 0;
  for (int k = 0; k < DEPTH; k++) specials += Half::is_special(b[k]), nans += Half::is_nan(b[k]), b_bits |= b[k], sum_bits |= sums[k];
  // Most of a small batch is padding, which is zeros or was never written.
  if (!specials && !sum_bits && (a_is_zero || !b_bits)) return;
  if (nans) return void(std::fill_n(sums, ROWS, NAN_BITS));
  for (int first = 0; first < DEPTH; first += ROUNDING.products) {
    for (int row = 0; row < ROWS; row++) specials += F32::is_special(sums[row]);
    (specials ? add_with_specials<Half> : add_finite<Half>)(sums, b, first, first + ROUNDING.products);
  }
}

template <bool IS_BF16>
void multiply() {
  set_rows(IS_BF16, brought_pairs);
  memcpy(results, addends, sizeof results);
  for (int column = 0; column < COLUMNS; column++) add_column(results[column], b_halves[column]);
}

inline void mma(const Meeting& meeting, float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  const unsigned group = own_lane() / 4, pair = own_lane() % 4;
  for (int i = 0; i < 4; i++) {
    brought_pairs[pair + i / 2 * 4][group + i % 2 * 8] = a[i];
    addends[2 * pair + i % 2][group + i / 2 * 8] = std::bit_cast<unsigned>(sums[i]);
  }
  memcpy(&b_halves[group][2 * pair], &b0, 4), memcpy(&b_halves[group][2 * pair + 8], &b1, 4);
  meet(meeting);
  for (int i = 0; i < 4; i++) sums[i] = std::bit_cast<float>(results[2 * pair + i % 2][group + i / 2 * 8]);
}

const Meeting MMA_F16{"mma_f16", multiply<false>}, MMA_BF16{"mma_bf16", multiply<true>};

}  // namespace

void set_rows(bool is_bf16, const unsigned (&pairs)[DEPTH / 2][ROWS]) {
  memcpy(a_pairs, pairs, sizeof a_pairs);
  (a_is_bf16 = is_bf16) ? decode_rows<Bf16>() : decode_rows<F16>();
}

void add_column(unsigned (&sums)[ROWS], const uint16_t (&b)[DEPTH]) { (a_is_bf16 ? add<Bf16> : add<F16>)(sums, b); }

void mma_f16(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) { mma(MMA_F16, sums, a, b0, b1); }
void mma_bf16(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) { mma(MMA_BF16, sums, a, b0, b1); }
