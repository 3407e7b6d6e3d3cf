// The kind of GPU that the stand-in is. The variables:
//
//   STAND_IN_CAPABILITY       the compute capability. Default: 90. Below 90, `mma` rounds as Ampere does.
//   STAND_IN_MULTIPROCESSORS  default: 132.
//   STAND_IN_REGISTERS        those that every kernel is said to have. Default: 255.
//   STAND_IN_DRIVER           the newest CUDA that the driver takes. Default: 13000, for 13.0.
#pragma once
#include <cstdlib>

inline int setting(const char* name, int otherwise) {
  const char* text = getenv(name);
  return text ? atoi(text) : otherwise;
}

inline const int CAPABILITY = setting("STAND_IN_CAPABILITY", 90);
inline const int MULTIPROCESSORS = setting("STAND_IN_MULTIPROCESSORS", 132);
inline const int REGISTERS = setting("STAND_IN_REGISTERS", 255);
inline const int DRIVER_VERSION = setting("STAND_IN_DRIVER", 13000);

// Bytes of shared memory. A block can have more than the default only by asking.
constexpr int DEFAULT_SHARED = 48 << 10, RESERVED_SHARED = 1 << 10;
inline const int MULTIPROCESSOR_SHARED = (CAPABILITY == 80 || CAPABILITY == 87  ? 164
                                          : CAPABILITY >= 90 && CAPABILITY < 120 ? 228
                                                                                 : 100) << 10;
inline const int MOST_SHARED = MULTIPROCESSOR_SHARED - RESERVED_SHARED;
