// What the two kernels for products on tensor cores share.
//
// The columns are cut into slices, by their number alone. A slice is one chain of `mma` from zero, and
// an output is zero plus each slice in turn. The kernels differ only in who adds what, so the number
// of items chooses among them and never changes a bit.
//
// A stage of shared memory holds one chunk: `[item][64 numbers]`, and then each panel's record and
// factors. An item's 16-byte pieces are swizzled, so that `ldmatrix` finds eight items in eight banks.

CONSTANTS(TILE_ITEMS, WARP_PANELS, STAGES)

constexpr int ITEM_BYTES = 2 * CHUNK, ITEM_PIECES = ITEM_BYTES / 16;

INLINE int input_bytes() { return TILE_ITEMS * ITEM_BYTES; }
INLINE int staged_bytes() { return (record_bytes() + factor_bytes() + 127) / 128 * 128; }
INLINE int swizzled(unsigned item, unsigned piece) { return item * ITEM_BYTES + (piece ^ item % 8) * 16; }

// One thread's share of copying the inputs, in a team of so many threads.
template <int TEAM>
struct InputCopier {
  // The items that the team takes at once.
  static constexpr int ITEMS = TEAM / ITEM_PIECES;
  const uint4* input;
  // In pieces, which take half the registers that addresses would. An item that the group lacks is zeros.
  unsigned sources[4];
  bool is_present[4];

  INLINE int index(int copy) { return copy * ITEMS + threadIdx.x % TEAM / ITEM_PIECES; }

  __device__ __forceinline__ InputCopier(const TensorProduct& p, const Group& group) : input(p.input) {
#pragma unroll
    for (int copy = 0; copy * ITEMS < TILE_ITEMS; copy++) {
      is_present[copy] = index(copy) < group.count;
      int source = is_present[copy] ? item_of(p, group, index(copy)) : 0;
      if (p.groups) source /= p.items_per_input;
      sources[copy] = unsigned(source) * p.chunks * ITEM_PIECES + threadIdx.x % ITEM_PIECES;
    }
  }

  __device__ __forceinline__ void start(char* stage, unsigned chunk, bool is_wanted) const {
#pragma unroll
    for (int copy = 0; copy * ITEMS < TILE_ITEMS; copy++) {
      if (TILE_ITEMS < ITEMS && index(copy) >= TILE_ITEMS) continue;
      char* to = stage + swizzled(index(copy), threadIdx.x % ITEM_PIECES);
      copy_async(to, input + (sources[copy] + chunk * ITEM_PIECES), is_wanted && is_present[copy]);
    }
  }
};

// A warp starts to copy one chunk of one panel. One that is not wanted reads nothing.
INLINE void start_weights(char* staged, const Fragments& panel, unsigned chunk, bool is_wanted) {
  int own = threadIdx.x % WARP * 16;
  const char* record = panel.records + own + size_t(chunk) * record_bytes();
#pragma unroll
  for (int at = 0; at < record_bytes(); at += 16 * WARP) {
    if (at + 16 * WARP <= record_bytes() || at + own < record_bytes()) copy_async(staged + own + at, record + at, is_wanted);
  }
  if (own < factor_bytes()) copy_async(staged + own + record_bytes(), panel.factors + own + factor_offset(chunk), is_wanted);
}

// Adds one chunk to a warp's sums, for WARP_PANELS staged panels and `columns` columns of inputs.
// `meanwhile` runs once the tensor cores have something to do.
template <class Work>
INLINE void multiply_chunk(const char* staged, const char* inputs, int columns, Sums* sums, Work meanwhile) {
  int lane = threadIdx.x % WARP;
  Codes codes[2];
#pragma unroll
  for (int panel = 0; panel < WARP_PANELS; panel++) {
    const char* record = staged + panel * staged_bytes();
    codes[panel] = read_fragments(record, record + record_bytes(), lane);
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
      load_matrices(b, inputs + n * MMA_ITEMS * ITEM_BYTES + swizzled(lane % 8, 2 * step + lane / 8));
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
