#include "threads.h"

#include <ucontext.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "instructions.h"

Index threadIdx, blockIdx, blockDim, gridDim;
bool threads_ahead[MOST_THREADS];

namespace {

// Not a power of two, so that the stacks' tops fall in different cache sets.
constexpr size_t STACK_BYTES = (128 << 10) + 320;

// Where a fiber stopped.
using Place = void* [5];
ucontext_t new_context;
[[gnu::used]] void enter_new_context() asm("enter_new_context");
void enter_new_context() { setcontext(&new_context); }

// A null `to` is the new context. Without `noipa`, a caller would keep values in registers that
// another fiber changes.
#ifdef __x86_64__
// It returns as a call does, so the processor predicts where to.
[[gnu::noipa, gnu::naked]] void switch_to(Place from, Place to) {
  asm("push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15; mov %rsp, (%rdi);"
      "test %rsi, %rsi; jz enter_new_context;"
      "mov (%rsi), %rsp; pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx; ret");
}
#else
// GCC's own pair makes no system call, unlike swapcontext, and works on every processor.
[[gnu::noipa]] void jump_to(Place place) { __builtin_longjmp(place, 1); }
[[gnu::noipa]] void switch_to(Place from, Place to) {
  if (!__builtin_setjmp(from)) to ? jump_to(to) : enter_new_context();
}
#endif

const Meeting BARRIER{"a barrier"}, END{"the kernel's end"}, PAUSE{"a wait for another warp"};
const bool is_reversed = getenv("STAND_IN_ORDER") && !strcmp(getenv("STAND_IN_ORDER"), "reverse");

Place fibers[MOST_THREADS], host;
unsigned started;
const Grid* running;
// The running thread's place in the order of the block.
unsigned turn;
// Where this warp's first lane stopped.
const Meeting* warp_stop;
// For each warp in that order: BARRIER, END, or null if it can go on.
const Meeting* held_at[MOST_THREADS / LANES];
unsigned pauses;
bool has_awaited;

Place& take_turn(unsigned next) {
  turn = next;
  threadIdx.x = is_reversed ? blockDim.x - 1 - turn : turn;
  return fibers[threadIdx.x];
}

// Who runs after the last lane of a warp has stopped.
Place& after_warp(const Meeting& stop) {
  if (running->on_convergence) running->on_convergence();
  if (&stop != &BARRIER && &stop != &END && &stop != &PAUSE) {
    if (stop.complete) stop.complete();
    return take_turn(turn + 1 - LANES);
  }
  const unsigned warps = blockDim.x / LANES, own = turn / LANES;
  if (&stop != &PAUSE) held_at[own] = &stop, note_progress();
  if (&stop == &PAUSE && ++pauses > 2 * warps) misuse("every warp of a block waits for another");
  for (unsigned next = own + 1; next <= own + warps; next++) {
    if (!held_at[next % warps]) return take_turn(next % warps * LANES);
  }
  for (unsigned warp = 0; warp < warps; warp++) {
    if (std::exchange(held_at[warp], nullptr) != &stop) misuse("only some warps of a block reached a barrier");
  }
  return &stop == &END ? host : take_turn(0);
}

void serve() {
  switch_to(fibers[started], host);
  for (;;) {
    running->run(running->parameters);
    meet(END);
  }
}

void start_fiber() {
  getcontext(&new_context);
  new_context.uc_stack.ss_sp = malloc(STACK_BYTES);
  new_context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&new_context, serve, 0);
  switch_to(host, nullptr);
}

unsigned long long offered[LANES], published[LANES];
void publish() { memcpy(published, offered, sizeof offered); }

void meet_whole_warp(unsigned mask, const Meeting& meeting) {
  if (mask != ~0u) misuse("%s of part of a warp is not emulated", meeting.name);
  meet(meeting);
}

}  // namespace

void meet(const Meeting& meeting) {
  if (turn % LANES == 0) warp_stop = &meeting;
  if (warp_stop != &meeting) {
    misuse("some lanes of a warp reached %s, and others %s", warp_stop->name, meeting.name);
  }
  Place& own = fibers[threadIdx.x];
  switch_to(own, (turn + 1) % LANES ? take_turn(turn + 1) : after_warp(meeting));
}

void give_way() { meet(PAUSE); }
void note_progress() { pauses = 0; }

void await_previous() { threads_ahead[threadIdx.x] = false, has_awaited = true; }

void __syncthreads() { meet(BARRIER); }

void __syncwarp(unsigned mask) {
  static const Meeting SYNC{"__syncwarp"};
  meet_whole_warp(mask, SYNC);
}

unsigned __ballot_sync(unsigned mask, int is_true) {
  static unsigned ballot;
  static const Meeting VOTE{"a vote", [] {
    ballot = 0;
    for (unsigned lane = 0; lane < LANES; lane++) ballot |= offered[lane] << lane;
  }};
  offered[own_lane()] = is_true != 0;
  meet_whole_warp(mask, VOTE);
  return ballot;
}

unsigned long long exchange_in_warp(unsigned mask, unsigned long long bits, unsigned source) {
  static const Meeting SHUFFLE{"a shuffle", publish};
  offered[own_lane()] = bits;
  meet_whole_warp(mask, SHUFFLE);
  return published[source % LANES];
}

void run_grid(const Grid& grid) {
  running = &grid, gridDim = grid.blocks, blockDim = {grid.threads, 1, 1};
  if (grid.threads % LANES) misuse("a block is not made of whole warps");
  for (; started < grid.threads; started++) start_fiber();
  auto [x, y, z] = grid.blocks;
  for (size_t done = 0, blocks = size_t(x) * y * z; done < blocks; done++) {
    size_t block = is_reversed ? blocks - 1 - done : done;
    blockIdx = {unsigned(block % x), unsigned(block / x % y), unsigned(block / x / y)};
    grid.before_block();
    memset(threads_ahead, grid.overlaps, grid.threads);
    switch_to(host, take_turn(0));
  }
  if (!std::exchange(has_awaited, false) && grid.overlaps) misuse("no thread called await_previous");
  running = nullptr;
}

void misuse(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fputs("stand-in driver: ", stderr);
  vfprintf(stderr, format, arguments);
  if (running) {
    auto [x, y, z] = blockIdx;
    fprintf(stderr, " (%s, block %u,%u,%u, thread %u)", running->name, x, y, z, threadIdx.x);
  }
  fputs("\n", stderr);
  abort();
}
