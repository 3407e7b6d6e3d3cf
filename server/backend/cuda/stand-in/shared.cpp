#include "shared.h"

#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <utility>
#include <vector>

#include "instructions.h"
#include "memory.h"
#include "patterns.h"
#include "threads.h"

extern "C" {
// They are there only under AddressSanitizer.
[[gnu::weak]] void __asan_poison_memory_region(const void* start, size_t bytes);
[[gnu::weak]] void __asan_unpoison_memory_region(const void* start, size_t bytes);
// A `__shared__` variable is a static one, so the linker puts it between these.
[[gnu::visibility("hidden")]] extern char __bss_start[], _end[];
}

#define CALLER __builtin_return_address(0)

namespace {

// The size of an asynchronous copy, and of a matrix's row.
constexpr size_t CHUNK = 16;
// Dynamic shared memory lies in the middle of an arena, where a stray access is still recognized.
constexpr size_t ARENA_BYTES = 2 << 20;
char* const arena = (char*)mmap(nullptr, ARENA_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
char* const dynamic = arena + ARENA_BYTES / 2;
size_t dynamic_bytes;

bool is_in_arena(const char* start) { return size_t(start - arena) < ARENA_BYTES; }
bool is_shared(const char* start) { return is_in_arena(start) || (start >= __bss_start && start < _end); }

void check_bounds(const char* start, size_t bytes) {
  if (is_in_arena(start) && (start < dynamic || start + bytes > dynamic + dynamic_bytes)) {
    misuse("byte %td is outside the %zu of dynamic shared memory", start - dynamic, dynamic_bytes);
  }
}

void check_chunk(const void* start, const char* what) {
  check_shared(start, CHUNK, what);
  if (uintptr_t(start) % CHUNK) misuse("%s is not aligned to 16 bytes", what);
}

struct Copies {
  std::vector<Copy> pending;
  unsigned committed;
};
Copies* const copies = new Copies[MOST_THREADS]{};
bool has_copied;

// `[matrix][row][column]`, as the lanes bring and take them.
uint16_t brought[4][8][8], matrices[4][8][8];

void keep_rows() { memcpy(matrices, brought, sizeof brought); }

void transpose_rows() {
  for (int matrix = 0; matrix < 4; matrix++) {
    for (int i = 0; i < 64; i++) matrices[matrix][i / 8][i % 8] = brought[matrix][i % 8][i / 8];
  }
}

// A lane reads its row before the others come, so it misses a store that no barrier has ordered.
inline void load(const Meeting& meeting, unsigned (&to)[4], const void* row, const void* code) {
  const unsigned lane = own_lane();
  check_chunk(row, "a row of ldmatrix");
  if (is_finding_patterns) note_access(Access::MatrixLoad, code, row, CHUNK);
  memcpy(brought[lane / 8][lane % 8], row, CHUNK);
  meet(meeting);
  for (int matrix = 0; matrix < 4; matrix++) memcpy(&to[matrix], &matrices[matrix][lane / 4][lane % 4 * 2], 4);
}

const Meeting LOAD{"load_matrices", keep_rows}, LOAD_TRANSPOSED{"load_matrices_transposed", transpose_rows};

const bool is_watching = is_counting_traffic || is_finding_patterns;

[[gnu::noinline]] void watch(const char* start, size_t bytes, bool is_store, const void* code) {
  if (is_shared(start)) {
    check_bounds(start, bytes);
    if (is_finding_patterns) note_access(is_store ? Access::Store : Access::Load, code, start, bytes);
  } else if (is_counting_traffic || is_ahead()) {
    touch(start, bytes, is_store);
  }
}

}  // namespace

const bool copies_early = getenv("STAND_IN_COPIES") && !strcmp(getenv("STAND_IN_COPIES"), "early");

void check_shared(const void* start, size_t bytes, const char* what) {
  if (!is_shared((const char*)start)) misuse("%s is not in shared memory", what);
  check_bounds((const char*)start, bytes);
}

std::vector<Copy> take_copies() { return std::exchange(copies[threadIdx.x].pending, {}); }

void set_dynamic_shared(size_t bytes) {
  if (__asan_poison_memory_region) {
    [[maybe_unused]] static const bool is_poisoned = (__asan_poison_memory_region(arena, ARENA_BYTES), true);
    __asan_poison_memory_region(dynamic, dynamic_bytes);
    __asan_unpoison_memory_region(dynamic, bytes);
  }
  dynamic_bytes = bytes;
}

void reset_shared() {
  memset(dynamic, 0xff, dynamic_bytes);
  for (unsigned thread = 0; has_copied && thread < MOST_THREADS; thread++) copies[thread].pending.clear();
  has_copied = false;
}

char* dynamic_shared() { return dynamic; }

void load_matrices(unsigned (&to)[4], const void* row) { load(LOAD, to, row, CALLER); }
void load_matrices_transposed(unsigned (&to)[4], const void* row) { load(LOAD_TRANSPOSED, to, row, CALLER); }

void copy_async(void* to, const void* from, bool is_present) {
  check_chunk(to, "the target of cp.async");
  if (uintptr_t(from) % CHUNK) misuse("the source of cp.async is not aligned to 16 bytes");
  if (is_present && !touch((const char*)from, CHUNK, false)) misuse("the source of cp.async is not allocated");
  if (is_finding_patterns) {
    note_access(Access::Copy, CALLER, to, CHUNK);
    note_access(Access::CopySource, CALLER, is_present ? from : nullptr, CHUNK);
  }
  Copies& own = copies[threadIdx.x];
  Copy copy{to, is_present ? from : nullptr, CHUNK, own.committed};
  if (copies_early) return copy.run();
  memset(to, 0xff, CHUNK);
  own.pending.push_back(copy), has_copied = true;
}

void commit_copies() { copies[threadIdx.x].committed++; }

void wait_copies(int most_pending) {
  if (most_pending < 0 || most_pending > 7) misuse("wait_copies takes 0 to 7, not %d", most_pending);
  auto& [pending, committed] = copies[threadIdx.x];
  auto next = pending.begin();
  for (; next != pending.end() && committed - next->group > unsigned(most_pending); ++next) next->run();
  pending.erase(pending.begin(), next);
}

// In the counting build, GCC calls these before each load and store of the kernels.
#define HOOK(name, bytes, is_store, ...)                                                    \
  extern "C" void __asan_##name##_noabort(const char* start __VA_ARGS__) {                  \
    if (is_watching || is_in_arena(start) || is_ahead()) watch(start, bytes, is_store, CALLER); \
  }
#define HOOKS(size, bytes, ...) \
  HOOK(load##size, bytes, false, __VA_ARGS__) HOOK(store##size, bytes, true, __VA_ARGS__)
HOOKS(1, 1) HOOKS(2, 2) HOOKS(4, 4) HOOKS(8, 8) HOOKS(16, 16) HOOKS(N, bytes, , size_t bytes)
// It calls these as well, which have nothing to do here.
extern "C" void __asan_handle_no_return() {}
extern "C" void __asan_before_dynamic_init(const char*) {}
extern "C" void __asan_after_dynamic_init() {}
