// What the kernels for products on tensor cores share.
//
// The columns are cut into slices, by their number alone. A slice is one chain of `mma` from zero, and
// an output is zero plus each slice in turn. The kernels differ only in who adds what, so the number
// of items chooses among them and never changes a bit.
//
// A stage of shared memory holds up to DEPTH chunks. Each has a swizzled line for each item, so that
// `ldmatrix` finds eight items in eight banks. Each panel has its records there, and then their factors.

// BLOCKS share a multiprocessor.
CONSTANTS(TILE_ITEMS, WARP_PANELS, STAGES, DEPTH, BLOCKS)

constexpr int LINE_PIECES = LINE_BYTES / 16;

INLINE int input_bytes() { return TILE_ITEMS * LINE_BYTES; }
INLINE int staged_bytes() { return (record_bytes() + factor_bytes() + 127) / 128 * 128; }

// One thread's share of copying the inputs, in a team of so many threads.
template <int TEAM>
struct InputCopier {
  // The items that the team takes at once.
  static constexpr int ITEMS = TEAM / LINE_PIECES, MOST_COPIES = 16;
  const uint4* input;
  // In pieces, which take half the registers that addresses would.
  unsigned chunk_pieces, sources[MOST_COPIES];
  // An item that the group lacks is zeros.
  bool is_present[MOST_COPIES];

  INLINE int index(int copy) { return copy * ITEMS + threadIdx.x % TEAM / LINE_PIECES; }

  __device__ __forceinline__ InputCopier(const TensorProduct& p, const Group& group)
      : input(p.input), chunk_pieces(p.input_rows * LINE_PIECES) {
#pragma unroll
    for (int copy = 0; copy * ITEMS < TILE_ITEMS; copy++) {
      is_present[copy] = index(copy) < group.count;
      int source = is_present[copy] ? item_of(p, group, index(copy)) : 0;
      if (p.groups) source /= p.items_per_input;
      sources[copy] = swizzled(source, threadIdx.x % LINE_PIECES) / 16;
    }
  }

  __device__ __forceinline__ void start(char* stage, unsigned chunk, bool is_wanted) const {
#pragma unroll
    for (int copy = 0; copy * ITEMS < TILE_ITEMS; copy++) {
      if (TILE_ITEMS < ITEMS && index(copy) >= TILE_ITEMS) continue;
      char* to = stage + swizzled(index(copy), threadIdx.x % LINE_PIECES);
      copy_async(to, input + (sources[copy] + chunk * chunk_pieces), is_wanted && is_present[copy]);
    }
  }
};

// One lane's share of copying a panel, chunk after chunk.
struct WeightCopier {
  const char *records, *factors;
  int chunk, end;

  INLINE int own() { return threadIdx.x % WARP * 16; }

  __device__ __forceinline__ WeightCopier(const Fragments& panel, int first, int end)
      : records(panel.records + own() + first * record_bytes()), factors(panel.factors + own() + factor_offset(first)), chunk(first), end(end) {}

  // Starts to copy up to DEPTH more, or none.
  __device__ __forceinline__ void start(char* staged) {
    auto copy = [&](char* to, const char* from, int bytes, int most) {
#pragma unroll
      for (int at = 0; at < most; at += 16 * WARP) {
        if (own() < bytes - at) copy_async(to + own() + at, from + at);
      }
    };
    const int count = min(DEPTH, end - chunk);
    copy(staged, records, count * record_bytes(), DEPTH * record_bytes());
    copy(staged + DEPTH * record_bytes(), factors, count > 0 ? factor_bytes(chunk, DEPTH == 1 ? 1 : count) : 0, DEPTH * factor_bytes());
    records += DEPTH * record_bytes(), factors += factor_offset(chunk + DEPTH) - factor_offset(chunk), chunk += DEPTH;
  }
};

// Adds one chunk to a warp's sums, for WARP_PANELS staged panels and `columns` columns of inputs.
// `meanwhile` runs once the tensor cores have something to do.
template <class Work>
INLINE void multiply_chunk(const char* records, const char* factors, const char* inputs, int columns, Sums* sums, Work meanwhile) {
  int lane = threadIdx.x % WARP;
  Codes codes[2];
#pragma unroll
  for (int panel = 0; panel < WARP_PANELS; panel++) {
    codes[panel] = read_operand(records + panel * staged_bytes(), factors + panel * staged_bytes(), lane);
  }
  // One `ldmatrix` gives a column's inputs for two steps.
#pragma unroll
  for (int step = 0; step < STEPS; step += 2) {
    unsigned a[2][2][4], b[4];
#pragma unroll
    for (int panel = 0; panel < WARP_PANELS; panel++) {
      widen_step(codes[panel], step, a[panel][0]);
      widen_step(codes[panel], step + 1, a[panel][1]);
    }
#pragma unroll
    for (int n = 0; n < columns; n++) {
      load_matrices(b, inputs + n * MMA_ITEMS * LINE_BYTES + swizzled(lane % min(TILE_ITEMS, 8), 2 * step + lane / 8));
#pragma unroll
      for (int i = 0; i < 2 * WARP_PANELS; i++) {
        int panel = i % WARP_PANELS, next = i / WARP_PANELS;
        mma(OPERAND, sums[panel][n], a[panel][next], b[2 * next], b[2 * next + 1]);
      }
      if (step == 0 && n == columns / 2) meanwhile();
    }
  }
}

INLINE int next_stage(int stage) { return stage == STAGES - 1 ? 0 : stage + 1; }

// Null for an expert that another launch takes.
INLINE Fragments matrix_of(const TensorProduct& p, const Group& group) {
  return p.experts ? p.experts[group.expert] : p.matrix;
}
