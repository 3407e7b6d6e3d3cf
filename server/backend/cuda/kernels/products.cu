// The simple products of activations with matrices, which use no tensor cores.
//
// An output is the sum, in order, of SLICES partial sums. Partial sum s takes units s, s + SLICES
// and so on, in order. The three kernels differ only in which thread adds what, so the number of
// rows in a step chooses among them and never changes a bit.

template <bool QUANTIZED>
INLINE Inputs read_inputs(const Product& p, const Matrix& m, int source, int unit) {
  if (QUANTIZED) return p.quantized[size_t(source) * m.units + unit];
  const int* floats = (const int*)p.input + size_t(source) * m.columns + unit * 8;
  if (m.columns % 8 == 0) return {((const int4*)floats)[0], ((const int4*)floats)[1]};
  auto at = [&](int i) { return unit * 8 + i < m.columns ? floats[i] : 0; };
  return {{at(0), at(1), at(2), at(3)}, {at(4), at(5), at(6), at(7)}};
}

INLINE int dot_codes(int4 a, int4 b, int sum) {
  return __dp4a(a.w, b.w, __dp4a(a.z, b.z, __dp4a(a.y, b.y, __dp4a(a.x, b.x, sum))));
}

INLINE float dot_floats(int4 a, int4 b, float sum) {
  sum = fmaf(__int_as_float(a.x), __int_as_float(b.x), sum);
  sum = fmaf(__int_as_float(a.y), __int_as_float(b.y), sum);
  sum = fmaf(__int_as_float(a.z), __int_as_float(b.z), sum);
  return fmaf(__int_as_float(a.w), __int_as_float(b.w), sum);
}

template <bool QUANTIZED>
INLINE float add_unit(float sum, const Weights& w, const Inputs& x) {
  if (!QUANTIZED) return dot_floats(w.high, x.high, dot_floats(w.low, x.low, sum));
  float low = dot_codes(w.low, x.low, -x.zero * w.sums[0]);
  float high = dot_codes(w.high, x.high, -x.zero * w.sums[1]);
  sum = fmaf(fmaf(high, w.scales[1], low * w.scales[0]), x.scale, sum);
  return fmaf(w.minima[1], x.sums[1], fmaf(w.minima[0], x.sums[0], sum));
}

INLINE int matrices_in(const Product& p) { return p.finish >= GATE_SILU ? 2 : 1; }

// `gate` is the product with the first of two matrices, and `sum` that with the last.
INLINE void finish(const Product& p, int target, size_t at, int item, float gate, float sum) {
  float* out = (target == 0 ? p.first_out : target == 1 ? p.second_out : p.third_out) + at;
  if (p.finish == STORE) {
    *out = sum;
  } else if (p.finish == ADD) {
    *out += sum;
  } else if (p.finish != ADD_SCALED) {
    *out = gated(p.finish, gate, sum);
  } else if (p.item_scales[item] != 0.0f) {
    *out = fmaf(sum, p.item_scales[item] * p.scale, *out);
  }
}

template <int KIND, int ITEMS>
INLINE void sum_slice(const Product& p, const Matrix& m, const int (&sources)[ITEMS], float (&sums)[ITEMS]) {
  constexpr bool QUANTIZED = KIND > BF16;
  int row = blockIdx.y * PANEL + threadIdx.x % PANEL;
#pragma unroll 2
  for (int unit = threadIdx.x / PANEL; unit < m.units; unit += SLICES) {
    Weights w = read_weights<KIND>(m, row, unit);
#pragma unroll
    for (int i = 0; i < ITEMS; i++) {
      sums[i] = add_unit<QUANTIZED>(sums[i], w, read_inputs<QUANTIZED>(p, m, sources[i], unit));
    }
  }
}

// A thread block takes one panel, with a thread for each slice of each row.
// Grid: items, so that blocks that share a panel run together; panels; targets.
template <int ITEMS>
INLINE void multiply_panel(const Product& p, float (&partials)[ITEMS][THREADS]) {
  int first = blockIdx.x * ITEMS, own = threadIdx.x / PANEL, sources[ITEMS];
  const Matrix* matrices = p.matrices + (p.experts ? p.experts[first] : blockIdx.z) * matrices_in(p);
  int rows = matrices->rows, row = blockIdx.y * PANEL + threadIdx.x % PANEL;
  if (blockIdx.y * PANEL >= rows) return;
#pragma unroll
  for (int i = 0; i < ITEMS; i++) sources[i] = min(first + i, p.items - 1) / p.items_per_input;

  float gate = 0.0f, total = 0.0f;
#pragma unroll 1
  for (int which = 0; which < matrices_in(p); which++) {
    const Matrix m = matrices[which];
    float sums[ITEMS] = {};
    WITH_KIND(m.kind, sum_slice<KIND>(p, m, sources, sums));
    if (which > 0) __syncthreads();
#pragma unroll
    for (int i = 0; i < ITEMS; i++) partials[i][threadIdx.x] = sums[i];
    __syncthreads();
    gate = total, total = 0.0f;
    if (own >= ITEMS) continue;
    for (int slice = 0; slice < SLICES; slice++) total += partials[own][slice * PANEL + row % PANEL];
  }
  int item = first + own;
  if (own < ITEMS && item < p.items && row < rows) {
    finish(p, blockIdx.z, size_t(item) * rows + row, item, gate, total);
  }
}

