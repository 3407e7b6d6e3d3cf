// Ends a product whose slices had thread blocks of their own.

// A warp takes one column of one panel. Grid: columns; panels, one for each warp.
KERNEL(THREADS) join_slices(TensorProduct p) {
  await_previous();
  int panel = (blockIdx.y * THREADS + threadIdx.x) / WARP;
  if (panel >= p.panels) return;
  Sums sums;
  join(partials_of(p, blockIdx.x, panel), WARP, slices_of(p), sums[0]);
  finish_panel(p, group_of(p, blockIdx.x, MMA_ITEMS), panel, 0, 1, sums);
}
