// An encoder's operations, on rows of floats. What a row sums, and in what order, follows from its
// own sequence alone. src/stage/encoder.rs and src/texts.rs have the same structs and constants.

constexpr int ENCODER_QUERIES = 32, ENCODER_KEYS = 64;
// A wider head is taken this many dimensions at a time.
constexpr int ENCODER_DIMENSIONS = 64;
// A maximum starts here and not at minus infinity, since a window may hide a whole tile from a query.
constexpr float LOWEST_SCORE = -3.0e38f;

struct Places {
  float* value;
  const float *position_table, *type_table;
  // For each row: its position, and whether it is in the second text of a pair.
  const int *positions, *texts;
  int width, last_type;
};

// Grid: rows, then columns.
KERNEL(THREADS) add_places(Places p) {
  await_previous();
  int column = blockIdx.y * THREADS + threadIdx.x, position = p.positions[blockIdx.x];
  if (column >= p.width) return;
  int type = min(p.texts[blockIdx.x], p.last_type);
  float& x = p.value[size_t(blockIdx.x) * p.width + column];
  x = x + p.type_table[type * p.width + column] + p.position_table[size_t(position) * p.width + column];
}

struct LayerNorm {
  float* value;
  const float *weight, *bias;
  int rows, width;
  float epsilon;
};

// A warp takes a row. Grid: rows, in whole thread blocks.
KERNEL(THREADS) layer_norm(LayerNorm p) {
  await_previous();
  int row = (blockIdx.x * THREADS + threadIdx.x) / WARP, lane = threadIdx.x % WARP;
  if (row >= p.rows) return;
  float *x = p.value + size_t(row) * p.width, sum = 0.0f, squares = 0.0f;
#pragma unroll 4
  for (int i = lane; i < p.width; i += WARP) sum += x[i];
  float mean = warp_sum(sum) / p.width;
#pragma unroll 4
  for (int i = lane; i < p.width; i += WARP) squares = fmaf(x[i] - mean, x[i] - mean, squares);
  float scale = 1.0f / sqrtf(warp_sum(squares) / p.width + p.epsilon);
#pragma unroll 4
  for (int i = lane; i < p.width; i += WARP) x[i] = fmaf((x[i] - mean) * scale, __ldg(p.weight + i), __ldg(p.bias + i));
}

struct Apply {
  float* value;
  int width, is_tanh;
};

// The CPU's, bit for bit.
INLINE float gelu_by_erf(float x) {
  float distance = fabsf(x) * 0.70710678f, t = 1.0f / fmaf(distance, 0.3275911f, 1.0f);
  float series = fmaf(fmaf(fmaf(fmaf(1.0614054f, t, -1.453152f), t, 1.4214138f), t, -0.28449672f), t, 0.2548296f);
  float tail = 0.5f * t * series * exponential(-distance * distance);
  return x * (x < 0.0f ? tail : 1.0f - tail);
}

// Grid: rows, then columns.
KERNEL(THREADS) apply(Apply p) {
  await_previous();
  int column = blockIdx.y * THREADS + threadIdx.x;
  if (column >= p.width) return;
  float& x = p.value[size_t(blockIdx.x) * p.width + column];
  x = p.is_tanh ? 1.0f - 2.0f / (1.0f + exponential(2.0f * x)) : gelu_by_erf(x);
}

struct TurnHeads {
  float* value;
  // For each row and pair: the cosine and the sine.
  const float* turns;
  int heads, head_size, pairs, pairs_are_adjacent;
};

// RoPE, in place. Grid: rows, then the pairs of all heads.
KERNEL(THREADS) turn_heads(TurnHeads p) {
  await_previous();
  int index = blockIdx.y * THREADS + threadIdx.x, head = index / p.pairs, pair = index % p.pairs;
  if (head >= p.heads) return;
  float* x = p.value + (size_t(blockIdx.x) * p.heads + head) * p.head_size + (p.pairs_are_adjacent ? 2 * pair : pair);
  const float* turn = p.turns + 2 * (size_t(blockIdx.x) * p.pairs + pair);
  int second = p.pairs_are_adjacent ? 1 : p.pairs;
  float a = x[0], b = x[second];
  x[0] = a * turn[0] - b * turn[1], x[second] = a * turn[1] + b * turn[0];
}

// Up to ENCODER_QUERIES rows from position `first` of a sequence that starts at `row`.
struct TextTile {
  int row, length, first;
};

struct BothWays {
  const float *query, *key, *value;
  float* out;
  const TextTile* tiles;
  // Null, or for each head the numbers for keys from `farthest` before a query to as far after it.
  const float* bias;
  int width, kv_width, head_size, group, reach, farthest;
  float scale;
};

// The extra four floats put the rows that neighbouring lanes read in different banks.
using HeadRow = float4[ENCODER_DIMENSIONS / 4 + 1];

// Copies some dimensions of ROWS rows. What lies past the sequence or the head becomes zero.
template <int ROWS>
INLINE void load_head_rows(const BothWays& p, const float* from, int width, int rows, int dimensions, HeadRow* to) {
  constexpr int FOURS = ENCODER_DIMENSIONS / 4, AT_ONCE = THREADS / FOURS;
  int first = threadIdx.x / FOURS, four = threadIdx.x % FOURS, left = dimensions - 4 * four;
  from += size_t(first) * width + 4 * four;
  if (p.head_size % 4 == 0) {
#pragma unroll
    for (int row = 0; row < ROWS; row += AT_ONCE) {
      float4 x = first + row < rows && left > 0 ? *(const float4*)(from + row * width) : float4{};
      to[first + row][four] = x;
    }
    return;
  }
#pragma unroll 1
  for (int row = 0; row < ROWS; row += AT_ONCE) {
    auto at = [&](int i) { return first + row < rows && i < left ? from[row * width + i] : 0.0f; };
    to[first + row][four] = make_float4(at(0), at(1), at(2), at(3));
  }
}

