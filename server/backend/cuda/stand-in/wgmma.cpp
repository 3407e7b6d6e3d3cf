// Hopper's `wgmma`, for one warp's rows. It rounds as `mma.sync` does.
//
// It runs at the wait that covers it, so operands that change before then show, as do sums that are
// read. With STAND_IN_COPIES=early it runs when it is committed.
#include <cstring>
#include <vector>

#include "card.h"
#include "instructions.h"
#include "mma.h"
#include "shared.h"
#include "threads.h"

namespace {

constexpr int LINE = 128, SWIZZLE_SPAN = 1024, WARPGROUP_WARPS = 4, ITEMS_IN_LINE = 64;

// One lane's part of an instruction.
struct Wgmma {
  bool is_bf16, is_transposed;
  int columns;
  float (*sums)[4];
  // One of the two is null.
  const unsigned* a_registers;
  const char *a_lines, *b;
  unsigned group;
};

struct Wgmmas {
  std::vector<Wgmma> pending;
  unsigned committed;
};
Wgmmas* const wgmmas = new Wgmmas[MOST_THREADS]{};
unsigned groups_left;

const char* named(unsigned lines) { return dynamic_shared() + 16 * lines; }

// The 16 bytes that the swizzle puts in place of these.
const char* piece_at(const char* start) { return (const char*)(uintptr_t(start) ^ uintptr_t(start) % SWIZZLE_SPAN / LINE * 16); }

void check_lines(const char* start, size_t bytes) {
  if (uintptr_t(start) % SWIZZLE_SPAN >= LINE || uintptr_t(start) % 32) misuse("an operand of wgmma does not start a swizzle");
  check_shared(start - uintptr_t(start) % LINE, bytes, "an operand of wgmma");
}

void read_line(void* to, const char* start) { memcpy(to, piece_at(start), 16), memcpy((char*)to + 16, piece_at(start + 16), 16); }

void run_wgmma(const Wgmmas* lanes, size_t index) {
  const Wgmma& first = lanes->pending[index];
  unsigned pairs[DEPTH / 2][ROWS], line[DEPTH / 2];
  for (int row = 0; row < ROWS; row++) {
    if (first.a_lines) read_line(line, first.a_lines + (threadIdx.x / LANES % WARPGROUP_WARPS * ROWS + row) * LINE);
    for (int pair = 0; pair < DEPTH / 2; pair++) {
      pairs[pair][row] = first.a_lines ? line[pair] : lanes[row % 8 * 4 + pair % 4].pending[index].a_registers[pair / 4 * 2 + row / 8];
    }
  }
  set_rows(first.is_bf16, pairs);
  float(*own[LANES])[4];
  for (unsigned lane = 0; lane < LANES; lane++) own[lane] = lanes[lane].pending[index].sums;
  for (int item = 0; item < 8 * first.columns; item++) {
    uint16_t b[DEPTH];
    if (!first.is_transposed) read_line(b, first.b + item * LINE);
    for (int k = 0; first.is_transposed && k < DEPTH; k++) {
      memcpy(&b[k], piece_at(first.b + (item / ITEMS_IN_LINE * 64 + k) * LINE + item % ITEMS_IN_LINE * 2), 2);
    }
    unsigned sums[ROWS];
    auto sum = [&](int row) { return &own[row % 8 * 4 + item % 8 / 2][item / 8][row / 8 * 2 + item % 2]; };
    for (int row = 0; row < ROWS; row++) memcpy(&sums[row], sum(row), 4);
    add_column(sums, b);
    for (int row = 0; row < ROWS; row++) memcpy(sum(row), &sums[row], 4);
  }
}

void run_groups() {
  Wgmmas* lanes = wgmmas + threadIdx.x / LANES * LANES;
  size_t done = 0;
  for (unsigned lane = 0; lane < LANES; lane++) {
    if (lanes[lane].pending.size() != lanes->pending.size()) misuse("only some lanes of a warp started a wgmma");
  }
  for (; done < lanes->pending.size() && lanes->committed - lanes->pending[done].group > groups_left; done++) run_wgmma(lanes, done);
  for (unsigned lane = 0; lane < LANES; lane++) lanes[lane].pending.erase(lanes[lane].pending.begin(), lanes[lane].pending.begin() + done);
}

void start_wgmma(Wgmma instruction) {
  if (CAPABILITY != 90) misuse("only Hopper has wgmma");
  const int columns = instruction.columns;
  if (columns != 4 && columns != 8 && columns != 16) misuse("wgmma takes 4, 8 or 16 columns, not %d", columns);
  if (own_lane() == 0) {
    check_lines(instruction.b, LINE * (instruction.is_transposed ? DEPTH + columns / 16 * 64 : 8 * columns));
    if (instruction.a_lines) check_lines(instruction.a_lines, LINE * WARPGROUP_WARPS * ROWS);
  }
  instruction.group = wgmmas[threadIdx.x].committed;
  wgmmas[threadIdx.x].pending.push_back(instruction);
}

}  // namespace

void wgmma(bool is_bf16, int columns, float (&sums)[16][4], const unsigned (&a)[4], unsigned b) {
  start_wgmma({is_bf16, false, columns, sums, a, nullptr, named(b)});
}

void wgmma_transposed(bool is_bf16, int columns, float (&sums)[16][4], const unsigned (&a)[4], unsigned b) {
  start_wgmma({is_bf16, true, columns, sums, a, nullptr, named(b)});
}

void wgmma_shared(bool is_bf16, float (&sums)[16][4], unsigned a, unsigned b) {
  start_wgmma({is_bf16, false, 8, sums, nullptr, named(a), named(b)});
}

void commit_wgmma() {
  wgmmas[threadIdx.x].committed++;
  if (copies_early) wait_wgmma(0);
}

void wait_wgmma(int most_pending) {
  static const Meeting WAIT{"wait_wgmma", run_groups};
  if (most_pending < 0 || most_pending > 1) misuse("wait_wgmma takes 0 or 1, not %d", most_pending);
  groups_left = most_pending;
  meet(WAIT);
}
