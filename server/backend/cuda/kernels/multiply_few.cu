// A product with a few items, as in decoding. It is bound by memory, so it keeps many loads in flight.
//
// A thread block takes one panel, and each warp one slice of it. A warp has its own stages, and so
// meets the others only at the end.

// Grid: groups of items; panels. There is a warp for each slice.
KERNEL(MOST_SLICES* WARP, BLOCKS) multiply_few(TensorProduct p) {
  if (p.groups) await_previous();
  Group group = group_of(p, blockIdx.x, TILE_ITEMS);
  if (group.count == 0) return;
  Fragments matrix = matrix_of(p, group);
  if (!matrix.records) return;
  const int columns = (TILE_ITEMS + MMA_ITEMS - 1) / MMA_ITEMS, stage_bytes = DEPTH * (input_bytes() + staged_bytes());
  const int warp = uniform(threadIdx.x / WARP), lane = threadIdx.x % WARP;
  const int first = warp * p.slice_chunks, end = uniform(min(first + p.slice_chunks, p.chunks));
  char *const stages = dynamic_shared() + warp * STAGES * stage_bytes, *const last = stages + (STAGES - 1) * stage_bytes;

  WeightCopier weights(panel_of(matrix, blockIdx.y, p.chunks), first, end);
  InputCopier<WARP> inputs(p, group);
  auto start_inputs = [&](char* stage, int chunk) {
#pragma unroll
    for (int i = 0; i < DEPTH; i++) {
      if (chunk + i < end) inputs.start(stage + i * input_bytes(), chunk + i, true);
    }
    commit_copies();
  };
  // The first weights are on their way while the kernels before this one make its input.
#pragma unroll
  for (int stage = 0; stage < STAGES - 1; stage++) weights.start(stages + stage * stage_bytes + DEPTH * input_bytes());
  await_previous();
#pragma unroll
  for (int stage = 0; stage < STAGES - 1; stage++) start_inputs(stages + stage * stage_bytes, first + stage * DEPTH);

  Sums sums = {};
  char *stage = stages, *spare = last;
#pragma unroll 1
  for (int chunk = first; chunk < end; chunk += DEPTH, spare = stage, stage = stage == last ? stages : stage + stage_bytes) {
    wait_copies(STAGES - 2);
    __syncwarp();
    if (int ahead = weights.chunk; ahead < end) {
      weights.start(spare + DEPTH * input_bytes()), start_inputs(spare, ahead);
    } else {
      commit_copies();
    }
    const char *records = stage + DEPTH * input_bytes(), *factors = records + DEPTH * record_bytes();
#pragma unroll
    for (int i = 0; i < DEPTH; i++) {
      if (i > 0 && chunk + i >= end) break;
      const int span = factor_offset(chunk + i) - factor_offset(chunk);
      multiply_chunk(records + i * record_bytes(), factors + span, stage + i * input_bytes(), columns, &sums, [] {});
    }
  }

  __syncwarp();
#pragma unroll
  for (int n = 0; n < columns; n++) ((float4*)stages)[n * WARP + lane] = make_float4(sums[n][0], sums[n][1], sums[n][2], sums[n][3]);
  __syncthreads();
  for (int n = warp; n < columns; n += blockDim.x / WARP) {
    join((const float4*)dynamic_shared() + n * WARP + lane, STAGES * stage_bytes / 16, blockDim.x / WARP, sums[0]);
    finish_panel(p, group, blockIdx.y, n * MMA_ITEMS, 1, sums);
  }
}
