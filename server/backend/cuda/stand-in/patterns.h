// How the lanes of a warp use shared memory's banks, and global memory's sectors.
//
// STAND_IN_PATTERNS names a file that holds, after each launch, a line for each kernel so far:
//
//   multiply BITS=4 STAGES=3: launches=2 loads=64 load_conflicts=0 stores=...
//
// `loads`, `stores`, `matrix_loads` and `copies` count a warp's instructions on shared memory. The
// `_conflicts` of each are the extra passes that they take. `copied_bytes` is what copies asked
// of global memory, and `copied_sectors` what it touched. Only the counting build sees `loads` and
// `stores`.
//
// Between two meetings, each lane's nth access from one place in the code is one instruction.
#pragma once
#include <cstddef>

enum class Access { Load, Store, MatrixLoad, Copy, CopySource };

extern const bool is_finding_patterns;
void note_access(Access access, const void* code, const void* start, size_t bytes);
void note_bulk_copy(const void* from, size_t bytes);
// All lanes of the running warp have met.
void group_accesses();
void report_patterns(const char* kernel);
