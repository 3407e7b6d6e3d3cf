// The PTX instructions that the kernels use. Each has a CPU twin in stand-in/instructions.h.
//
// In a warp, lane 4g + t holds these parts of a 16 x 8 product, with two 16-bit numbers in a word:
//   a[0]: row g, columns 2t and 2t + 1      a[2]: the same, 8 columns on
//   a[1]: the same, 8 rows down             a[3]: 8 rows down and 8 columns on
//   b0: column g, rows 2t and 2t + 1        b1: the same, 8 rows down
//   sums[0], sums[1]: row g, columns 2t and 2t + 1      sums[2], sums[3]: the same, 8 rows down

// It takes the threads in a block, and perhaps the blocks that must fit on a multiprocessor.
#define KERNEL(...) extern "C" __global__ void __launch_bounds__(__VA_ARGS__)
#define INLINE static __device__ __forceinline__

#ifdef __CUDACC_RTC__
// Lists the names that the host defines with -D. The stand-in makes variables of them, so they
// cannot size an array or be a template's argument.
#define CONSTANTS(...)

INLINE float from_half(unsigned short bits) {
  float number;
  asm("cvt.f32.f16 %0, %1;" : "=f"(number) : "h"(bits));
  return number;
}

INLINE unsigned short to_half(float number) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(number));
  return bits;
}

INLINE unsigned pack_f16(float low, float high) {
  unsigned pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

INLINE unsigned pack_bf16(float low, float high) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// a * b + c in each half, rounded once.
INLINE unsigned fma_bf16x2(unsigned a, unsigned b, unsigned c) {
  unsigned pair;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
  return pair;
}

// One half of a pair in both. The instruction that takes it then does that at no cost.
INLINE unsigned twice(unsigned pair, bool is_high) {
  unsigned short low, high;
  asm("mov.b32 {%0, %1}, %2;" : "=h"(low), "=h"(high) : "r"(pair));
  asm("mov.b32 %0, {%1, %1};" : "=r"(pair) : "h"(is_high ? high : low));
  return pair;
}

// `bits & mask | rest`. With two constants, the compiler would make two instructions of it.
INLINE unsigned mask_onto(unsigned bits, unsigned mask, unsigned rest) {
  unsigned out;
  asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(out) : "r"(bits), "r"(mask), "r"(rest));
  return out;
}

// Volatile, since all 32 lanes must run it together.
#define MMA(type)                                                                 \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "     \
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"  \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])       \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

INLINE void mma_f16(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) { MMA("f16"); }
INLINE void mma_bf16(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) { MMA("bf16"); }

INLINE unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

#define LDMATRIX(form)                                                                       \
  asm volatile("ldmatrix.sync.aligned.m8n8." form ".shared.b16 {%0, %1, %2, %3}, [%4];"      \
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])                          \
               : "r"(shared_address(row))                                                    \
               : "memory")

// Lane 8m + r names row r of the 8 x 8 matrix m, as 16 aligned bytes of shared memory. Lane 4g + t
// gets, in to[m], row g's numbers 2t and 2t + 1.
INLINE void load_matrices(unsigned (&to)[4], const void* row) { LDMATRIX("x4"); }
// Lane 4g + t gets number g of rows 2t and 2t + 1.
INLINE void load_matrices_transposed(unsigned (&to)[4], const void* row) { LDMATRIX("x4.trans"); }

// Starts to copy 16 aligned bytes from global to shared memory. What is not present is zeros.
INLINE void copy_async(void* to, const void* from, bool is_present = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(shared_address(to)), "l"(__cvta_generic_to_global(from)), "r"(is_present ? 16 : 0)
               : "memory");
}

// Closes a group of this thread's copies, which may be empty.
INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all of this thread's groups but the latest few. Other threads need a barrier as well.
INLINE void wait_copies(int most_pending) {
#define WAIT(count) \
  case count: asm volatile("cp.async.wait_group " #count ";" ::: "memory"); break;
  switch (most_pending) { WAIT(0) WAIT(1) WAIT(2) WAIT(3) WAIT(4) WAIT(5) WAIT(6) WAIT(7) }
#undef WAIT
}

INLINE char* dynamic_shared() {
  extern __shared__ __align__(1024) char dynamic_bytes[];
  return dynamic_bytes;
}

#undef MMA
#undef LDMATRIX
#endif
