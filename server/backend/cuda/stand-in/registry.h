// How compiled kernels, and the constants that specialize them, make themselves known.
#pragma once
#include <cstddef>
#include <initializer_list>

struct Kernel {
  const char* name;
  void (*run)(const void* parameters);
  size_t parameter_bytes;
  // From its launch bounds, which may depend on constants.
  int (*most_threads)();
};

bool declare_kernel(Kernel kernel);
// `names` are separated by commas.
bool declare_constants(const char* names, std::initializer_list<int*> variables);

template <auto FUNCTION, class Parameters>
bool declare(const char* name, void (*)(Parameters), int (*most_threads)()) {
  auto run = [](const void* parameters) { FUNCTION(*(const Parameters*)parameters); };
  return declare_kernel({name, run, sizeof(Parameters), most_threads});
}

template <class... Int>
bool declare(const char* names, Int&... variables) {
  return declare_constants(names, {&variables...});
}

inline int first_bound(int threads, int = 0) { return threads; }

#define JOIN_NOW(a, b) a##b
#define JOIN(a, b) JOIN_NOW(a, b)
#define AT_START static const bool JOIN(declared_, __COUNTER__) =
#define ENTRY(bounds, name) AT_START declare<name>(#name, name, [] { return first_bound bounds; });
// Variables, so that a kernel is compiled once for all of its specializations.
#define CONSTANTS(...)     \
  static int __VA_ARGS__;  \
  AT_START declare(#__VA_ARGS__, __VA_ARGS__);
