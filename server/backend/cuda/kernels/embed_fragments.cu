// Embeddings from a table in the layout of fragments.cu, which an output matrix can then share.

// A thread takes what one lane has of the row in one chunk. Nothing is rounded.
// Grid: rows; `[chunk][lane % 4]`.
KERNEL(WARP) embed_fragments(EmbedFragments p) {
  await_previous();
  int thread = blockIdx.y * WARP + threadIdx.x, chunk = thread / 4, chunks = (p.columns + CHUNK - 1) / CHUNK;
  if (chunk >= chunks) return;
  int token = p.tokens[blockIdx.x];
  if (token < 0) token = p.best[~token];
  Fragments panel = panel_of(p.table, token / MMA_ROWS, chunks);
  Codes codes = read_fragments(panel.records + chunk * record_bytes(), panel.factors + factor_offset(chunk),
                               token % MMA_ROWS / 2 * 4 + thread % 4);
  float* out = p.out + size_t(blockIdx.x) * p.columns;
#pragma unroll
  for (int step = 0; step < STEPS; step++) {
    unsigned floats[4];
    if (BITS == 16) widen_step(codes, step, floats);
    auto number = [&](int r, int column) {
      return BITS == 16 ? from_narrow(OPERAND, floats[r] >> 16 * column) : weight_of(codes, step, r, column);
    };
#pragma unroll
    for (int i = 0; i < 4; i++) {
      // Both rows are read, since a register cannot be chosen by an index.
      float upper = number(i / 2 * 2, i % 2), lower = number(i / 2 * 2 + 1, i % 2);
      int column = chunk * CHUNK + 16 * step + i / 2 * 8 + thread % 4 * 2 + i % 2;
      if (column < p.columns) out[column] = token % 2 ? lower : upper;
    }
  }
}
