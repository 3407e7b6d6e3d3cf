// Hopper's `mbarrier`, and the copies that end on one. They land when a warp waits for their phase,
// or as shared.h says.
#include <cstdint>
#include <cstring>
#include <map>
#include <vector>

#include "instructions.h"
#include "memory.h"
#include "patterns.h"
#include "shared.h"
#include "threads.h"

namespace {

struct Phase {
  int arrivals, missing, bytes, parity;
  std::vector<Copy> copies;

  void end_if_whole() {
    if (missing > 0 || bytes != 0) return;
    for (const Copy& copy : copies) copy.run();
    copies.clear();
    missing = arrivals, parity ^= 1;
  }
};

auto& phases = *new std::map<const unsigned long long*, Phase>;
// What an initialized barrier holds. Each block's shared memory starts as something else.
constexpr unsigned long long INITIALIZED = 1;

Phase& phase_of(const unsigned long long* barrier) {
  check_shared(barrier, sizeof *barrier, "an mbarrier");
  if (*barrier != INITIALIZED) misuse("an mbarrier is not initialized");
  return phases[barrier];
}

const unsigned long long* awaited;
int awaited_parity;
bool has_ended;

void poll() {
  Phase& phase = phase_of(awaited);
  phase.end_if_whole();
  has_ended = phase.parity != awaited_parity;
}

}  // namespace

bool is_elected() { return own_lane() == 0; }

void init_barrier(unsigned long long* barrier, int arrivals) {
  *barrier = INITIALIZED;
  phase_of(barrier) = {arrivals, arrivals};
}

void arrive_expecting(unsigned long long* barrier, int bytes) {
  Phase& phase = phase_of(barrier);
  // A phase that nobody waited for has ended all the same.
  phase.end_if_whole();
  if (phase.missing-- == 0) misuse("more arrive at an mbarrier than it counts");
  phase.bytes += bytes;
  note_progress();
}

void arrive(unsigned long long* barrier) { arrive_expecting(barrier, 0); }

void arrive_after_copies(unsigned long long* barrier) {
  arrive(barrier);
  for (const Copy& copy : take_copies()) phases[barrier].copies.push_back(copy);
}

void await_phase(unsigned long long* barrier, int parity) {
  static const Meeting POLL{"await_phase", poll};
  for (;; give_way()) {
    awaited = barrier, awaited_parity = parity;
    meet(POLL);
    if (has_ended) return note_progress();
  }
}

void copy_bulk(void* to, const void* from, int bytes, unsigned long long* barrier) {
  check_shared(to, bytes, "the target of a bulk copy");
  if (bytes <= 0 || (uintptr_t(to) | uintptr_t(from) | bytes) % 16) misuse("a bulk copy is not of aligned pieces of 16 bytes");
  if (!touch((const char*)from, bytes, false)) misuse("the source of a bulk copy is not allocated");
  if (is_finding_patterns) note_bulk_copy(from, bytes);
  Phase& phase = phase_of(barrier);
  phase.bytes -= bytes;
  const Copy copy{to, from, size_t(bytes)};
  if (copies_early) return copy.run();
  memset(to, 0xff, bytes);
  phase.copies.push_back(copy);
}
