// Each instruction of kernels/instructions.cu alone, for tests/cuda/instructions. Every thread has a
// fixed number of words in each array, in the order of the grid.

struct Probe {
  const unsigned* in;
  unsigned* out;
};

INLINE unsigned probe_thread() { return blockIdx.x * blockDim.x + threadIdx.x; }

// In: a, b and the sums. Out: the sums.
INLINE void probe_mma(Probe p, bool is_bf16) {
  const unsigned* in = p.in + 10 * probe_thread();
  unsigned a[4] = {in[0], in[1], in[2], in[3]};
  float sums[4];
  for (int i = 0; i < 4; i++) sums[i] = __uint_as_float(in[6 + i]);
  is_bf16 ? mma_bf16(sums, a, in[4], in[5]) : mma_f16(sums, a, in[4], in[5]);
  for (int i = 0; i < 4; i++) p.out[4 * probe_thread() + i] = __float_as_uint(sums[i]);
}

KERNEL(32) probe_mma_f16(Probe p) { probe_mma(p, false); }
KERNEL(32) probe_mma_bf16(Probe p) { probe_mma(p, true); }

// In: a row, and the lane whose row this one names. Out: the plain matrices, then the transposed.
KERNEL(32) probe_load_matrices(Probe p) {
  __shared__ uint4 rows[32];
  const unsigned* in = p.in + 5 * probe_thread();
  rows[threadIdx.x] = make_uint4(in[0], in[1], in[2], in[3]);
  __syncwarp();
  unsigned plain[4], transposed[4], *out = p.out + 8 * probe_thread();
  load_matrices(plain, &rows[in[4]]);
  load_matrices_transposed(transposed, &rows[in[4]]);
  for (int i = 0; i < 4; i++) out[i] = plain[i], out[4 + i] = transposed[i];
}

// In: 8 chunks, which are present if their first word is odd. Out: each chunk, as soon as its wait
// is over. A thread has 128 bytes of dynamic shared memory.
KERNEL(512) probe_copy_async(Probe p) {
  const uint4* in = (const uint4*)p.in + 8 * probe_thread();
  uint4* chunks = (uint4*)dynamic_shared() + threadIdx.x;
  for (int i = 0; i < 8; i++) {
    copy_async(&chunks[i * blockDim.x], &in[i], in[i].x & 1);
    commit_copies();
  }
#pragma unroll
  for (int i = 0; i < 8; i++) {
    wait_copies(7 - i);
    ((uint4*)p.out)[8 * probe_thread() + i] = chunks[i * blockDim.x];
  }
}

// In: two floats, and 16 bits. Out: four conversions.
KERNEL(256) probe_conversions(Probe p) {
  const unsigned* in = p.in + 3 * probe_thread();
  float low = __uint_as_float(in[0]), high = __uint_as_float(in[1]);
  uint4 out = {pack_f16(low, high), pack_bf16(low, high), to_half(low), __float_as_uint(from_half(in[2]))};
  ((uint4*)p.out)[probe_thread()] = out;
}

KERNEL(256) probe_fma_bf16x2(Probe p) {
  const unsigned* in = p.in + 3 * probe_thread();
  p.out[probe_thread()] = fma_bf16x2(in[0], in[1], in[2]);
}

// In: bits, a mask and the rest. Out: a word.
KERNEL(256) probe_mask_onto(Probe p) {
  const unsigned* in = p.in + 3 * probe_thread();
  p.out[probe_thread()] = mask_onto(in[0], in[1], in[2]);
}

// In: a word. Out: 8 words from the warp and the grid.
KERNEL(1024) probe_warp(Probe p) {
  unsigned own = p.in[probe_thread()], *out = p.out + 8 * probe_thread();
  out[0] = __shfl_sync(~0u, own, own % 32);
  out[1] = __shfl_sync(~0u, int(own), 3, 8);
  out[2] = __shfl_xor_sync(~0u, (unsigned long long)own << 32, 5) >> 32;
  out[3] = __shfl_up_sync(~0u, own, 3);
  out[4] = __shfl_down_sync(~0u, own, 3);
  out[5] = __ballot_sync(~0u, own & 1);
  out[6] = __popc(own);
  out[7] = gridDim.x;
}
