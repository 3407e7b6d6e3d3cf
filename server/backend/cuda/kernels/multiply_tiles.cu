// A product with many items, as in a prompt, on any GPU but Hopper.
//
// A thread block takes eight panels and TILE_ITEMS items. Each warp copies one panel, and multiplies
// WARP_PANELS of them by a like share of the items. It walks all slices, with a second set of sums,
// unless the tiles alone would leave the GPU idle: then each slice has a block, and join.cu adds them.

// Grid: groups of items, so that blocks that share weights run together; tiles of panels; slices, or 1.
KERNEL(TILE_PANELS* WARP, BLOCKS) multiply_tiles(TensorProduct p) {
  await_previous();
  Group group = group_of(p, blockIdx.x, TILE_ITEMS);
  if (group.count == 0) return;
  Fragments matrix = matrix_of(p, group);
  if (!matrix.records) return;
  const int columns = TILE_ITEMS / MMA_ITEMS / WARP_PANELS, stage_bytes = input_bytes() + TILE_PANELS * staged_bytes();
  int warp = uniform(threadIdx.x / WARP), first_panel = blockIdx.y * TILE_PANELS;
  int own_panel = warp / WARP_PANELS * WARP_PANELS, own_item = warp % WARP_PANELS * columns * MMA_ITEMS;
  bool is_split = p.partials, is_busy = first_panel + own_panel < p.panels && own_item < group.count;
  int chunk = blockIdx.z * p.slice_chunks, end = is_split ? min(chunk + p.slice_chunks, p.chunks) : p.chunks;
  char* stages = dynamic_shared();

  WeightCopier weights(panel_of(matrix, min(first_panel + warp, p.panels - 1), p.chunks), chunk, end);
  InputCopier<TILE_PANELS * WARP> inputs(p, group);
  // Its instructions lie among the products.
  auto start = [&](int stage, int chunk) {
    weights.start(stages + stage * stage_bytes + input_bytes() + warp * staged_bytes());
    inputs.start(stages + stage * stage_bytes, chunk, chunk < end);
    commit_copies();
  };
#pragma unroll 1
  for (int stage = 0; stage < STAGES - 1; stage++) start(stage, chunk + stage);

#define EACH_SUM                                                     \
  _Pragma("unroll") for (int m = 0; m < WARP_PANELS; m++)            \
  _Pragma("unroll") for (int n = 0; n < columns; n++)                \
  _Pragma("unroll") for (int i = 0; i < 4; i++)
  Sums totals[2], sums[2];
  EACH_SUM totals[m][n][i] = 0.0f;
#pragma unroll 1
  for (int stage = 0, spare = STAGES - 1; chunk < end;) {
    EACH_SUM sums[m][n][i] = 0.0f;
#pragma unroll 1
    for (int slice_end = min(chunk + p.slice_chunks, end); chunk < slice_end; chunk++, spare = stage, stage = next_stage(stage)) {
      wait_copies(STAGES - 2);
      __syncthreads();
      auto refill = [&] { start(spare, chunk + STAGES - 1); };
      const char *staged = stages + stage * stage_bytes, *records = staged + input_bytes() + own_panel * staged_bytes();
      is_busy ? multiply_chunk(records, records + record_bytes(), staged + own_item * LINE_BYTES, columns, sums, refill) : refill();
    }
    EACH_SUM totals[m][n][i] += sums[m][n][i];
  }
#undef EACH_SUM
  wait_copies(0);

#pragma unroll
  for (int m = 0; m < WARP_PANELS; m++) {
    int panel = first_panel + own_panel + m;
    if (!is_busy || panel >= p.panels) continue;
    if (is_split) {
      write_partials(p, group, panel, blockIdx.z, own_item, columns, totals[m]);
    } else {
      finish_panel(p, group, panel, own_item, columns, totals[m]);
    }
  }
}
