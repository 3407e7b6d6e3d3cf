#include "patterns.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <vector>

#include "memory.h"
#include "threads.h"

namespace {

constexpr size_t BANKS = 32, WORD = 4, WIDEST = 16;
// For the kinds of Access that are to shared memory.
constexpr int KINDS = 4;
const char* const NAMES[KINDS][2] = {{"loads", "load_conflicts"},
                                     {"stores", "store_conflicts"},
                                     {"matrix_loads", "matrix_load_conflicts"},
                                     {"copies", "copy_conflicts"}};

struct Counts {
  size_t launches, instructions[KINDS], conflicts[KINDS], copied_bytes, copied_sectors;
};

// Zero for a lane that takes no part.
using Addresses = std::array<uintptr_t, LANES>;

struct Site {
  Access access;
  const void* code;
  size_t bytes;
  std::vector<Addresses> instructions;
  unsigned visits[LANES];
};

const char* const patterns_file = getenv("STAND_IN_PATTERNS");
auto& sites = *new std::vector<Site>;
auto& totals = *new std::map<std::string, Counts>;
Counts counts;

// The units that the lanes from `first` to `end` touch, each once.
std::vector<uintptr_t> units_of(const Addresses& addresses, size_t first, size_t end, size_t unit) {
  std::vector<uintptr_t> units;
  for (size_t lane = first; lane < end; lane++) {
    if (addresses[lane]) units.push_back(addresses[lane] / unit);
  }
  std::ranges::sort(units);
  units.erase(std::unique(units.begin(), units.end()), units.end());
  return units;
}

// A phase serves as many lanes as ask for 128 bytes, and takes a pass for each different word that
// they want of one bank. Aligned accesses share either all of their banks or none.
size_t conflicts_in(const Addresses& addresses, size_t bytes) {
  size_t unit = std::max(bytes, WORD), lanes = BANKS * WORD / unit, conflicts = 0;
  for (size_t first = 0; first < LANES; first += lanes) {
    size_t wanted[BANKS] = {}, passes = 1;
    for (uintptr_t index : units_of(addresses, first, first + lanes, unit)) {
      passes = std::max(passes, ++wanted[index % lanes]);
    }
    conflicts += passes - 1;
  }
  return conflicts;
}

void count_instruction(const Site& site, const Addresses& addresses) {
  if (site.access == Access::CopySource) {
    counts.copied_bytes += site.bytes * (LANES - std::ranges::count(addresses, 0));
    counts.copied_sectors += units_of(addresses, 0, LANES, SECTOR).size();
    return;
  }
  // A struct is moved in the widest pieces that its size and its addresses allow.
  uintptr_t bits = site.bytes | WIDEST;
  for (uintptr_t address : addresses) bits |= address;
  size_t piece = bits & -bits, pieces = site.bytes / piece;
  counts.instructions[int(site.access)] += pieces;
  counts.conflicts[int(site.access)] += pieces * conflicts_in(addresses, piece);
}

}  // namespace

const bool is_finding_patterns = patterns_file;

void note_access(Access access, const void* code, const void* start, size_t bytes) {
  auto site = std::ranges::find_if(sites, [=](const Site& it) { return it.code == code && it.access == access; });
  if (site == sites.end()) site = sites.insert(site, {access, code, bytes});
  unsigned visit = site->visits[own_lane()]++;
  if (visit == site->instructions.size()) site->instructions.emplace_back();
  site->instructions[visit][own_lane()] = uintptr_t(start);
}

void note_bulk_copy(const void* from, size_t bytes) {
  counts.copied_bytes += bytes;
  counts.copied_sectors += (uintptr_t(from) + bytes - 1) / SECTOR - uintptr_t(from) / SECTOR + 1;
}

void group_accesses() {
  for (const Site& site : sites) {
    for (const Addresses& addresses : site.instructions) count_instruction(site, addresses);
  }
  sites.clear();
}

void report_patterns(const char* kernel) {
  Counts& total = totals[kernel];
  total.launches++, total.copied_bytes += counts.copied_bytes, total.copied_sectors += counts.copied_sectors;
  for (int kind = 0; kind < KINDS; kind++) {
    total.instructions[kind] += counts.instructions[kind], total.conflicts[kind] += counts.conflicts[kind];
  }
  counts = {};
  FILE* file = fopen(patterns_file, "w");
  if (!file) misuse("%s cannot be written", patterns_file);
  for (auto& [name, sum] : totals) {
    fprintf(file, "%s: launches=%zu", name.c_str(), sum.launches);
    for (int kind = 0; kind < KINDS; kind++) {
      fprintf(file, " %s=%zu %s=%zu", NAMES[kind][0], sum.instructions[kind], NAMES[kind][1], sum.conflicts[kind]);
    }
    fprintf(file, " copied_bytes=%zu copied_sectors=%zu\n", sum.copied_bytes, sum.copied_sectors);
  }
  fclose(file);
}
