// A product with many items on Hopper.
//
// A tile is TILE_ITEMS items by four panels for each of WARPGROUPS, which multiply with `wgmma`. One
// more warpgroup only copies. A thread block takes one tile after another, so the next one's copies
// run while this one is finished. Where tiles would leave the GPU idle, each slice is a task of its
// own, and join.cu adds them.
//
// A stage holds up to DEPTH chunks of one slice. Shared memory is
//   `[stage][chunk][item][64 numbers]`, `[stage][panel][records, factors]`, `[full, empty][stage]`

// GATHERS is for experts, whose items do not lie together. The registers are each thread's, once
// they are shared out. With one multiplying warpgroup, there are enough without that.
CONSTANTS(WARPGROUPS, GATHERS, COPIER_REGISTERS, MULTIPLIER_REGISTERS)

// Groups of items that go through all panels together, so that their inputs stay in the L2 cache.
constexpr int BAND = 8;
constexpr int WARPGROUP_PANELS = WARPGROUP / WARP;
// A copying warp takes one warpgroup's weights. The last takes the inputs, or the last two gather them.
constexpr int GATHERING_THREADS = 2 * WARP;

INLINE int tile_panels() { return WARPGROUPS * WARPGROUP_PANELS; }

// One warp's place among the stages.
struct Ring {
  int stage = 0, parity = 0;

  INLINE char* weights_of(int stage, int panel) {
    return dynamic_shared() + DEPTH * (STAGES * input_bytes() + (stage * tile_panels() + panel) * staged_bytes());
  }
  INLINE Barrier* full_of(int stage) { return (Barrier*)weights_of(STAGES, 0) + stage; }

  __device__ __forceinline__ char* inputs(int chunk) const { return dynamic_shared() + (stage * DEPTH + chunk) * input_bytes(); }
  __device__ __forceinline__ char* weights(int panel) const { return weights_of(stage, panel); }
  __device__ __forceinline__ Barrier* full() const { return full_of(stage); }
  __device__ __forceinline__ Barrier* empty() const { return full_of(STAGES + stage); }
  __device__ __forceinline__ void advance() { stage = next_stage(stage), parity ^= stage == 0; }
};

// Some chunks of one tile.
struct Task {
  Group group;
  Fragments matrix;
  int first_panel, slice, first, end;
};

template <class Work>
INLINE void each_task(const TensorProduct& p, Work work) {
  const unsigned splits = p.partials ? slices_of(p) : 1, down = (p.panels + tile_panels() - 1) / tile_panels();
#pragma unroll 1
  for (unsigned index = blockIdx.x; index < p.group_count * down * splits; index += gridDim.x) {
    unsigned tile = index / splits, first_group = tile / (BAND * down) * BAND, within = tile % (BAND * down);
    unsigned width = min(unsigned(BAND), p.group_count - first_group);
    Group group = group_of(p, first_group + within % width, TILE_ITEMS);
    if (group.count == 0) continue;
    int slice = index % splits, first = slice * p.slice_chunks, end = p.partials ? min(first + p.slice_chunks, p.chunks) : p.chunks;
    Task task = {group, GATHERS ? p.experts[group.expert] : p.matrix, int(within / width) * tile_panels(), slice, first, end};
    if (task.matrix.records) work(task);
  }
}

// Gives `fill` the first chunk and the number of chunks for each stage of a task, once it is empty.
template <class Fill>
INLINE void each_stage(const TensorProduct& p, const Task& task, Ring& ring, Fill fill) {
#pragma unroll 1
  for (int chunk = task.first, slice_end = chunk; chunk < task.end; ring.advance()) {
    if (chunk == slice_end) slice_end = min(chunk + p.slice_chunks, task.end);
    int count = DEPTH == 1 ? 1 : min(DEPTH, slice_end - chunk);
    await_phase(ring.empty(), ring.parity ^ 1);
    fill(chunk, count);
    chunk += count;
  }
}

