// Keys and values between the paged cache and a staging buffer.
//
// A block of the cache is a run of arrays, each `[32 positions][width]`. The staging buffer is
// `[position][array][width]`, which is the layout of an export.

struct Transfer {
  char *cache, *staged;
  // Where each array starts in a staged position, and last the size of one.
  const int* starts;
  // For each staged position, `32 * block + slot`.
  const unsigned* places;
  int arrays, positions, is_export;
};

template <class Unit>
INLINE void move_units(const Transfer& p, int start, int width, size_t stride) {
  int first = blockIdx.y * BLOCK_TOKENS, units = width / sizeof(Unit);
  for (int i = threadIdx.x; i < min(p.positions - first, BLOCK_TOKENS) * units; i += THREADS) {
    int position = first + i / units;
    unsigned block = p.places[position] / BLOCK_TOKENS, slot = p.places[position] % BLOCK_TOKENS;
    Unit* cached = (Unit*)(p.cache + (block * stride + start) * BLOCK_TOKENS + slot * width) + i % units;
    Unit* staged = (Unit*)(p.staged + position * stride + start) + i % units;
    *(p.is_export ? staged : cached) = *(p.is_export ? cached : staged);
  }
}

// Grid: arrays; 32 positions.
KERNEL(THREADS) transfer_kv(Transfer p) {
  await_previous();
  int start = p.starts[blockIdx.x], width = p.starts[blockIdx.x + 1] - start, stride = p.starts[p.arrays];
  int alignment = start | width | stride;
  if (alignment % 16 == 0) {
    move_units<int4>(p, start, width, stride);
  } else if (alignment % 4 == 0) {
    move_units<int>(p, start, width, stride);
  } else {
    move_units<short>(p, start, width, stride);
  }
}
