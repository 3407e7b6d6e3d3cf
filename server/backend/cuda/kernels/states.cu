// Recurrent states. A place holds the floats of each recurrent operation of this GPU in turn.

// The rows of one chunk. `state` is the place that it starts from, or -1 for zeros. Its saves are
// `[rows, place]`, in order of rows, from word `first_save`.
struct Run {
  int first_row, rows, state, first_save, saves;
};

struct States {
  // This operation's part of place 0.
  float* numbers;
  const Run* runs;
  const int* saves;
  unsigned long long place_floats;

  __device__ __forceinline__ float* at(int place) const { return numbers + place * place_floats; }
  __device__ __forceinline__ int saved_rows(const Run& run, int save) const { return saves[run.first_save + 2 * save]; }
  __device__ __forceinline__ int saved_to(const Run& run, int save) const { return saves[run.first_save + 2 * save + 1]; }
};
