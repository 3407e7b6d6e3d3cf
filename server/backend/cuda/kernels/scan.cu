// The scans of Gated DeltaNet and Mamba-2. A head's state is `[key dimension][value dimension]`.
//
// No column of it meets another, so a thread block takes 32 columns of one head of one run, and keeps
// them in registers through all of the run's rows. Four lanes share a column, each with four of every
// sixteen key dimensions. Every row does the same arithmetic, so the size of a chunk changes no bit.
//
// Shared memory holds SCAN_ROWS rows at a time: `[row][key]`, `[row][query]`, `[row][value]` and
// `[row][decay, gain]`. Keys and queries are padded with zeros to a multiple of sixteen.

CONSTANTS(STATE_KEYS, IS_DELTA)

constexpr int SCAN_ROWS = 16, SCAN_COLUMNS = THREADS / 4, MOST_STATE_KEYS = 512;

struct Scan {
  States states;
  // `strength` is the delta rule's, and `skips` and the limits are Mamba's.
  const float *query, *key, *value, *step, *strength, *rates, *skips;
  float* out;
  int heads, key_heads, is_tiled, value_size;
  float least_step, most_step;
};

INLINE int state_fours() { return (STATE_KEYS + 15) / 16; }

// ln(1 + e^x), where ln(1 + e) is twice the inverse tanh of e / (2 + e).
INLINE float softplus(float x) {
  const float small = exponential(-fabsf(x)), z = small / (2.0f + small);
  float series = 0.0f;
#pragma unroll
  for (int odd = 15; odd > 0; odd -= 2) series = fmaf(series, z * z, 2.0f / odd);
  return fmaf(series, z, x > 0.0f ? x : 0.0f);
}

struct ScanStage {
  float *keys, *queries, *values, *gates;
};

INLINE void stage_rows(const Scan& p, const ScanStage& stage, size_t first_row, int rows) {
  const int head = blockIdx.y, padded = 16 * state_fours();
  const int key_head = p.is_tiled ? head % p.key_heads : head / (p.heads / p.key_heads);
#pragma unroll 4
  for (int i = threadIdx.x; i < rows * padded; i += THREADS) {
    const size_t at = ((first_row + i / padded) * p.key_heads + key_head) * STATE_KEYS + i % padded;
    const bool is_present = i % padded < STATE_KEYS;
    stage.keys[i] = is_present ? p.key[at] : 0.0f, stage.queries[i] = is_present ? p.query[at] : 0.0f;
  }
  for (int i = threadIdx.x; i < rows * SCAN_COLUMNS; i += THREADS) {
    const int column = blockIdx.z * SCAN_COLUMNS + i % SCAN_COLUMNS;
    stage.values[i] = column < p.value_size ? p.value[((first_row + i / SCAN_COLUMNS) * p.heads + head) * p.value_size + column] : 0.0f;
  }
  if (int(threadIdx.x) >= rows) return;
  const size_t at = (first_row + threadIdx.x) * p.heads + head;
  const float time = IS_DELTA ? softplus(p.step[at]) : clamp(softplus(p.step[at]), p.least_step, p.most_step);
  stage.gates[2 * threadIdx.x] = exponential(time * p.rates[head]);
  stage.gates[2 * threadIdx.x + 1] = IS_DELTA ? sigmoid(p.strength[at]) : time;
}

// A lane's part of one column of the state.
struct StateColumn {
  float numbers[MOST_STATE_KEYS / 16][4];

  INLINE int first_dimension() { return threadIdx.x % WARP / 8 * 4; }

  // Gives `visit` each number, with its key dimension.
  template <class Visit>
  __device__ __forceinline__ void each(Visit visit) {
#pragma unroll
    for (int i = 0; i < 4 * state_fours(); i++) visit(numbers[i / 4][i % 4], i / 4 * 16 + first_dimension() + i % 4);
  }

  // Likewise with its number of a staged key or query, and which of the four it is.
  template <class Visit>
  __device__ __forceinline__ void beside(const float* staged, Visit visit) {
#pragma unroll
    for (int n = 0; n < state_fours(); n++) {
      const float4 four = *(const float4*)(staged + 16 * n + first_dimension());
      visit(numbers[n][0], four.x, 0), visit(numbers[n][1], four.y, 1), visit(numbers[n][2], four.z, 2), visit(numbers[n][3], four.w, 3);
    }
  }

  // The whole warp calls it, and a column's four lanes get the same bits.
  __device__ __forceinline__ float dot(const float* staged) {
    float sums[4] = {};
    beside(staged, [&](float& number, float other, int i) { sums[i] = fmaf(number, other, sums[i]); });
    float sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    sum += __shfl_xor_sync(~0u, sum, 8);
    return sum + __shfl_xor_sync(~0u, sum, 16);
  }
};

// A thread saves the very numbers that it has read, so a save over the run's own state needs no care.
// Grid: runs; heads; columns.
KERNEL(THREADS) scan(Scan p) {
  await_previous();
  const Run run = p.states.runs[blockIdx.x];
  const int padded = 16 * state_fours(), own = threadIdx.x / WARP * 8 + threadIdx.x % 8, column = blockIdx.z * SCAN_COLUMNS + own;
  if (run.rows == 0) return;
  float* const shared = (float*)dynamic_shared();
  const ScanStage stage = {shared, shared + SCAN_ROWS * padded, shared + SCAN_ROWS * 2 * padded, shared + SCAN_ROWS * (2 * padded + SCAN_COLUMNS)};
  const size_t start = size_t(blockIdx.y) * STATE_KEYS * p.value_size + column;
  const float skip = IS_DELTA ? 0.0f : p.skips[blockIdx.y];
  auto exists = [&](int dimension) { return column < p.value_size && (padded == STATE_KEYS || dimension < STATE_KEYS); };
  auto rows_before = [&](int save) { return save < run.saves ? p.states.saved_rows(run, save) : 0; };

  StateColumn state;
  state.each([&](float& number, int dimension) {
    number = run.state >= 0 && exists(dimension) ? p.states.at(run.state)[start + dimension * p.value_size] : 0.0f;
  });
  int save = 0, saved_rows = rows_before(0);
#pragma unroll 1
  for (int row = 0; row < run.rows; row++) {
    const int staged = row % SCAN_ROWS;
    if (staged == 0) {
      __syncthreads();
      stage_rows(p, stage, run.first_row + row, min(SCAN_ROWS, run.rows - row));
      __syncthreads();
    }
    const float *key = stage.keys + staged * padded, value = stage.values[staged * SCAN_COLUMNS + own];
    const float decay = stage.gates[2 * staged], gain = stage.gates[2 * staged + 1];
    state.each([&](float& number, int) { number *= decay; });
    const float update = gain * (IS_DELTA ? value - state.dot(key) : value);
    state.beside(key, [&](float& number, float other, int) { number = fmaf(other, update, number); });
    const float out = state.dot(stage.queries + staged * padded);
    if (state.first_dimension() == 0 && column < p.value_size) {
      p.out[(size_t(run.first_row + row) * p.heads + blockIdx.y) * p.value_size + column] = IS_DELTA ? out : fmaf(value, skip, out);
    }
#pragma unroll 1
    for (; saved_rows == row + 1; saved_rows = rows_before(++save)) {
      float* const to = p.states.at(p.states.saved_to(run, save)) + start;
      state.each([&](float& number, int dimension) {
        if (exists(dimension)) to[dimension * p.value_size] = number;
      });
    }
  }
}
