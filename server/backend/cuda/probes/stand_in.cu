// Kernels with known faults and known patterns, for tests of the stand-in. No GPU runs them.

CONSTANTS(PROBE_CASE, PROBE_STRIDE)

KERNEL(32) probe_constants(Probe p) { p.out[0] = PROBE_CASE, p.out[1] = PROBE_STRIDE, p.out[2]++; }

// Its 512 bytes of dynamic shared memory are too few, or it is wrong in another way.
KERNEL(64) probe_fault(Probe p) {
  char* shared = dynamic_shared();
  unsigned words[4] = {};
  float sums[4] = {};
  if (PROBE_CASE == 1 && threadIdx.x != 7) mma_f16(sums, words, 0, 0);
  if (PROBE_CASE == 2) load_matrices(words, shared + 8);
  if (PROBE_CASE == 3) load_matrices(words, p.in);
  if (PROBE_CASE == 4) load_matrices(words, shared + 512);
  if (PROBE_CASE == 5) copy_async(shared + 4, p.in);
  if (PROBE_CASE == 6) copy_async(shared, p.in + 1);
  if (PROBE_CASE == 7) copy_async(shared, p.in + 4);
  if (PROBE_CASE == 8) shared[449 + threadIdx.x] = 1;
  if (PROBE_CASE == 9 && threadIdx.x < 32) __syncthreads();
  Barrier* barrier = (Barrier*)shared;
  if (PROBE_CASE == 10) arrive(barrier);
  if (PROBE_CASE >= 11 && PROBE_CASE <= 13 && threadIdx.x == 0) init_barrier(barrier, 1), arrive_expecting(barrier, 32);
  if (PROBE_CASE == 11 && threadIdx.x == 0) copy_bulk(shared + 16, p.in, 16, barrier);
  if (PROBE_CASE == 11) await_phase(barrier, 0);
  if (PROBE_CASE == 12) copy_bulk(shared + 16, p.in, 8, barrier);
  if (PROBE_CASE == 13) arrive(barrier);
  Sums wide;
  if (PROBE_CASE == 14) wgmma(true, 4, wide, words, lines_at(shared + 128));
  if (PROBE_CASE == 15) wgmma(true, 4, wide, words, lines_at(shared));
}

// It is launched to overlap, and only its input has been uploaded.
KERNEL(32) probe_overlap(Probe p) {
  unsigned early = p.in[0];
  if (PROBE_CASE == 1) early += p.out[0];
  if (PROBE_CASE == 2) p.out[0] = early;
  if (PROBE_CASE == 3) return;
  await_previous();
  p.out[0] += early;
}

// Out: a word of shared memory at first, once it is stored, once a copy to it is committed, after a
// wait that does not cover the copy, and after one that does.
KERNEL(32) probe_copy_timing(Probe p) {
  unsigned* word = (unsigned*)dynamic_shared();
  if (threadIdx.x > 0) return;
  p.out[0] = *word, *word = 1, p.out[1] = *word;
  copy_async(word, p.in), commit_copies(), p.out[2] = *word;
  wait_copies(1), p.out[3] = *word;
  wait_copies(0), p.out[4] = *word;
}

// One access, twice, at PROBE_STRIDE bytes from lane to lane.
KERNEL(32) probe_pattern(Probe p) {
  __shared__ float4 fixed[256];
  int offset = threadIdx.x * PROBE_STRIDE;
  char* own = dynamic_shared() + offset;
  unsigned words[4];
  for (int i = 0; i < 2; i++) {
    if (PROBE_CASE == 1) p.out[i] = *(unsigned short*)own;
    if (PROBE_CASE == 2) p.out[i] = *(unsigned*)own;
    if (PROBE_CASE == 3) *(uint2*)own = make_uint2(i, offset);
    if (PROBE_CASE == 4) {
      float4 four = fixed[offset / 16];
      p.out[i] = four.x + four.y + four.z + four.w;
    }
    if (PROBE_CASE == 5) fixed[offset / 16] = {1.0f, 2.0f, 3.0f, float(offset)};
    if (PROBE_CASE == 6) load_matrices(words, own);
    if (PROBE_CASE == 7) copy_async(own, (const char*)p.in + offset, threadIdx.x < 24);
    if (PROBE_CASE == 8 && threadIdx.x % 8 == 0) *(unsigned*)own = i;
    // The compiler must not keep a value from one round to the next.
    commit_copies();
  }
}
