// Other ways to fill the lists of experts.cu, and to add the experts' outputs.

struct AnyExperts {
  Experts shape;
  // For each expert: what its rank gains, a factor for its weight, and a bias for its output. The
  // last two may be null.
  const float *rank_biases, *scales, *down_biases;
  int bias_stride, groups, used_groups;
};

// The sum of the two highest of so many ranks.
INLINE float best_two(const float* ranks, int count) {
  float first = minus_infinity(), second = minus_infinity();
  for (int i = 0; i < count; i++) second = fmaxf(second, fminf(first, ranks[i])), first = fmaxf(first, ranks[i]);
  return first + second;
}

// `rank_of` orders any numbers, so a row picks exactly `used` experts even among NaN. Grid: rows.
KERNEL(THREADS) route_by_sigmoid(AnyExperts any) {
  __shared__ float weights[MOST_EXPERTS], ranks[MOST_EXPERTS], group_ranks[MOST_EXPERTS / 2];
  __shared__ unsigned long long orders[MOST_EXPERTS];
  __shared__ bool is_picked[MOST_EXPERTS];
  const Experts& p = any.shape;
  const int each = p.count / any.groups;
  await_previous();
  for (int expert = threadIdx.x; expert < p.count; expert += THREADS) {
    weights[expert] = sigmoid(p.scores[size_t(blockIdx.x) * p.count + expert]);
    ranks[expert] = weights[expert] + any.rank_biases[expert];
  }
  __syncthreads();
  for (int group = threadIdx.x; group < any.groups; group += THREADS) group_ranks[group] = best_two(ranks + group * each, each);
  __syncthreads();
  for (int expert = threadIdx.x; expert < p.count; expert += THREADS) {
    unsigned long long own = rank_of(group_ranks[expert / each], expert / each);
    int ahead = 0;
    for (int other = 0; other < any.groups; other++) ahead += rank_of(group_ranks[other], other) > own;
    orders[expert] = ahead < any.used_groups ? rank_of(ranks[expert], expert) : 0;
  }
  __syncthreads();
  for (int expert = threadIdx.x; expert < p.count; expert += THREADS) {
    int ahead = 0;
    for (int other = 0; other < p.count; other++) ahead += orders[other] > orders[expert];
    is_picked[expert] = ahead < p.used;
  }
  __syncthreads();
  for (int expert = threadIdx.x; expert < p.count; expert += THREADS) {
    if (!is_picked[expert]) continue;
    int item = blockIdx.x * p.used;
    float total = 0.0f;
    for (int other = 0; other < p.count; other++) {
      if (is_picked[other]) item += other < expert, total += weights[other];
    }
    p.picks[item] = expert;
    p.weights[item] = p.renormalize ? weights[expert] / (total + 1e-20f) : weights[expert];
  }
}

// Lists heads as experts that every row picks. Grid: heads, then rows.
KERNEL(THREADS) list_heads(Experts p) {
  await_previous();
  const int head = blockIdx.x, row = blockIdx.y * THREADS + threadIdx.x, item = row * p.count + head;
  if (row >= p.rows) return;
  p.picks[item] = head, p.members[head * p.rows + row] = item;
  if (row == 0) p.counts[head] = p.rows;
  if (row % p.group_items) return;
  const int groups = (p.rows + p.group_items - 1) / p.group_items;
  p.groups[head * groups + row / p.group_items] = {head, head * p.rows + row, min(p.rows - row, p.group_items)};
}

// Grid: rows, then columns.
KERNEL(THREADS) mix_any(AnyExperts any) {
  const Experts& p = any.shape;
  await_previous();
  int column = blockIdx.y * THREADS + threadIdx.x, first = blockIdx.x * p.used;
  if (column >= p.width) return;
  float* out = p.residual + size_t(blockIdx.x) * p.width + column;
  float sum = *out;
  for (int item = first; item < first + p.used; item++) {
    float output = p.outputs[size_t(item) * p.width + column], weight = p.weights[item];
    if (any.down_biases) output += any.down_biases[size_t(p.picks[item]) * any.bias_stride + column];
    if (any.scales) weight *= any.scales[p.picks[item]];
    sum = fmaf(output, weight, sum);
  }
  *out = sum;
}
