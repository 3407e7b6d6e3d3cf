// A product with a few items, as in decoding. It is bound by memory, so it keeps many loads in flight.
//
// A thread block takes one panel, and each warp one slice of it. A warp has its own stages, and so
// meets the others only at the end.

// Grid: groups of items; panels. There is a warp for each slice.
KERNEL(MOST_SLICES* WARP, 2) multiply_few(TensorProduct p) {
  Group group = group_of(p, blockIdx.x, TILE_ITEMS);
  if (group.count == 0) return;
  Fragments matrix = matrix_of(p, group);
  if (!matrix.records) return;
  const int columns = TILE_ITEMS / MMA_ITEMS, stage_bytes = input_bytes() + staged_bytes();
  int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
  int first = warp * p.slice_chunks, end = min(first + p.slice_chunks, p.chunks);
  char* stages = dynamic_shared() + warp * STAGES * stage_bytes;

  Fragments panel = panel_of(matrix, blockIdx.y, p.chunks);
  InputCopier<WARP> inputs(p, group);
  auto start = [&](int stage, int chunk) {
    if (chunk < end) {
      start_weights(stages + stage * stage_bytes + input_bytes(), panel, chunk, true);
      inputs.start(stages + stage * stage_bytes, chunk, true);
    }
    commit_copies();
  };
#pragma unroll 1
  for (int stage = 0; stage < STAGES - 1; stage++) start(stage, first + stage);

  Sums sums = {};
#pragma unroll 1
  for (int chunk = first, stage = 0, spare = STAGES - 1; chunk < end; chunk++, spare = stage, stage = next_stage(stage)) {
    wait_copies(STAGES - 2);
    __syncwarp();
    start(spare, chunk + STAGES - 1);
    multiply_chunk(stages + stage * stage_bytes + input_bytes(), stages + stage * stage_bytes, columns, &sums, [] {});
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
