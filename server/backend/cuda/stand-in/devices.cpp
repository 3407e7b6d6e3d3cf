// The driver's calls on devices and memory.
#include <algorithm>
#include <cstdio>
#include <cstring>
#include <vector>

#include "card.h"
#include "driver.h"
#include "streams.h"
#include "threads.h"

namespace {

auto& gpus = *new std::vector<Gpu>;

void check_range(const char* start, size_t bytes, Gpu* gpu) {
  if (!is_within(gpu, start, bytes)) misuse("a copy is not within one allocation of its GPU");
}

void check_host(const char* start, size_t bytes, Stream* stream) {
  if (is_capturing(stream) && !is_within(nullptr, start, bytes)) misuse("a graph copies memory that is not pinned");
}

int allocate_on(Gpu* gpu, char** start, size_t bytes) {
  if (breaks_a_capture()) return STREAM_CAPTURE_UNSUPPORTED;
  if (bytes == 0) return INVALID_VALUE;
  if (gpu && fault() == OUT_OF_MEMORY) return OUT_OF_MEMORY;
  return (*start = allocate(gpu, bytes)) ? OK : OUT_OF_MEMORY;
}

int free_on(Gpu* gpu, char* start) {
  if (breaks_a_capture()) return STREAM_CAPTURE_UNSUPPORTED;
  release(gpu, start);
  return OK;
}

template <class T>
int fill(T* to, T value, size_t count, Stream* stream) {
  check_range((char*)to, count * sizeof(T), current);
  return enqueue(stream, [=] { std::fill_n(to, count, value), traffic.touched += count * sizeof(T); });
}

// By the numbers of CUdevice_attribute.
int attribute_value(int attribute) {
  switch (attribute) {
    case 1: return MOST_THREADS;
    case 8: return DEFAULT_SHARED;
    case 10: return LANES;
    case 16: return MULTIPROCESSORS;
    case 75: return CAPABILITY / 10;
    case 76: return CAPABILITY % 10;
    case 81: return MULTIPROCESSOR_SHARED;
    case 97: return MOST_SHARED;
    case 111: return RESERVED_SHARED;
    default: return -1;
  }
}

}  // namespace

CALL(cuInit, (unsigned), {
  if (!gpus.empty()) return OK;
  const char* sizes = getenv("STAND_IN_GPUS");
  char* rest = const_cast<char*>(sizes ? sizes : "512");
  while (size_t mebibytes = strtoul(rest + (*rest == ','), &rest, 10)) gpus.push_back({mebibytes << 20, 0});
  if (gpus.empty()) return NO_DEVICE;
})
CALL(cuDriverGetVersion, (int* version), *version = DRIVER_VERSION)

#define NAME_OR(number, name, text) code == number ? "CUDA_ERROR_" #name:
#define TEXT_OR(number, name, text) code == number ? text:
CALL(cuGetErrorName, (int code, const char** name), *name = ERRORS(NAME_OR) "CUDA_ERROR_UNKNOWN")
CALL(cuGetErrorString, (int code, const char** text), *text = ERRORS(TEXT_OR) "unknown error")

CALL(cuDeviceGetCount, (int* count), *count = gpus.size())
CALL(cuDeviceGet, (int* device, int index), {
  if (size_t(index) >= gpus.size()) return INVALID_DEVICE;
  *device = index;
})
CALL(cuDeviceGetName, (char* name, int size, int), snprintf(name, size, "Stand-in GPU"))
CALL(cuDeviceGetPCIBusId, (char* id, int size, int device), snprintf(id, size, "0000:%02x:00.0", device))
CALL(cuDeviceGetAttribute, (int* value, int attribute, int), {
  if ((*value = attribute_value(attribute)) < 0) return INVALID_VALUE;
})
CALL(cuDevicePrimaryCtxRetain, (Gpu** context, int device), *context = &gpus.at(device))
CALL(cuDevicePrimaryCtxRelease_v2, (int))
CALL(cuCtxSetCurrent, (Gpu* context), current = context)

CALL(cuMemGetInfo_v2, (size_t* free, size_t* total), *total = current->total, *free = *total - current->used)
CALL(cuMemAlloc_v2, (char** start, size_t bytes), return allocate_on(current, start, bytes))
CALL(cuMemFree_v2, (char* start), return free_on(current, start))
CALL(cuMemHostAlloc, (char** start, size_t bytes, unsigned), return allocate_on(nullptr, start, bytes))
CALL(cuMemFreeHost, (char* start), return free_on(nullptr, start))

CALL(cuMemsetD8Async, (unsigned char* to, unsigned char value, size_t count, Stream* stream),
     return fill(to, value, count, stream))
CALL(cuMemsetD32Async, (unsigned* to, unsigned value, size_t count, Stream* stream),
     return fill(to, value, count, stream))
CALL(cuMemcpyHtoDAsync_v2, (char* to, const char* from, size_t bytes, Stream* stream), {
  check_range(to, bytes, current), check_host(from, bytes, stream);
  note_upload(to);
  return enqueue(stream, [=] { memcpy(to, from, bytes), traffic.uploaded += bytes; });
})
CALL(cuMemcpyDtoHAsync_v2, (char* to, const char* from, size_t bytes, Stream* stream), {
  check_range(from, bytes, current), check_host(to, bytes, stream);
  return enqueue(stream, [=] { memcpy(to, from, bytes), traffic.downloaded += bytes; });
})
CALL(cuMemcpyPeerAsync, (char* to, Gpu* target, const char* from, Gpu* source, size_t bytes, Stream* stream), {
  check_range(to, bytes, target), check_range(from, bytes, source);
  if (target != source && is_capturing(stream)) misuse("a copy between GPUs cannot be captured");
  return enqueue(stream, [=] { memcpy(to, from, bytes), traffic.touched += 2 * bytes; });
})
extern "C" int cuMemcpyDtoDAsync_v2(char* to, const char* from, size_t bytes, Stream* stream) {
  return cuMemcpyPeerAsync(to, current, from, current, bytes, stream);
}
