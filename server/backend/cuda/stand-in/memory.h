// Each GPU's memory, and the count of what moves in it. New memory holds NaN.
//
// STAND_IN_TRAFFIC names a file that gets a line of `name=value` pairs at each wait for an event,
// with the fields of `Traffic` since the line before.
//
// With STAND_IN_DRY, launches are checked but do not run, and new memory holds zeros and takes no room.
#pragma once
#include <cstddef>

// The unit in which a GPU moves its memory.
constexpr size_t SECTOR = 32;

struct Gpu {
  size_t total, used;
};

struct Traffic {
  // Graphs launched, kernels launched directly, and kernels run in either way.
  size_t graphs, launches, kernels;
  // Bytes of device memory, with each sector counted once for a kernel; then bytes over the bus.
  size_t touched, uploaded, downloaded;
  size_t device_allocations, pinned_allocations;
};
extern Traffic traffic;
extern const bool is_counting_traffic, is_dry;
void write_traffic();

// These give null when there is no room. Pinned memory belongs to no GPU.
char* allocate(Gpu* gpu, size_t bytes);
void release(Gpu* gpu, char* start);
bool is_within(Gpu* gpu, const char* start, size_t bytes);

// Kernels that run ahead may read this allocation.
void note_upload(const char* start);

void start_kernel(Gpu* gpu);
// Counts a kernel's access, and says whether it was to allocated memory.
bool touch(const char* start, size_t bytes, bool is_store);
