// A product of 64 x 128 x 16, by `mma.sync` and by each form of `wgmma`. Only Hopper runs it.
//
// In, for each of 128 threads: 4 words of A as `mma.sync` takes them, one item's 8 words of B, and 64
// sums. Out: 64 sums for each of the seven forms, of which a narrower one changes only the first.
// Dynamic shared memory has B's lines, then A's, then B transposed.

CONSTANTS(PROBE_IS_BF16)

KERNEL(WARPGROUP) probe_wgmma(Probe p) {
  const unsigned *in = p.in + 76 * probe_thread(), thread = threadIdx.x, lane = thread % 32;
  char *b = dynamic_shared(), *a_lines = b + 128 * LINE_BYTES, *transposed = a_lines + 64 * LINE_BYTES;
  // The product starts a line's second quarter.
  auto word = [](char* lines, int line, int index) { return (unsigned*)(lines + swizzled(line, 2 + index / 4)) + index % 4; };
  unsigned a[4] = {in[0], in[1], in[2], in[3]};
  for (int r = 0; r < 4; r++) *word(a_lines, thread / 32 * 16 + lane / 4 + r % 2 * 8, r / 2 * 4 + lane % 4) = a[r];
  for (int index = 0; index < 8; index++) *word(b, thread, index) = in[4 + index];
  for (int k = 0; k < 16; k++) {
    ((unsigned short*)(transposed + swizzled(thread / 64 * 64 + k, thread % 64 / 8)))[thread % 8] = in[4 + k / 2] >> k % 2 * 16;
  }
  fence_async();
  __syncthreads();

#pragma unroll
  for (int form = 0; form < 7; form++) {
    Sums sums;
#pragma unroll
    for (int i = 0; i < 64; i++) sums[i / 4][i % 4] = __uint_as_float(in[12 + i]);
#pragma unroll
    for (int n = 0; form == 0 && n < MOST_COLUMNS; n++) {
      (PROBE_IS_BF16 ? mma_bf16 : mma_f16)(sums[n], a, *word(b, 8 * n + lane / 4, lane % 4), *word(b, 8 * n + lane / 4, 4 + lane % 4));
    }
    hold(MOST_COLUMNS, sums), open_wgmma();
    if (form >= 1 && form <= 3) wgmma(PROBE_IS_BF16, 2 << form, sums, a, lines_at(b) + 2);
    if (form == 4 || form == 5) wgmma_transposed(PROBE_IS_BF16, 8 * (form - 3), sums, a, lines_at(transposed));
    if (form == 6) wgmma_shared(PROBE_IS_BF16, sums, lines_at(a_lines) + 2, lines_at(b) + 2);
    commit_wgmma(), wait_wgmma(0), hold(MOST_COLUMNS, sums);
#pragma unroll
    for (int i = 0; i < 64; i++) p.out[(7 * probe_thread() + form) * 64 + i] = __float_as_uint(sums[i / 4][i % 4]);
  }
}
