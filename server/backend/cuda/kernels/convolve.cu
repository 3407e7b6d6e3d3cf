// A causal filter for each channel. Its state is `[tap][channel]`: the inputs before a run, oldest first.
// No row waits for another, and the states change only in a second launch.

struct Convolve {
  States states;
  // The weight is `[channel][tap]`. The bias may be null.
  const float *input, *weight, *bias;
  const int* row_runs;
  float* out;
  int width, taps, silu;
};

// The input at a row of the run, or before it if that is negative.
INLINE float input_at(const Convolve& p, const Run& run, int row, int channel) {
  if (row >= 0) return p.input[size_t(run.first_row + row) * p.width + channel];
  return run.state < 0 ? 0.0f : p.states.at(run.state)[size_t(p.taps - 1 + row) * p.width + channel];
}

// Grid: rows, then channels.
KERNEL(THREADS) convolve(Convolve p) {
  await_previous();
  const int channel = blockIdx.y * THREADS + threadIdx.x;
  if (channel >= p.width) return;
  const Run run = p.states.runs[p.row_runs[blockIdx.x]];
  const int oldest = int(blockIdx.x) - run.first_row - (p.taps - 1);
  float sum = p.bias ? p.bias[channel] : 0.0f;
  for (int tap = 0; tap < p.taps; tap++) sum = fmaf(p.weight[size_t(channel) * p.taps + tap], input_at(p, run, oldest + tap, channel), sum);
  p.out[size_t(blockIdx.x) * p.width + channel] = p.silu ? gated(GATE_SILU, sum, 1.0f) : sum;
}

// A save over the run's own state comes last, since the others may read it. It moves taps only
// towards the oldest, so it reads each before it writes there. Grid: runs, then channels.
KERNEL(THREADS) save_taps(Convolve p) {
  await_previous();
  const int channel = blockIdx.y * THREADS + threadIdx.x;
  if (channel >= p.width) return;
  const Run run = p.states.runs[blockIdx.x];
  for (int is_own = 0; is_own < 2; is_own++) {
    for (int save = 0; save < run.saves; save++) {
      const int place = p.states.saved_to(run, save), oldest = p.states.saved_rows(run, save) - (p.taps - 1);
      if ((place == run.state) != is_own) continue;
      for (int tap = 0; tap < p.taps - 1; tap++) p.states.at(place)[size_t(tap) * p.width + channel] = input_at(p, run, oldest + tap, channel);
    }
  }
}
