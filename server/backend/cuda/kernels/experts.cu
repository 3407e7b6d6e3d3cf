// Routing for a mixture of experts. `picks`, `weights` and `outputs` are `[row][pick]`, with a row's
// picks in the order of their experts, which is also the order in which they are added.

// Grid: rows.
KERNEL(THREADS) route(Experts p) {
  __shared__ float scores[MOST_EXPERTS], weights[MOST_EXPERTS];
  __shared__ bool is_picked[MOST_EXPERTS];
  await_previous();
  for (int expert = threadIdx.x; expert < p.count; expert += THREADS) {
    scores[expert] = p.scores[size_t(blockIdx.x) * p.count + expert];
  }
  __syncthreads();
  for (int expert = threadIdx.x; expert < p.count; expert += THREADS) {
    unsigned long long own = rank_of(scores[expert], expert);
    float highest = minus_infinity();
    int ahead = 0;
    for (int other = 0; other < p.count; other++) {
      ahead += rank_of(scores[other], other) > own;
      highest = fmaxf(highest, scores[other]);
    }
    is_picked[expert] = ahead < p.used;
    weights[expert] = ahead < p.used || !p.renormalize ? exponential(scores[expert] - highest) : 0.0f;
  }
  __syncthreads();
  for (int expert = threadIdx.x; expert < p.count; expert += THREADS) {
    if (!is_picked[expert]) continue;
    int item = blockIdx.x * p.used;
    float total = 0.0f;
    for (int other = 0; other < p.count; other++) item += other < expert && is_picked[other], total += weights[other];
    p.picks[item] = expert;
    p.weights[item] = weights[expert] / total;
  }
}

// Where an expert's groups start, if the experts before it have `items`. Either bound leaves room for
// all of theirs, so that no expert needs another's count.
INLINE int first_group(const Experts& p, int expert, int items) { return min(items, items / p.group_items + expert); }

// A warp lists one expert's items by a prefix sum, and cuts them into groups. Grid: experts.
KERNEL(WARP) list_members(Experts p) {
  await_previous();
  int expert = blockIdx.x, lane = threadIdx.x, items = p.rows * p.used, count = 0, before = 0;
#pragma unroll 4
  for (int first = 0; first < items; first += WARP) {
    int pick = first + lane < items ? p.picks[first + lane] : p.count;
    unsigned own = __ballot_sync(~0u, pick == expert);
    if (pick == expert) p.members[expert * p.rows + count + __popc(own & ((1u << lane) - 1))] = first + lane;
    count += __popc(own), before += __popc(__ballot_sync(~0u, pick < expert));
  }
  if (lane == 0) p.counts[expert] = count;
  int first = first_group(p, expert, before), end = first_group(p, expert + 1, before + count);
  for (int group = first + lane; group < end; group += WARP) {
    int skipped = (group - first) * p.group_items;
    p.groups[group] = {expert, expert * p.rows + skipped, min(max(count - skipped, 0), p.group_items)};
  }
}

// Grid: rows, then columns.
KERNEL(THREADS) mix(Experts p) {
  await_previous();
  int column = blockIdx.y * THREADS + threadIdx.x, first = blockIdx.x * p.used;
  if (column >= p.width) return;
  float* out = p.residual + size_t(blockIdx.x) * p.width + column;
  float sum = *out;
  for (int item = first; item < first + p.used; item++) {
    sum = fmaf(p.outputs[size_t(item) * p.width + column], p.weights[item], sum);
  }
  *out = sum;
}