INLINE float4 add_multiple(float4 sum, float by, float4 x) {
  return {fmaf(by, x.x, sum.x), fmaf(by, x.y, sum.y), fmaf(by, x.z, sum.z), fmaf(by, x.w, sum.w)};
}

static_assert(THREADS == 16 * ENCODER_QUERIES / 4 && ENCODER_KEYS == 64 && ENCODER_DIMENSIONS == 64,
              "16 lanes share four queries, and each takes four keys and then four dimensions");

// An online softmax over tiles of keys. Grid: tiles of queries; heads; the output's dimensions.
KERNEL(THREADS, 3) attend_both_ways(BothWays p) {
  await_previous();
  // `others` has the keys, and then the values.
  __shared__ HeadRow queries[ENCODER_QUERIES], others[ENCODER_KEYS], weights[ENCODER_QUERIES];
  const TextTile tile = p.tiles[blockIdx.x];
  int lane = threadIdx.x % 16, own = threadIdx.x / 16 * 4, first_out = blockIdx.z * ENCODER_DIMENSIONS;
  auto offset = [&](int position, int dimension) {
    return size_t(tile.row + position) * p.width + blockIdx.y * p.head_size + dimension;
  };
  auto kv_offset = [&](int position, int dimension) {
    return size_t(tile.row + position) * p.kv_width + blockIdx.y / p.group * p.head_size + dimension;
  };
  int begin = max(tile.first - p.reach, 0), end = min(tile.first + ENCODER_QUERIES + p.reach, tile.length);
  float maximum[4], total[4] = {};
  float4 sums[4] = {};
#pragma unroll
  for (int q = 0; q < 4; q++) maximum[q] = LOWEST_SCORE;

  for (int start = begin; start < end; start += ENCODER_KEYS) {
    int keys = min(end - start, ENCODER_KEYS);
    float scores[4][4] = {};
    for (int first = 0; first < p.head_size; first += ENCODER_DIMENSIONS) {
      int dimensions = min(p.head_size - first, ENCODER_DIMENSIONS);
      __syncthreads();
      if (start == begin || p.head_size > ENCODER_DIMENSIONS) {
        const float* from = p.query + offset(tile.first, first);
        load_head_rows<ENCODER_QUERIES>(p, from, p.width, tile.length - tile.first, dimensions, queries);
      }
      load_head_rows<ENCODER_KEYS>(p, p.key + kv_offset(start, first), p.kv_width, keys, dimensions, others);
      __syncthreads();
      for (int four = 0; 4 * four < dimensions; four++) {
#pragma unroll
        for (int k = 0; k < 4; k++) {
          float4 b = others[lane + 16 * k][four];
#pragma unroll
          for (int q = 0; q < 4; q++) {
            float4 a = queries[own + q][four];
            scores[q][k] = fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, scores[q][k]))));
          }
        }
      }
    }

#pragma unroll
    for (int q = 0; q < 4; q++) {
      float highest = maximum[q];
#pragma unroll
      for (int k = 0; k < 4; k++) {
        int key = lane + 16 * k, distance = start + key - (tile.first + own + q);
        float score = scores[q][k] * p.scale;
        if (p.bias) score += p.bias[blockIdx.y * (2 * p.farthest + 1) + min(max(distance + p.farthest, 0), 2 * p.farthest)];
        scores[q][k] = key < keys && max(distance, -distance) <= p.reach ? score : minus_infinity();
        highest = fmaxf(highest, scores[q][k]);
      }
      for (int lanes = 8; lanes > 0; lanes /= 2) highest = fmaxf(highest, __shfl_xor_sync(~0u, highest, lanes));
      float by = exponential(maximum[q] - highest);
      maximum[q] = highest, total[q] *= by;
      sums[q] = {sums[q].x * by, sums[q].y * by, sums[q].z * by, sums[q].w * by};
#pragma unroll
      for (int k = 0; k < 4; k++) {
        float weight = exponential(scores[q][k] - highest);
        ((float*)weights[own + q])[lane + 16 * k] = weight, total[q] += weight;
      }
    }

    __syncthreads();
    load_head_rows<ENCODER_KEYS>(p, p.value + kv_offset(start, first_out), p.kv_width, keys, p.head_size - first_out, others);
    __syncthreads();
    for (int key = 0; key < keys; key += 4) {
      float4 a = others[key][lane], b = others[key + 1][lane], c = others[key + 2][lane], d = others[key + 3][lane];
#pragma unroll
      for (int q = 0; q < 4; q++) {
        float4 by = weights[own + q][key / 4];
        sums[q] = add_multiple(add_multiple(add_multiple(add_multiple(sums[q], by.x, a), by.y, b), by.z, c), by.w, d);
      }
    }
  }

#pragma unroll
  for (int q = 0; q < 4; q++) {
    for (int lanes = 8; lanes > 0; lanes /= 2) total[q] += __shfl_xor_sync(~0u, total[q], lanes);
    int position = tile.first + own + q, dimension = first_out + 4 * lane;
    float inverse = 1.0f / total[q], x[4] = {sums[q].x, sums[q].y, sums[q].z, sums[q].w};
#pragma unroll
    for (int i = 0; i < 4; i++) {
      if (position < tile.length && dimension + i < p.head_size) p.out[offset(position, dimension + i)] = x[i] * inverse;
    }
  }
}
