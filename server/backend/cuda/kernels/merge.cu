// Ends attention for the rows whose segments were spread over thread blocks.

// A row of padding gets zeros. Grid: rows, then pairs of columns.
template <bool HAS_SINK>
INLINE void merge_pair(const FlashAttention p) {
  const Attention& shape = p.shape;
  int row = blockIdx.x, column = 2 * (blockIdx.y * THREADS + threadIdx.x), width = shape.heads * shape.head_size;
  int position = shape.positions[row], first_part = p.first_parts[row];
  await_previous();
  if (column >= width) return;
  if (position < 0) write_attended(p, row, column, 0.0f, 0.0f, 0.0f);
  if (first_part < 0) return;
  float maximum = minus_infinity(), total = 0.0f, low = 0.0f, high = 0.0f;
  if constexpr (HAS_SINK) start_at_sink(p, column / shape.head_size, maximum, total);
#pragma unroll 8
  for (int segment = first_seen(shape, position) / FLASH_SEGMENT; segment <= position / FLASH_SEGMENT; segment++) {
    const float* part = part_at(shape, first_part + segment, column / shape.head_size);
    float2 sums = *(const float2*)(part + column % shape.head_size), softmax = *(const float2*)(part + shape.head_size);
    Fold fold(maximum, softmax.x);
    total = fold(total, softmax.y), low = fold(low, sums.x), high = fold(high, sums.y);
  }
  write_attended(p, row, column, low, high, 1.0f / total);
}

KERNEL(THREADS) merge_segments(FlashAttention p) { merge_pair<false>(p); }
KERNEL(THREADS) merge_onto_sinks(FlashAttention p) { merge_pair<true>(p); }