KERNEL(THREADS, 4) multiply_one(Product p) {
  __shared__ float partials[1][THREADS];
  await_previous();
  multiply_panel(p, partials);
}

KERNEL(THREADS) multiply_several(Product p) {
  __shared__ float partials[FEW][THREADS];
  await_previous();
  multiply_panel(p, partials);
}

// Each thread has EACH x EACH outputs of a tile, and stages one unit of one row and of one item.
constexpr int EACH = 4, ACROSS = TILE / EACH, TILE_THREADS = ACROSS * ACROSS;
constexpr int STAGED = TILE_THREADS / TILE;

// The padding spreads neighbouring rows over all banks of shared memory.
struct StagedWeights {
  Weights weights;
  int4 padding;
};

template <bool QUANTIZED>
INLINE void add_staged(const StagedWeights* weights, const Inputs* inputs, float (&sums)[EACH][EACH]) {
  Inputs x[EACH];
#pragma unroll
  for (int i = 0; i < EACH; i++) x[i] = inputs[threadIdx.x / ACROSS + i * ACROSS];
#pragma unroll
  for (int r = 0; r < EACH; r++) {
    const Weights w = weights[threadIdx.x % ACROSS + r * ACROSS].weights;
#pragma unroll
    for (int i = 0; i < EACH; i++) sums[i][r] = add_unit<QUANTIZED>(sums[i][r], w, x[i]);
  }
}

#define EACH_OUTPUT _Pragma("unroll") for (int i = 0; i < EACH; i++) _Pragma("unroll") for (int r = 0; r < EACH; r++)

// Weights are unpacked into shared memory once for TILE items.
// Grid: tiles of items; tiles of outputs; targets or experts.
KERNEL(TILE_THREADS) multiply_many(Product p) {
  __shared__ StagedWeights weights[STAGED][TILE];
  __shared__ Inputs inputs[STAGED][TILE];
  await_previous();
  const Matrix* matrices = p.matrices + blockIdx.z * matrices_in(p);
  int rows = matrices->rows, count = p.members ? p.counts[blockIdx.z] : p.items;
  int first = blockIdx.x * TILE, first_row = blockIdx.y * TILE;
  if (first >= count || first_row >= rows) return;
  auto item_at = [&](int index) { return p.members ? p.members[blockIdx.z * p.most_members + index] : index; };
  int place = threadIdx.x % TILE, stage = threadIdx.x / TILE;
  int staged_row = min(first_row + place, rows - 1);
  int source = item_at(min(first + place, count - 1)) / p.items_per_input;

  float gates[EACH][EACH], totals[EACH][EACH] = {};
#pragma unroll 1
  for (int which = 0; which < matrices_in(p); which++) {
    const Matrix m = matrices[which];
    EACH_OUTPUT gates[i][r] = totals[i][r], totals[i][r] = 0.0f;
#pragma unroll 1
    for (int slice = 0; slice < min(SLICES, m.units); slice++) {
      float sums[EACH][EACH] = {};
#pragma unroll 1
      for (int start = slice; start < m.units; start += STAGED * SLICES) {
        if (int unit = start + stage * SLICES; unit < m.units) {
          WITH_KIND(m.kind, weights[stage][place].weights = read_weights<KIND>(m, staged_row, unit));
          inputs[stage][place] = m.kind > BF16 ? read_inputs<true>(p, m, source, unit)
                                               : read_inputs<false>(p, m, source, unit);
        }
        __syncthreads();
#pragma unroll 1
        for (int k = 0; k < STAGED && start + k * SLICES < m.units; k++) {
          if (m.kind > BF16) {
            add_staged<true>(weights[k], inputs[k], sums);
          } else {
            add_staged<false>(weights[k], inputs[k], sums);
          }
        }
        __syncthreads();
      }
      EACH_OUTPUT totals[i][r] += sums[i][r];
    }
  }
  EACH_OUTPUT {
    int index = first + threadIdx.x / ACROSS + i * ACROSS;
    int row = first_row + threadIdx.x % ACROSS + r * ACROSS;
    if (index >= count || row >= rows) continue;
    int item = item_at(index);
    finish(p, p.members ? 0 : blockIdx.z, size_t(item) * rows + row, item, gates[i][r], totals[i][r]);
  }
}
