// The product's kernel source, with the few things that NVRTC would have built in.
#include <math.h>
#include <string.h>

#include "threads.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static

struct alignas(16) int4 {
  int x, y, z, w;
};
struct alignas(16) float4 {
  float x, y, z, w;
};

static int min(int a, int b) { return a < b ? a : b; }
static int max(int a, int b) { return a > b ? a : b; }
static float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
static int __float_as_int(float number) { return __builtin_bit_cast(int, number); }
static float from_half(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
static unsigned short to_half(float number) { return __builtin_bit_cast(unsigned short, _Float16(number)); }

template <class T>
static T __ldg(const T* address) {
  return *address;
}

static int __dp4a(int a, int b, int sum) {
  auto product = [=](int shift) { return (signed char)(a >> shift) * (signed char)(b >> shift); };
  return sum + product(0) + product(8) + product(16) + product(24);
}

static unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  unsigned long long bytes = (unsigned long long)high << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; i++) result |= (bytes >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i;
  return result;
}

static unsigned long long __shfl_xor_sync(unsigned, unsigned long long bits, int lanes) {
  return exchange_in_warp(bits, lanes);
}

static float __shfl_xor_sync(unsigned, float number, int lanes) {
  return __int_as_float(exchange_in_warp(__float_as_int(number), lanes));
}

#include "../kernels/parameters.cu"
#include "../kernels/numbers.cu"
#include "../kernels/weights.cu"
#include "../kernels/products.cu"
#include "../kernels/rowwise.cu"
#include "../kernels/experts.cu"
#include "../kernels/cache.cu"
#include "../kernels/attention.cu"
#include "../kernels/top.cu"

template <auto FUNCTION, class Parameters>
constexpr Kernel describe(const char* name, void (*)(Parameters)) {
  return {name, [](const void* parameters) { FUNCTION(*(const Parameters*)parameters); }, sizeof(Parameters)};
}
#define ENTRY(name) describe<name>(#name, name)

const Kernel KERNELS[] = {
    ENTRY(embed),        ENTRY(multiply_one), ENTRY(multiply_few), ENTRY(multiply_tile),
    ENTRY(rms_norm),     ENTRY(quantize),     ENTRY(combine),      ENTRY(gather),
    ENTRY(route),        ENTRY(list_members), ENTRY(mix),          ENTRY(store_kv),
    ENTRY(attend),       ENTRY(merge_splits), ENTRY(top_of_spans), ENTRY(top_of_lists),
    {},
};
