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

// A block lists one expert's items, and cuts them into groups. Each warp counts a part of the items,
// and then lists its own after those of the warps before it. Grid: experts.
KERNEL(MOST_LISTERS) list_members(Experts p) {
  __shared__ int2 counts[MOST_LISTERS / WARP];
  await_previous();
  const int expert = blockIdx.x, warp = threadIdx.x / WARP, warps = blockDim.x / WARP, lane = threadIdx.x % WARP, items = p.rows * p.used;
  const int part = (items + warps - 1) / warps, start = warp * part, end = min(start + part, items);
  auto pick_at = [&](int item) { return item < end ? p.picks[item] : p.count; };
  int own = 0, earlier = 0;
#pragma unroll 4
  for (int first = start; first < end; first += WARP) {
    int pick = pick_at(first + lane);
    own += __popc(__ballot_sync(~0u, pick == expert)), earlier += __popc(__ballot_sync(~0u, pick < expert));
  }
  if (lane == 0) counts[warp] = {own, earlier};
  __syncthreads();
  int listed = 0, count = 0, before = 0;
  for (int other = 0; other < warps; other++) listed += other < warp ? counts[other].x : 0, count += counts[other].x, before += counts[other].y;
#pragma unroll 4
  for (int first = start; first < end; first += WARP) {
    bool is_member = pick_at(first + lane) == expert;
    unsigned members = __ballot_sync(~0u, is_member);
    if (is_member) p.members[expert * p.rows + listed + __popc(members & ((1u << lane) - 1))] = first + lane;
    listed += __popc(members);
  }
  if (threadIdx.x == 0) p.counts[expert] = count;
  const int first = first_group(p, expert, before), last = first_group(p, expert + 1, before + count);
  for (int group = first + threadIdx.x; group < last; group += blockDim.x) {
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
