// Shared memory, and the instructions that fill and read it.
//
// `copy_async` poisons its target, and copies at the wait that covers it, so an early read shows.
// With STAND_IN_COPIES=early it copies at once, so an early reuse of the target shows.
#pragma once
#include <cstddef>
#include <cstring>
#include <vector>

extern const bool copies_early;

struct Copy {
  void* to;
  // Null for zeros.
  const void* from;
  size_t bytes;
  unsigned group;

  void run() const { from ? memcpy(to, from, bytes) : memset(to, 0, bytes); }
};

// Those of this thread that have not landed. Whoever takes them lands them.
std::vector<Copy> take_copies();

void check_shared(const void* start, size_t bytes, const char* what);

void set_dynamic_shared(size_t bytes);
// Fills dynamic shared memory with NaN, and forgets the copies that nobody waited for.
void reset_shared();
