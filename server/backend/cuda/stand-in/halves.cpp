// Conversions and arithmetic on 16-bit floats.
#include <bit>
#include <cmath>

#include "instructions.h"

namespace {

// What a GPU gives for any NaN.
constexpr unsigned HALF_NAN = 0x7fff;

float from_bf16(unsigned bits) { return std::bit_cast<float>(bits << 16); }

unsigned to_bf16(float number) {
  unsigned bits = std::bit_cast<unsigned>(number);
  return number != number ? HALF_NAN : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

unsigned fma_bf16(float a, float b, float c) {
  float rounded = std::fma(a, b, c);
  unsigned bits = std::bit_cast<unsigned>(rounded);
  if ((bits & 0xffff) != 0x8000 || rounded != rounded) return to_bf16(rounded);
  // It looks like a tie, but the rounding to a float may have made it one. Knuth's two-sum tells.
  double product = double(a) * b, sum = product + c, part = sum - product;
  double excess = (sum - rounded) + ((product - (sum - part)) + (c - part));
  return excess == 0 ? to_bf16(rounded) : (bits >> 16) + ((excess > 0) == (rounded > 0));
}

}  // namespace

float from_half(unsigned short bits) { return std::bit_cast<_Float16>(bits); }

unsigned short to_half(float number) {
  return number != number ? HALF_NAN : std::bit_cast<unsigned short>(_Float16(number));
}

unsigned pack_f16(float low, float high) { return to_half(low) | unsigned(to_half(high)) << 16; }
unsigned pack_bf16(float low, float high) { return to_bf16(low) | to_bf16(high) << 16; }

unsigned fma_bf16x2(unsigned a, unsigned b, unsigned c) {
  return fma_bf16(from_bf16(a), from_bf16(b), from_bf16(c)) |
         fma_bf16(from_bf16(a >> 16), from_bf16(b >> 16), from_bf16(c >> 16)) << 16;
}
