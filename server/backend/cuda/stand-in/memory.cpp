#include "memory.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <vector>

#include "threads.h"

namespace {

struct Allocation {
  Gpu* gpu;
  const char* start;
  size_t bytes;
  // For each sector, the last kernel that read it and the last that wrote it.
  std::vector<unsigned> marks;
  bool is_uploaded;

  bool holds(const char* first, size_t count) const { return first >= start && first + count <= start + bytes; }
};

// It is never destroyed, since an engine's thread may still free its memory as the process exits.
auto& allocations = *new std::map<const char*, Allocation, std::greater<>>;
Allocation* last_found;

const char* const traffic_file = getenv("STAND_IN_TRAFFIC");
unsigned kernel_number;
Gpu* launching;

Allocation* find(const char* start, size_t bytes) {
  if (last_found && last_found->holds(start, bytes)) return last_found;
  auto found = allocations.lower_bound(start);
  return found != allocations.end() && found->second.holds(start, bytes) ? last_found = &found->second : nullptr;
}

}  // namespace

Traffic traffic;
const bool is_counting_traffic = traffic_file, is_dry = getenv("STAND_IN_DRY");

void write_traffic() {
  FILE* file = traffic_file ? fopen(traffic_file, "a") : nullptr;
  if (!file) return;
  const Traffic& t = traffic;
  fprintf(file, "graphs=%zu launches=%zu kernels=%zu ", t.graphs, t.launches, t.kernels);
  fprintf(file, "touched=%zu uploaded=%zu downloaded=%zu ", t.touched, t.uploaded, t.downloaded);
  fprintf(file, "device_allocations=%zu pinned_allocations=%zu\n", t.device_allocations, t.pinned_allocations);
  fclose(file);
  traffic = {};
}

char* allocate(Gpu* gpu, size_t bytes) {
  char* start;
  if (gpu && bytes > gpu->total - gpu->used) return nullptr;
  if (is_dry ? !(start = (char*)calloc(bytes, 1)) : posix_memalign((void**)&start, 256, bytes)) return nullptr;
  if (!is_dry) memset(start, 0xff, bytes);
  if (gpu) gpu->used += bytes;
  (gpu ? traffic.device_allocations : traffic.pinned_allocations)++;
  allocations[start] = {gpu, start, bytes, {}};
  return start;
}

void release(Gpu* gpu, char* start) {
  auto found = allocations.find(start);
  if (found == allocations.end() || found->second.gpu != gpu) misuse("what is freed was not allocated there");
  if (gpu) gpu->used -= found->second.bytes;
  allocations.erase(found);
  last_found = nullptr;
  free(start);
}

bool is_within(Gpu* gpu, const char* start, size_t bytes) {
  Allocation* memory = find(start, bytes);
  return memory && memory->gpu == gpu;
}

void note_upload(const char* start) {
  if (Allocation* memory = find(start, 1)) memory->is_uploaded = true;
}

void start_kernel(Gpu* gpu) { traffic.kernels++, kernel_number++, launching = gpu; }

bool touch(const char* start, size_t bytes, bool is_store) {
  Allocation* memory = find(start, bytes);
  if (!memory) return false;
  if (memory->gpu && memory->gpu != launching) misuse("a kernel touched another GPU's memory");
  if (is_ahead() && is_store) misuse("a kernel writes before await_previous");
  if (is_ahead() && !memory->is_uploaded) misuse("a kernel reads another's output before await_previous");
  if (!is_counting_traffic) return true;
  size_t& moved = memory->gpu ? traffic.touched : is_store ? traffic.downloaded : traffic.uploaded;
  memory->marks.resize(2 * (memory->bytes / SECTOR + 1));
  size_t offset = start - memory->start;
  for (size_t sector = offset / SECTOR; sector * SECTOR < offset + bytes; sector++) {
    unsigned& mark = memory->marks[2 * sector + is_store];
    if (mark != kernel_number) moved += SECTOR;
    mark = kernel_number;
  }
  return true;
}
