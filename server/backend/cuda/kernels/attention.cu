// Causal attention over the paged cache of cache.cu, with no tensor cores and no rounding. What a row
// sums, and in what order, follows from its position alone.

INLINE float* part_of(const Attention& p, int row, int head, int split, int value_size) {
  return p.parts + ((size_t(row) * p.heads + head) * p.splits + split) * (value_size + 2);
}

INLINE float4 each_capped(float4 scores, float cap) {
  auto capped = [&](float score) { return soft_capped(score, cap, 1.0f / cap); };
  return {capped(scores.x), capped(scores.y), capped(scores.z), capped(scores.w)};
}

static_assert(QUERIES * WARP == THREADS, "a warp takes each query's softmax");

// Grid: rows; up to QUERIES heads of one KV head; splits.
template <bool IS_ANY>
INLINE void attend_split(const Attention& p, const int& value_size, const float* row_scales, float cap, const PictureEnds& picture) {
  __shared__ float4 queries[IS_ANY ? LARGEST_HEAD : USUAL_HEAD], weights[SEGMENT], rescales;
  __shared__ float partials[QUERIES * 8][THREADS + 1];
  await_previous();
  int row = blockIdx.x, last = p.positions[row], first = first_seen(p, last, picture, row);
  if (picture.lasts) last = picture.lasts[row];
  int first_start = (first / SEGMENT + blockIdx.z) * SEGMENT;
  if (first_start > last) return;
  int group = p.heads / p.kv_heads, passes = (group + QUERIES - 1) / QUERIES;
  int kv_head = blockIdx.y / passes, skipped = blockIdx.y % passes * QUERIES;
  int first_head = kv_head * group + skipped, heads = min(QUERIES, group - skipped);
  int own = threadIdx.x / WARP, lane = threadIdx.x % WARP;
  int pieces = value_size / 8, key_pieces = IS_ANY ? p.head_size / 8 : pieces, phases = THREADS / pieces;
  int piece = threadIdx.x % pieces, phase = threadIdx.x / pieces;

  const float* query = p.query + (size_t(row) * p.heads + first_head + min(own, heads - 1)) * p.head_size;
  for (int i = lane; i < p.head_size; i += WARP) ((float*)&queries[i])[own] = turned(p, row, query, i) * (IS_ANY ? scale_of(p, row, row_scales) : p.scale);

  float maximum = minus_infinity(), total = 0.0f, x[8];
  float4 sums[8] = {};
  auto add = [](float4 a, float b, float4 sum) {
    return float4{fmaf(a.x, b, sum.x), fmaf(a.y, b, sum.y), fmaf(a.z, b, sum.z), fmaf(a.w, b, sum.w)};
  };
  for (int start = first_start; start <= last; start += SPLITS * SEGMENT) {
    __syncthreads();
    // A thread scores one position.
    float4 scores = {minus_infinity(), minus_infinity(), minus_infinity(), minus_infinity()};
    if (int position = start + threadIdx.x; position >= first && position <= last) {
      Side keys = side_of(p, row, position, kv_head, true);
      scores = {};
#pragma unroll 2
      for (int at = 0; at < key_pieces; at++) {
        read_piece(keys, position % BLOCK_TOKENS, at, x);
#pragma unroll
        for (int i = 0; i < 8; i++) scores = add(queries[8 * at + i], x[i], scores);
      }
      if (IS_ANY && cap != 0.0f) scores = each_capped(scores, cap);
    }
    weights[threadIdx.x] = scores;
    __syncthreads();

    // A warp turns one query's scores into weights.
    if (own < heads) {
      float highest = maximum, sum = 0.0f;
      for (int i = lane; i < SEGMENT; i += WARP) highest = fmaxf(highest, ((float*)&weights[i])[own]);
      highest = warp_max(highest);
      for (int i = lane; i < SEGMENT; i += WARP) {
        float& weight = ((float*)&weights[i])[own];
        weight = exponential(weight - highest);
        sum += weight;
      }
      float rescale = exponential(maximum - highest);
      total = fmaf(total, rescale, warp_sum(sum));
      maximum = highest;
      if (lane == 0) ((float*)&rescales)[own] = rescale;
    }
    __syncthreads();

    // A thread adds one piece of some of the values.
    if (phase >= phases) continue;
    float4 by = rescales;
#pragma unroll
    for (int i = 0; i < 8; i++) sums[i] = {sums[i].x * by.x, sums[i].y * by.y, sums[i].z * by.z, sums[i].w * by.w};
#pragma unroll 2
    for (int position = max(start, first) + phase; position <= min(start + SEGMENT - 1, last); position += phases) {
      read_piece(side_of(p, row, position, kv_head, false), position % BLOCK_TOKENS, IS_ANY ? key_pieces - pieces + piece : piece, x);
#pragma unroll
      for (int i = 0; i < 8; i++) sums[i] = add(weights[position - start], x[i], sums[i]);
    }
  }

#pragma unroll
  for (int i = 0; i < 8; i++) {
    partials[i][threadIdx.x] = sums[i].x, partials[8 + i][threadIdx.x] = sums[i].y;
    partials[16 + i][threadIdx.x] = sums[i].z, partials[24 + i][threadIdx.x] = sums[i].w;
  }
  __syncthreads();
  if (own >= heads) return;
  float* part = part_of(p, row, first_head + own, blockIdx.z, value_size);
  for (int i = lane; i < value_size; i += WARP) {
    float sum = 0.0f;
    for (int from = 0; from < phases; from++) sum += partials[8 * own + i % 8][from * pieces + i / 8];
    part[i] = sum;
  }
  if (lane == 0) part[value_size] = maximum, part[value_size + 1] = total;
}

KERNEL(THREADS, 3) attend(Attention p) { attend_split<false>(p, p.head_size, nullptr, 0.0f, {}); }
KERNEL(THREADS, 2) attend_any(AnyAttention p) { attend_split<true>(p.shape, p.value_size, p.row_scales, p.cap, p.picture); }

// Merges the splits in order. A row of padding gets zeros. Grid: rows, then columns.
INLINE void merge_row(const Attention& p, int size, const float* sinks, const PictureEnds& picture) {
  await_previous();
  int row = blockIdx.x, last = p.positions[row], width = p.heads * size;
  int splits = last < 0 ? 0 : min((picture.lasts ? picture.lasts[row] : last) / SEGMENT - first_seen(p, last, picture, row) / SEGMENT + 1, SPLITS);
  int column = blockIdx.y * THREADS + threadIdx.x;
  size_t at = size_t(row) * width + column;
  if (column < width) {
    int head = column / size;
    float highest = sinks ? sinks[head] : minus_infinity(), total = 0.0f, sum = 0.0f;
    for (int split = 0; split < splits; split++) highest = fmaxf(highest, part_of(p, row, head, split, size)[size]);
    if (sinks) total = exponential(sinks[head] - highest);
    for (int split = 0; split < splits; split++) {
      const float* part = part_of(p, row, head, split, size);
      float weight = exponential(part[size] - highest);
      total = fmaf(part[size + 1], weight, total);
      sum = fmaf(part[column % size], weight, sum);
    }
    p.out[at] = last < 0 ? 0.0f : sum * (1.0f / total);
  }
  if (!p.quantized) return;
  __syncthreads();
  if (column < width && column % 32 == 0) p.quantized[at / 32] = quantized_unit(p.out + at);
}

KERNEL(THREADS) merge_splits(Attention p) { merge_row(p, p.head_size, nullptr, {}); }
KERNEL(THREADS) merge_any_splits(AnyAttention p) { merge_row(p.shape, p.value_size, p.sinks, p.picture); }
