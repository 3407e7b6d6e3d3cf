// Kernels over rows of floats.

constexpr int NORM_THREADS = 256;

// Grid: rows, or heads. The number of threads must follow from the width alone.
KERNEL(NORM_THREADS) rms_norm(Norm p) {
  __shared__ float partials[NORM_THREADS / WARP];
  size_t start = size_t(blockIdx.x) * p.width;
  const float* input = p.input + start;
  // Rows of any other width are not aligned for wide loads.
  int fours = p.width % 4 ? 0 : p.width / 4;
  float squares = 0.0f, total = 0.0f;
#pragma unroll 4
  for (int i = threadIdx.x; i < fours; i += blockDim.x) {
    float4 x = __ldg((const float4*)input + i);
    squares = fmaf(x.w, x.w, fmaf(x.z, x.z, fmaf(x.y, x.y, fmaf(x.x, x.x, squares))));
  }
  for (int i = 4 * fours + threadIdx.x; i < p.width; i += blockDim.x) squares = fmaf(input[i], input[i], squares);
  squares = warp_sum(squares);
  if (threadIdx.x % WARP == 0) partials[threadIdx.x / WARP] = squares;
  __syncthreads();
  for (int warp = 0; warp < blockDim.x / WARP; warp++) total += partials[warp];
  float scale = 1.0f / sqrtf(total / p.width + p.epsilon);

#pragma unroll 4
  for (int i = threadIdx.x; i < fours; i += blockDim.x) {
    float4 x = __ldg((const float4*)input + i), by = __ldg((const float4*)p.weight + i);
    x = {x.x * scale * by.x, x.y * scale * by.y, x.z * scale * by.z, x.w * scale * by.w};
    ((float4*)(p.out + start))[i] = x;
    if (!p.narrowed.out) continue;
    ((uint2*)(p.narrowed.out + start))[i] = {narrow_pair(p.narrowed.kind, x.x, x.y), narrow_pair(p.narrowed.kind, x.z, x.w)};
  }
  for (int i = 4 * fours + threadIdx.x; i < p.width; i += blockDim.x) {
    float x = input[i] * scale * p.weight[i];
    p.out[start + i] = x;
    if (p.narrowed.out) p.narrowed.out[start + i] = narrow_pair(p.narrowed.kind, x, x);
  }
  if (!p.quantized) return;
  __syncthreads();
  for (int unit = threadIdx.x; unit < p.width / 32; unit += blockDim.x) {
    p.quantized[start / 32 + unit] = quantized_unit(p.out + start + 32 * unit);
  }
}

// Rounds rows to 16 bits, and pads them with zeros to whole chunks. Grid: rows, then pairs of columns.
KERNEL(THREADS) narrow(Narrow p) {
  int column = 2 * (blockIdx.y * THREADS + threadIdx.x), padded = (p.width + CHUNK - 1) / CHUNK * CHUNK;
  if (column >= padded) return;
  auto at = [&](int i) { return i < p.width ? p.input[size_t(blockIdx.x) * p.width + i] : 0.0f; };
  *(unsigned*)(p.narrowed.out + size_t(blockIdx.x) * padded + column) = narrow_pair(p.narrowed.kind, at(column), at(column + 1));
}

// Grid: units.
KERNEL(WARP) quantize(Quantize p) {
  size_t unit = blockIdx.x * WARP + threadIdx.x;
  if (unit < p.units) p.out[unit] = quantized_unit(p.input + 32 * unit);
}

// Grid: rows, then columns.
KERNEL(THREADS) combine(Combine p) {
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
  int column = blockIdx.y * THREADS + threadIdx.x;
  if (column >= p.width) return;
  p.out[size_t(blockIdx.x) * p.width + column] = p.input[size_t(p.rows[blockIdx.x]) * p.width + column];
}
