// What only a vision tower does to rows of floats.

// As in src/stage/tower.rs.
struct MeanOfRows {
  const float* input;
  float* out;
  int width, merged;
};

// Grid: merged rows, then columns.
KERNEL(THREADS) mean_of_rows(MeanOfRows p) {
  await_previous();
  int column = blockIdx.y * THREADS + threadIdx.x;
  if (column >= p.width) return;
  const float* x = p.input + size_t(blockIdx.x) * p.merged * p.width + column;
  float sum = x[0];
  for (int row = 1; row < p.merged; row++) sum += x[size_t(row) * p.width];
  p.out[size_t(blockIdx.x) * p.width + column] = sum * (1.0f / p.merged);
}

// As `narrow` to F16, but each row is first divided by the least power of two that brings it below
// 2^15. That is its scale. Grid: rows.
KERNEL(THREADS) narrow_to_fit(NarrowToFit p) {
  __shared__ float partials[THREADS / WARP];
  await_previous();
  const int width = p.rows.width;
  const float* x = p.rows.input + size_t(blockIdx.x) * width;
  float largest = 0.0f;
#pragma unroll 4
  for (int i = threadIdx.x; i < width; i += THREADS) largest = fmaxf(largest, fabsf(x[i]));
  largest = warp_max(largest);
  if (threadIdx.x % WARP == 0) partials[threadIdx.x / WARP] = largest;
  __syncthreads();
  for (float partial : partials) largest = fmaxf(largest, partial);
  const int excess = max((__float_as_int(largest) >> 23) - 127 - 14, 0);
  if (threadIdx.x == 0) p.scales[blockIdx.x] = __int_as_float((127 + excess) << 23);
  auto at = [&](int i) { return i < width ? x[i] * __int_as_float((127 - excess) << 23) : 0.0f; };
#pragma unroll 2
  for (int column = 2 * threadIdx.x; column < (width + CHUNK - 1) / CHUNK * CHUNK; column += 2 * THREADS) {
    *(unsigned*)narrowed_at(p.rows.narrowed, blockIdx.x, column) = narrow_pair(F16, at(column), at(column + 1));
  }
}
