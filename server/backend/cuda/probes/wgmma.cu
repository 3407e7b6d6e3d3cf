// One product of 64 x 64 x 16, by `wgmma` and by `mma.sync`. It needs sm_90a, and has no CPU twin.
// The host defines IS_BF16 and ROUNDS, the number of times that the product is added.
//
// In, for each thread: 4 words of A, 4 of B, and 32 sums. Out: the sums. A warp has 16 rows of A, as
// for `mma.sync`. B lies in blocks of 8 columns by 16 bytes, with the two halves of K side by side.

#if IS_BF16
#define TYPES "bf16.bf16"
#else
#define TYPES "f16.f16"
#endif
#define FOUR(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define ALL_SUMS FOUR(0), FOUR(1), FOUR(2), FOUR(3), FOUR(4), FOUR(5), FOUR(6), FOUR(7)

INLINE void add_by_wgmma(float (&sums)[8][4], const unsigned (&a)[4], const unsigned* b) {
  // The shuffle keeps the compiler from working the address out again in every round.
  unsigned start = __shfl_sync(~0u, shared_address(b), 0);
  // In units of 16 bytes: the start, the step to the other half of K, and the step to 8 more columns.
  unsigned long long descriptor = start >> 4 & 0x3fff | 8ull << 16 | 16ull << 32;
  asm volatile("wgmma.fence.sync.aligned;" : ALL_SUMS : : "memory");
#pragma unroll 16
  for (int round = 0; round < ROUNDS; round++) {
    asm volatile(
        "wgmma.mma_async.sync.aligned.m64n64k16.f32." TYPES
        " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19,"
        " %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, {%32, %33, %34, %35}, %36, 1, 1, 1, 0;"
        : ALL_SUMS
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(descriptor));
  }
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" : ALL_SUMS : : "memory");
}

INLINE void add_by_mma(float (&sums)[8][4], const unsigned (&a)[4], const unsigned* b) {
  unsigned words[16];
#pragma unroll
  for (int i = 0; i < 16; i++) words[i] = b[32 * i + threadIdx.x % 32];
#pragma unroll 4
  for (int round = 0; round < ROUNDS; round++) {
#pragma unroll
    for (int i = 0; i < 8; i++) (IS_BF16 ? mma_bf16 : mma_f16)(sums[i], a, words[2 * i], words[2 * i + 1]);
  }
}

INLINE void probe_wide(Probe p, bool is_wgmma) {
  __shared__ __align__(128) unsigned b[512];
  const unsigned* in = p.in + 40 * probe_thread();
  unsigned a[4] = {in[0], in[1], in[2], in[3]};
  float sums[8][4];
#pragma unroll
  for (int i = 0; i < 4; i++) b[4 * threadIdx.x + i] = in[4 + i];
#pragma unroll
  for (int i = 0; i < 32; i++) sums[i / 4][i % 4] = __uint_as_float(in[8 + i]);
  // `wgmma` reads shared memory by another path than the stores took.
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();
  is_wgmma ? add_by_wgmma(sums, a, b) : add_by_mma(sums, a, b);
#pragma unroll
  for (int i = 0; i < 32; i++) p.out[32 * probe_thread() + i] = __float_as_uint(sums[i / 4][i % 4]);
}

KERNEL(128) probe_wgmma(Probe p) { probe_wide(p, true); }
KERNEL(128) probe_wide_mma(Probe p) { probe_wide(p, false); }
