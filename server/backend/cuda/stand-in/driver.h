// A CUDA driver for tests, which runs the kernels' source on the CPU.
//
// A stream does its work only when somebody waits for it, so a missing wait gives a wrong result.
// card.h, memory.h, patterns.h, shared.h and threads.h describe more variables than these:
//
//   STAND_IN_GPUS     each GPU's free MiB, such as 512,256. Default: 512. "none" is no GPU.
//   STAND_IN_FAULT    a file. While it holds a CUDA error's number, allocations (2) or waits fail.
//   STAND_IN_GRAPHS   how many graphs there is memory for. Default: any number.
#pragma once
#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "memory.h"

// The number, the name and the text.
#define ERRORS(X)                                                                          \
  X(1, INVALID_VALUE, "invalid argument")                                                  \
  X(2, OUT_OF_MEMORY, "out of memory")                                                     \
  X(100, NO_DEVICE, "no CUDA-capable device is detected")                                  \
  X(101, INVALID_DEVICE, "invalid device ordinal")                                         \
  X(200, INVALID_IMAGE, "the image is not from the stand-in's NVRTC")                      \
  X(400, INVALID_HANDLE, "invalid resource handle")                                        \
  X(401, ILLEGAL_STATE, "the operation cannot be done in this state")                      \
  X(500, NOT_FOUND, "named symbol not found")                                              \
  X(600, NOT_READY, "device not ready")                                                    \
  X(900, STREAM_CAPTURE_UNSUPPORTED, "the operation is not permitted during a capture")    \
  X(901, STREAM_CAPTURE_INVALIDATED, "the capture failed at an earlier operation")

#define ENUMERATOR(number, name, text) name = number,
enum Result { OK = 0, ERRORS(ENUMERATOR) };

// It is never destroyed, since an engine's thread may still call as the process exits.
inline auto& lock = *new std::mutex;
inline thread_local Gpu* current;

#define CALL(name, parameters, ...) \
  extern "C" int name parameters {  \
    std::lock_guard held(lock);     \
    __VA_ARGS__;                    \
    return OK;                      \
  }

// The error that STAND_IN_FAULT asks for.
inline int fault() {
  int code = OK;
  const char* path = getenv("STAND_IN_FAULT");
  if (FILE* file = path ? fopen(path, "r") : nullptr) {
    if (fscanf(file, "%d", &code) != 1) code = OK;
    fclose(file);
  }
  return code;
}
