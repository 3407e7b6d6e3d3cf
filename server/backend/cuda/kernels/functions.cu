// Functions of each number of a row, and rearrangements of rows. Grid: rows, then columns.

enum Activation { SILU, GELU_TANH, SIGMOID, IDENTITY, RELU_SQUARED, CLAMPED_SWIGLU };

// An item is a row, or one of the experts that a row picked.
struct Activate {
  float* gate;
  // It may be null, and so may the biases, which are `bias_stride` apart for the experts in `picks`.
  const float *up, *gate_biases, *up_biases;
  const int* picks;
  int width, bias_stride, activation;
  float limit;
};

// NaN stays NaN.
INLINE float relu_squared(float x) { return x < 0.0f ? 0.0f : x * x; }

KERNEL(THREADS) activate(Activate p) {
  await_previous();
  int column = blockIdx.y * THREADS + threadIdx.x;
  if (column >= p.width) return;
  size_t at = size_t(blockIdx.x) * p.width + column;
  float gate = p.gate[at], up = p.up ? p.up[at] : 1.0f;
  if (p.gate_biases) {
    size_t own = size_t(p.picks[blockIdx.x]) * p.bias_stride + column;
    gate += p.gate_biases[own], up += p.up_biases[own];
  }
  if (p.activation == CLAMPED_SWIGLU) {
    gate = gate > p.limit ? p.limit : gate;
    if (p.up) up = clamp(up, -p.limit, p.limit) + 1.0f;
  }
  p.gate[at] = p.activation == SILU           ? gated(GATE_SILU, gate, up)
               : p.activation == GELU_TANH    ? gated(GATE_GELU, gate, up)
               : p.activation == SIGMOID      ? sigmoid(gate) * up
               : p.activation == IDENTITY     ? gate * up
               : p.activation == RELU_SQUARED ? relu_squared(gate) * up
                                              : gate * sigmoid(1.702f * gate) * up;
}

enum Change { TO_ZERO, TIMES_VECTOR, TIMES_SIGMOID_OF_ROW, SOFT_CAP, CLAMP };

struct Map {
  float* value;
  // A number for each column, or for each row.
  const float* other;
  int width, change;
  // A soft cap is `high`.
  float low, high;
};

KERNEL(THREADS) map_rows(Map p) {
  await_previous();
  int column = blockIdx.y * THREADS + threadIdx.x;
  if (column >= p.width) return;
  float& x = p.value[size_t(blockIdx.x) * p.width + column];
  x = p.change == TO_ZERO                ? 0.0f
      : p.change == TIMES_VECTOR         ? x * p.other[column]
      : p.change == TIMES_SIGMOID_OF_ROW ? x * sigmoid(p.other[blockIdx.x])
      : p.change == CLAMP                ? clamp(x, p.low, p.high)
                                         : soft_capped(x, p.high, 1.0f / p.high);
}

// Each pointer is to the first number that moves, and each size is that of a head.
struct CopyHeads {
  const float* input;
  float* out;
  int heads, input_size, out_size, length;
};

// Its columns are `[head][length]`.
KERNEL(THREADS) copy_heads(CopyHeads p) {
  await_previous();
  int column = blockIdx.y * THREADS + threadIdx.x;
  if (column >= p.heads * p.length) return;
  size_t head = size_t(blockIdx.x) * p.heads + column / p.length;
  p.out[head * p.out_size + column % p.length] = p.input[head * p.input_size + column % p.length];
}
