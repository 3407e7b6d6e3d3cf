// Stand-ins for the two libraries beside the driver.
//
//   STAND_IN_PROGRAMS  a folder that gets each source that is compiled, and in its file `list` a line
//                      for each time: the source's file, then the constants.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <string>

#include "image.h"

#define ANSWER(name, parameters, ...) \
  extern "C" int name parameters {    \
    __VA_ARGS__;                      \
    return 0;                         \
  }

// A thread compiles the program that it made last.
static thread_local const char* last_source;

static void list_program(int count, const char** options) {
  const char* folder = getenv("STAND_IN_PROGRAMS");
  if (!folder) return;
  std::string line = std::to_string(std::hash<std::string>()(last_source)) + ".cu";
  std::ofstream(folder + ("/" + line)) << last_source;
  for (int i = 0; i < count; i++) {
    if (!strncmp(options[i], "-D", 2)) line.append(" ").append(options[i]);
  }
  std::ofstream(folder + std::string("/list"), std::ios::app) << line + "\n";
}

// NVRTC compiles nothing here. A test of its own gives the kernels to the real one.
ANSWER(nvrtcCreateProgram, (std::string** image, const char* source),
     *image = new std::string(IMAGE_START), last_source = source)
ANSWER(nvrtcCompileProgram, (std::string* image, int count, const char** options),
     list_program(count, options);
     for (int i = 0; i < count; i++) image->append(options[i]).push_back('\n'))
ANSWER(nvrtcGetCUBINSize, (std::string* image, size_t* size), *size = image->size() + 1)
ANSWER(nvrtcGetCUBIN, (std::string* image, char* bytes), strcpy(bytes, image->c_str()))
ANSWER(nvrtcDestroyProgram, (std::string** image), delete *image)
// No real one has this version, so no cache takes these images for machine code.
ANSWER(nvrtcVersion, (int* major, int* minor), *major = 0, *minor = 0)

// NVML knows of two other processes, and has a name for one.
struct Process {
  unsigned id;
  unsigned long long bytes;
  unsigned gpu_instance, compute_instance;
};
ANSWER(nvmlInit_v2, ())
ANSWER(nvmlShutdown, ())
ANSWER(nvmlDeviceGetHandleByPciBusId_v2, (const char* id, const char** device), *device = id)
ANSWER(nvmlDeviceGetComputeRunningProcesses_v3, (void*, unsigned* count, Process* processes), {
  constexpr int INSUFFICIENT_SIZE = 7;
  bool has_room = *count >= 2;
  *count = 2;
  if (!has_room) return INSUFFICIENT_SIZE;
  processes[0] = {4000001, 3000ull << 20, 0, 0};
  processes[1] = {4000002, ~0ull, 0, 0};
})
ANSWER(nvmlSystemGetProcessName, (unsigned id, char* name, unsigned size), {
  constexpr int NOT_FOUND = 6;
  if (id != 4000001) return NOT_FOUND;
  snprintf(name, size, "trainer");
})
