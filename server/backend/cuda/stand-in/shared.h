// Shared memory, and the instructions that fill and read it.
//
// `copy_async` poisons its target, and copies at the wait that covers it, so an early read shows.
// With STAND_IN_COPIES=early it copies at once, so an early reuse of the target shows.
#pragma once
#include <cstddef>

void set_dynamic_shared(size_t bytes);
// Fills dynamic shared memory with NaN, and forgets the copies that nobody waited for.
void reset_shared();
