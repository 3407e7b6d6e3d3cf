// The driver's calls on modules and kernels. An image is the options that libraries.cpp was given,
// and the kernels are those that were linked in.
#include <cstring>
#include <deque>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#include "card.h"
#include "driver.h"
#include "streams.h"
#include "image.h"
#include "patterns.h"
#include "registry.h"
#include "shared.h"
#include "threads.h"

namespace {

// The value of a constant that a module does not define.
constexpr int POISON = 0x7eadbeef;

using Constants = std::map<std::string, int>;

struct Function {
  const Kernel* kernel;
  const struct Module* module;
  // The kernel's name, then its module's constants.
  std::string label;
  int most_shared = DEFAULT_SHARED;
};

struct Module {
  Gpu* gpu;
  Constants constants;
  // Each declared constant, with its value here.
  std::vector<std::pair<int*, int>> assignments;
  std::map<std::string, Function> functions;
  bool is_loaded = true;

  void specialize() const {
    for (auto [variable, value] : assignments) *variable = value;
  }
};

// These are filled while the library loads, in an order that is not known.
auto& kernels() {
  static auto& all = *new std::map<std::string, Kernel>;
  return all;
}

auto& variables() {
  static auto& all = *new std::multimap<std::string, int*>;
  return all;
}

// Modules are kept, so that a launch of an unloaded one is noticed.
auto& modules = *new std::deque<Module>;

Constants constants_in(const char* options) {
  Constants constants;
  std::istringstream lines(options);
  for (std::string option; getline(lines, option);) {
    if (!option.starts_with("-D")) continue;
    size_t equals = option.find('=');
    std::string name = option.substr(2, equals - 2), value = equals == option.npos ? "1" : option.substr(equals + 1);
    char* end;
    constants[name] = strtol(value.c_str(), &end, 0);
    if (value.empty() || *end) misuse("%s does not give an integer", option.c_str());
    if (!variables().contains(name)) misuse("%s is not listed in CONSTANTS", name.c_str());
  }
  return constants;
}

}  // namespace

bool declare_kernel(Kernel kernel) { return kernels().emplace(kernel.name, kernel).second; }

bool declare_constants(const char* names, std::initializer_list<int*> addresses) {
  std::istringstream list(names);
  for (std::string name; int* address : addresses) {
    getline(list >> std::ws, name, ',');
    variables().emplace(name, address);
  }
  return true;
}

CALL(cuModuleLoadData, (Module** loaded, const char* image), {
  if (strncmp(image, IMAGE_START, strlen(IMAGE_START))) return INVALID_IMAGE;
  Module& module = modules.emplace_back(current, constants_in(image));
  for (auto& [name, variable] : variables()) {
    module.assignments.emplace_back(variable, module.constants.contains(name) ? module.constants[name] : POISON);
  }
  *loaded = &module;
})
CALL(cuModuleUnload, (Module* module), module->is_loaded = false)
CALL(cuModuleGetFunction, (Function** function, Module* module, const char* name), {
  if (!kernels().contains(name)) return NOT_FOUND;
  std::string label = name;
  for (auto& [constant, value] : module->constants) label += " " + constant + "=" + std::to_string(value);
  *function = &module->functions.try_emplace(name, &kernels()[name], module, label).first->second;
})
CALL(cuFuncGetAttribute, (int* value, int attribute, Function*), {
  constexpr int NUMBER_OF_REGISTERS = 4;
  if (attribute != NUMBER_OF_REGISTERS) return INVALID_VALUE;
  *value = REGISTERS;
})
CALL(cuFuncSetAttribute, (Function* function, int attribute, int value), {
  constexpr int MOST_DYNAMIC_SHARED = 8, PREFERRED_CARVEOUT = 9;
  if (attribute == PREFERRED_CARVEOUT) return value >= -1 && value <= 100 ? OK : INVALID_VALUE;
  if (attribute != MOST_DYNAMIC_SHARED || value < 0 || value > MOST_SHARED) return INVALID_VALUE;
  function->most_shared = value;
})

namespace {

struct LaunchAttribute {
  int id, padding, value, rest[15];
};

struct Launch {
  Index blocks, threads;
  unsigned shared_bytes;
  Stream* stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

int launch(const Launch& how, const Function* function, char** parameters) {
  constexpr int PROGRAMMATIC_SERIALIZATION = 6;
  const Module* module = function->module;
  const Index blocks = how.blocks;
  const unsigned threads = how.threads.x, shared_bytes = how.shared_bytes;
  if (module->gpu != current) return INVALID_HANDLE;
  if (!blocks.x || !blocks.y || !blocks.z || blocks.x >> 31 || blocks.y > 65535 || blocks.z > 65535) return INVALID_VALUE;
  module->specialize();
  if (!threads || threads > MOST_THREADS || int(threads) > function->kernel->most_threads()) return INVALID_VALUE;
  if (shared_bytes > unsigned(function->most_shared)) return INVALID_VALUE;
  if (how.threads.y != 1 || how.threads.z != 1) misuse("a block of several dimensions is not emulated");
  bool overlaps = false;
  for (unsigned i = 0; i < how.attribute_count; i++) {
    if (how.attributes[i].id != PROGRAMMATIC_SERIALIZATION) misuse("the attribute %d is not emulated", how.attributes[i].id);
    overlaps = how.attributes[i].value;
  }
  if (overlaps && (CAPABILITY < 90 || (DRIVER_VERSION < 12030 && is_capturing(how.stream)))) return INVALID_VALUE;
  if (is_dry) return OK;
  std::vector<char> copy(*parameters, *parameters + function->kernel->parameter_bytes);
  return enqueue(how.stream, [=, is_direct = !is_capturing(how.stream)] {
    if (!module->is_loaded) misuse("%s runs after its module was unloaded", function->label.c_str());
    traffic.launches += is_direct;
    start_kernel(module->gpu), module->specialize(), set_dynamic_shared(shared_bytes);
    const char* label = function->label.c_str();
    auto on_convergence = is_finding_patterns ? group_accesses : nullptr;
    run_grid({label, function->kernel->run, copy.data(), blocks, threads, overlaps, reset_shared, on_convergence});
    if (is_finding_patterns) report_patterns(label);
  });
}

}  // namespace

CALL(cuLaunchKernelEx, (const Launch* how, const Function* function, char** parameters, void**),
     return launch(*how, function, parameters))
CALL(cuLaunchKernel,
     (const Function* function, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned threads_y,
      unsigned threads_z, unsigned shared_bytes, Stream* stream, char** parameters, void**),
     return launch({{x, y, z}, {threads, threads_y, threads_z}, shared_bytes, stream}, function, parameters))
