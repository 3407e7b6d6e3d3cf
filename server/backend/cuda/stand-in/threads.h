// CUDA's threads on a CPU: a fiber for each, and one thread block at a time.
#pragma once
#include <cstddef>

constexpr unsigned LANES = 32, MOST_THREADS = 1024;

struct Index {
  unsigned x, y, z;
};
extern Index threadIdx, blockIdx, blockDim, gridDim;
inline unsigned own_lane() { return threadIdx.x % LANES; }

void __syncthreads();
void __syncwarp(unsigned mask = ~0u);
unsigned __ballot_sync(unsigned mask, int is_true);
// What the lane `source` offers.
unsigned long long exchange_in_warp(unsigned mask, unsigned long long bits, unsigned source);

// An instruction that all lanes of a warp run together.
struct Meeting {
  const char* name;
  // It runs once all have come, and before any goes on.
  void (*complete)();
};
// No other warp runs until this one reaches a barrier or gives way, so all meetings can share their buffers.
void meet(const Meeting& meeting);
// The whole warp lets the others run. If all do so with no progress in between, the block hangs.
void give_way();
void note_progress();

// Whether earlier kernels might still run, as this thread has not called `await_previous`.
extern bool threads_ahead[MOST_THREADS];
inline bool is_ahead() { return threads_ahead[threadIdx.x]; }

struct Grid {
  const char* name;
  void (*run)(const void* parameters);
  const void* parameters;
  Index blocks;
  unsigned threads;
  // Whether a GPU might start it before earlier kernels end.
  bool overlaps;
  void (*before_block)();
  // It runs whenever all lanes of a warp have reached a meeting, a barrier or the end.
  void (*on_convergence)();
};
// With STAND_IN_ORDER=reverse, blocks, warps and lanes all run last to first. A kernel that lacks a
// barrier then gives another result in one of the two orders.
void run_grid(const Grid& grid);

// For what a real GPU would answer with a fault, a hang or a wrong result.
[[noreturn, gnu::format(printf, 1, 2)]] void misuse(const char* format, ...);
