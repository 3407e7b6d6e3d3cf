// Kernels over rows of floats.

constexpr int NORM_THREADS = 256;
// The loads that a thread has in flight together. The first of them it also keeps.
constexpr int NORM_LOADS = 4;

// A team takes a row, or one head of a row. Its size must follow from the width alone. Grid: blocks of teams.
KERNEL(NORM_THREADS) rms_norm(Norm p) {
  __shared__ float partials[NORM_THREADS / WARP];
  const unsigned team = p.width > NORM_THREADS ? NORM_THREADS : WARP, thread = threadIdx.x % team;
  const unsigned index = team == WARP ? (blockIdx.x * NORM_THREADS + threadIdx.x) / WARP : blockIdx.x;
  const size_t start = size_t(index) * p.width;
  const float* input = p.input + start;
  // A team beyond the last has nothing to read or write.
  const int width = index < p.count ? p.width : 0;
  // Rows of any other width are not aligned for wide loads.
  const int fours = width % 4 ? 0 : width / 4, round = NORM_LOADS * team;
  const unsigned row = index / p.heads, first_column = index % p.heads * width;
  auto load = [&](float4(&to)[NORM_LOADS], const float* from, int first) {
#pragma unroll
    for (int i = 0; i < NORM_LOADS; i++) to[i] = first + i * team < fours ? ((const float4*)from)[first + i * team] : float4{};
  };
  float squares = 0.0f, total = 0.0f;
  auto add_squares = [&](const float4(&all)[NORM_LOADS]) {
#pragma unroll
    for (float4 x : all) squares = fmaf(x.w, x.w, fmaf(x.z, x.z, fmaf(x.y, x.y, fmaf(x.x, x.x, squares))));
  };
  float4 numbers[NORM_LOADS], weights[NORM_LOADS], later[NORM_LOADS];
  load(weights, p.weight, thread);
  await_previous();
  load(numbers, input, thread), add_squares(numbers);
  for (int first = thread + round; first < fours; first += round) load(later, input, first), add_squares(later);
  for (int i = 4 * fours + thread; i < width; i += team) squares = fmaf(input[i], input[i], squares);
  squares = warp_sum(squares);
  if (threadIdx.x % WARP == 0) partials[threadIdx.x / WARP] = squares;
  __syncthreads();
  for (int warp = 0; warp < team / WARP; warp++) total += partials[(threadIdx.x - thread) / WARP + warp];
  float scale = 1.0f / sqrtf(total / p.width + p.epsilon);

#pragma unroll 1
  for (int first = thread; first < fours; first += round) {
    if (first >= round) load(numbers, input, first), load(weights, p.weight, first);
#pragma unroll
    for (int i = 0; i < NORM_LOADS; i++) {
      int four = first + i * team, kind = p.narrowed.kind;
      if (four >= fours) continue;
      float4 x = numbers[i], by = weights[i];
      x = {x.x * scale * by.x, x.y * scale * by.y, x.z * scale * by.z, x.w * scale * by.w};
      if (p.out) ((float4*)(p.out + start))[four] = x;
      if (p.narrowed.out) *(uint2*)narrowed_at(p.narrowed, row, first_column + 4 * four) = {narrow_pair(kind, x.x, x.y), narrow_pair(kind, x.z, x.w)};
    }
  }
  for (int i = 4 * fours + thread; i < width; i += team) {
    float x = input[i] * scale * p.weight[i];
    if (p.out) p.out[start + i] = x;
    if (p.narrowed.out) *narrowed_at(p.narrowed, row, first_column + i) = narrow_pair(p.narrowed.kind, x, x);
  }
  if (!p.quantized) return;
  __syncthreads();
  for (int unit = thread; unit < width / 32; unit += team) {
    p.quantized[start / 32 + unit] = quantized_unit(p.out + start + 32 * unit);
  }
}

// Rounds rows to 16 bits, and pads them with zeros to whole chunks. Grid: rows, then pairs of columns.
KERNEL(THREADS) narrow(Narrow p) {
  await_previous();
  int column = 2 * (blockIdx.y * THREADS + threadIdx.x), padded = (p.width + CHUNK - 1) / CHUNK * CHUNK;
  if (column >= padded) return;
  auto at = [&](int i) { return i < p.width ? p.input[size_t(blockIdx.x) * p.width + i] : 0.0f; };
  *(unsigned*)narrowed_at(p.narrowed, blockIdx.x, column) = narrow_pair(p.narrowed.kind, at(column), at(column + 1));
}

// Grid: units.
KERNEL(WARP) quantize(Quantize p) {
  await_previous();
  size_t unit = blockIdx.x * WARP + threadIdx.x;
  if (unit < p.units) p.out[unit] = quantized_unit(p.input + 32 * unit);
}

// Grid: rows, then columns.
KERNEL(THREADS) combine(Combine p) {
  await_previous();
  int column = blockIdx.y * THREADS + threadIdx.x;
  if (column >= p.width) return;
  size_t at = size_t(blockIdx.x) * p.width + column;
  float x = p.value[at];
  p.value[at] = p.finish == SCALE        ? x * p.factor
                : p.finish == ADD_VECTOR ? x + p.other[column]
                : p.finish == ADD        ? x + p.other[at]
                                         : gated(p.finish, x, p.other[at]);
}

// Grid: kept rows, then columns.
KERNEL(THREADS) gather(Gather p) {
  await_previous();
  int column = blockIdx.y * THREADS + threadIdx.x;
  if (column >= p.width) return;
  p.out[size_t(blockIdx.x) * p.width + column] = p.input[size_t(p.rows[blockIdx.x]) * p.width + column];
}