// Starting a copy is slow enough to hold up the tensor cores, so little is worked out for each.
INLINE void copy_weights(const TensorProduct& p, int warpgroup) {
  const size_t panel_records = size_t(p.chunks) * record_bytes(), panel_factors = size_t(spans_in(p.chunks)) * span_bytes();
  Ring ring;
  each_task(p, [&](const Task& task) {
    const int first = task.first_panel + warpgroup * WARPGROUP_PANELS, left = p.panels - first;
    const Fragments panel = panel_of(task.matrix, first, p.chunks);
    each_stage(p, task, ring, [&](int chunk, int count) {
      if (!is_elected()) return;
      const int records = count * record_bytes(), factors = factor_bytes(chunk, count);
      const Fragments from = {panel.records + chunk * record_bytes(), panel.factors + factor_offset(chunk)};
      auto copy = [&](int index) {
        char* to = ring.weights(warpgroup * WARPGROUP_PANELS) + index * DEPTH * staged_bytes();
        copy_bulk(to, from.records + index * panel_records, records, ring.full());
        if (factor_bytes()) copy_bulk(to + DEPTH * record_bytes(), from.factors + index * panel_factors, factors, ring.full());
      };
      if (left >= WARPGROUP_PANELS) {
        arrive_expecting(ring.full(), WARPGROUP_PANELS * (records + factors));
        return copy(0), copy(1), copy(2), copy(3);
      }
      arrive_expecting(ring.full(), max(left, 0) * (records + factors));
#pragma unroll 1
      for (int index = 0; index < left; index++) copy(index);
    });
  });
}

// The lines of items that the group lacks keep whatever they held, which reaches no output.
INLINE void copy_inputs(const TensorProduct& p) {
  Ring ring;
  each_task(p, [&](const Task& task) {
    each_stage(p, task, ring, [&](int chunk, int count) {
      if (!is_elected()) return;
      arrive_expecting(ring.full(), count * task.group.count * LINE_BYTES);
#pragma unroll
      for (int index = 0; index < DEPTH; index++) {
        const uint4* lines = p.input + (size_t(chunk + index) * p.input_rows + task.group.first) * LINE_PIECES;
        if (index < count) copy_bulk(ring.inputs(index), lines, task.group.count * LINE_BYTES, ring.full());
      }
    });
  });
}

INLINE void gather_inputs(const TensorProduct& p) {
  Ring ring;
  each_task(p, [&](const Task& task) {
    InputCopier<GATHERING_THREADS> inputs(p, task.group);
    each_stage(p, task, ring, [&](int chunk, int count) {
#pragma unroll 1
      for (int index = 0; index < count; index++) inputs.start(ring.inputs(index), chunk + index, true);
      arrive_after_copies(ring.full());
    });
  });
  commit_copies(), wait_copies(0);
}

// One slice's sums. Half a chunk is widened while the tensor cores have the half before it.
INLINE void multiply_slice(Ring& ring, int warp, int first, int end, Sums& sums) {
  const int columns = TILE_ITEMS / MMA_ITEMS, lane = threadIdx.x % WARP;
#pragma unroll
  for (int i = 0; i < 4 * columns; i++) sums[i / 4][i % 4] = 0.0f;
  hold(columns, sums);
  unsigned a[STEPS][4];
  Barrier* finished = nullptr;
#pragma unroll 1
  for (int chunk = first, within = 0; chunk < end; chunk++) {
    if (within == 0) await_phase(ring.full(), ring.parity);
    if (within == 0 && GATHERS) fence_async();
    const char *staged = ring.weights(warp), *factors = staged + DEPTH * record_bytes();
    factors += factor_offset(chunk) - factor_offset(chunk - within);
    Codes codes = read_operand(staged + within * record_bytes(), factors, lane);
#pragma unroll
    for (int half = 0; half < STEPS; half += 2) {
      // Levels of a byte take so many registers that each half reads its own.
      if (half > 0 && has_byte_levels()) codes = read_operand(staged + within * record_bytes(), factors, lane);
      wait_wgmma(1);
      if (half > 0 && within == 0 && chunk > first) arrive(finished);
#pragma unroll
      for (int step = half; step < half + 2; step++) widen_step(codes, step, a[step]), hold(a[step]);
      open_wgmma();
#pragma unroll
      for (int step = half; step < half + 2; step++) wgmma(OPERAND == BF16, columns, sums, a[step], lines_at(ring.inputs(within)) + 2 * step);
      commit_wgmma();
    }
    finished = ring.empty();
    within = DEPTH == 1 || within + 1 == DEPTH || chunk + 1 == end ? 0 : within + 1;
    if (within == 0) ring.advance();
  }
  wait_wgmma(0);
  hold(columns, sums);
  arrive(finished);
}

