// What NVRTC has built in.
#pragma once
#include <math.h>
#include <string.h>

#include <type_traits>

#include "registry.h"
#include "threads.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))
// The script looks for this word.
#ifndef LISTING_KERNELS
#define __launch_bounds__(...)
#endif

// An assignment is one wide store, as on a GPU. GCC would store each number of `{x, y}` by itself.
#define VECTOR(name, T, count, ...)                                  \
  struct alignas(4 * count) name {                                   \
    T __VA_ARGS__;                                                   \
    [[gnu::always_inline]] name& operator=(name other) {             \
      typedef T Whole __attribute__((vector_size(4 * count)));       \
      *(Whole*)this = *(Whole*)&other;                               \
      return *this;                                                  \
    }                                                                \
  };
#define VECTORS(name, T)                                             \
  VECTOR(name##2, T, 2, x, y)                                        \
  VECTOR(name##4, T, 4, x, y, z, w)                                  \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }         \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(int, int) VECTORS(uint, unsigned) VECTORS(float, float)
#undef VECTOR
#undef VECTORS

template <class A, class B>
static std::common_type_t<A, B, int> min(A a, B b) {
  static_assert(std::is_integral_v<decltype(a + b)>, "use fminf");
  return a < b ? a : b;
}

template <class A, class B>
static std::common_type_t<A, B, int> max(A a, B b) {
  static_assert(std::is_integral_v<decltype(a + b)>, "use fmaxf");
  return a > b ? a : b;
}

inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline int __float_as_int(float number) { return __builtin_bit_cast(int, number); }
inline unsigned __float_as_uint(float number) { return __builtin_bit_cast(unsigned, number); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
inline long long __double_as_longlong(double number) { return __builtin_bit_cast(long long, number); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }

template <class T>
static T __ldg(const T* address) {
  return *address;
}

inline int __dp4a(int a, int b, int sum) {
  auto product = [=](int shift) { return (signed char)(a >> shift) * (signed char)(b >> shift); };
  return sum + product(0) + product(8) + product(16) + product(24);
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  unsigned long long bytes = (unsigned long long)high << 32 | low;
  auto byte = [=](int i) { return unsigned(bytes >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i; };
  return byte(0) | byte(1) | byte(2) | byte(3);
}

template <class T>
static T shuffle(unsigned mask, T value, unsigned source) {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) >= 4);
  using Bits = std::conditional_t<sizeof(T) == 8, unsigned long long, unsigned>;
  return __builtin_bit_cast(T, Bits(exchange_in_warp(mask, __builtin_bit_cast(Bits, value), source)));
}

template <class T>
static T __shfl_sync(unsigned mask, T value, int source, int width = LANES) {
  return shuffle(mask, value, (own_lane() & -width) | (source & (width - 1)));
}

template <class T>
static T __shfl_xor_sync(unsigned mask, T value, int lanes) {
  return shuffle(mask, value, own_lane() ^ lanes);
}

template <class T>
static T __shfl_up_sync(unsigned mask, T value, unsigned by, int width = LANES) {
  return shuffle(mask, value, own_lane() % width >= by ? own_lane() - by : own_lane());
}

template <class T>
static T __shfl_down_sync(unsigned mask, T value, unsigned by, int width = LANES) {
  return shuffle(mask, value, own_lane() % width + by < unsigned(width) ? own_lane() + by : own_lane());
}

inline int __any_sync(unsigned mask, int is_true) { return __ballot_sync(mask, is_true) != 0; }
inline int __all_sync(unsigned mask, int is_true) { return __ballot_sync(mask, is_true) == mask; }