// All blocks finish at about the same time, and would otherwise all wait for memory then.
INLINE void prefetch_addends(const TensorProduct& p, const Group& group, int panel) {
  if (GATHERS || p.finish != ADD || p.partials || panel >= p.panels) return;
#pragma unroll 1
  for (int index = threadIdx.x % WARP; index < group.count; index += WARP) {
    prefetch_to_l2(p.first.out + size_t(group.first + index) * p.first.width + panel * MMA_ROWS);
  }
}

INLINE void multiply_tasks(const TensorProduct& p, int warp) {
  const int columns = TILE_ITEMS / MMA_ITEMS;
  Ring ring;
  each_task(p, [&](const Task& task) {
    Sums totals, sums;
#pragma unroll
    for (int i = 0; i < 4 * columns; i++) totals[i / 4][i % 4] = 0.0f;
#pragma unroll 1
    for (int chunk = task.first; chunk < task.end; chunk += p.slice_chunks) {
      if (chunk + p.slice_chunks >= task.end) prefetch_addends(p, task.group, task.first_panel + warp);
      multiply_slice(ring, warp, chunk, min(chunk + p.slice_chunks, task.end), sums);
#pragma unroll
      for (int i = 0; i < 4 * columns; i++) totals[i / 4][i % 4] += sums[i / 4][i % 4];
    }
    int panel = task.first_panel + warp;
    if (panel >= p.panels) return;
    if (p.partials) return write_partials(p, task.group, panel, task.slice, 0, columns, totals);
    // In parts, as finishing takes registers of its own for each item.
    const int part = min(columns, MULTIPLIER_REGISTERS >= 200 ? 8 : 4);
#pragma unroll
    for (int first = 0; first < columns; first += part) {
#pragma unroll
      for (int i = 0; i < 4 * part; i++) sums[i / 4][i % 4] = totals[first + i / 4][i % 4];
      finish_panel(p, task.group, panel, first * MMA_ITEMS, part, sums);
    }
  });
}

// Grid: as many blocks as the GPU holds at once.
KERNEL((WARPGROUPS + 1) * WARPGROUP, BLOCKS) multiply_warpgroups(TensorProduct p) {
  const int warp = uniform(threadIdx.x / WARP), copier = warp - tile_panels();
  if (!GATHERS) p.groups = nullptr;
  if (threadIdx.x < STAGES) {
    init_barrier(Ring::full_of(threadIdx.x), WARPGROUPS + (GATHERS ? GATHERING_THREADS : 1));
    // Every lane reads a stage, so every lane says when it is done.
    init_barrier(Ring::full_of(STAGES + threadIdx.x), WARPGROUPS * WARPGROUP);
    fence_async();
  }
  __syncthreads();
  // The first weights are on their way while the kernels before this one make its input.
  if (GATHERS || copier < 0 || copier >= WARPGROUPS) await_previous();
  if (copier < 0) {
    if (WARPGROUPS > 1) TAKE_REGISTERS(MULTIPLIER_REGISTERS);
    multiply_tasks(p, warp);
  } else {
    if (WARPGROUPS > 1) GIVE_REGISTERS(COPIER_REGISTERS);
    if (copier < WARPGROUPS) {
      copy_weights(p, copier);
    } else if (GATHERS) {
      gather_inputs(p);
    } else if (copier == WARPGROUP / WARP - 1) {
      copy_inputs(p);
    }
  }
}
