// Prints NVIDIA's own layouts, a line for each: its name, then the index of each lane's each number.
#include <cstdio>
#include <cute/atom/copy_traits.hpp>
#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>

using namespace cute;

// A copy's layout counts bits, so its `step` is the bits in a number.
template <class Layout>
void print_layout(const char* name, int step = 1) {
  printf("%s", name);
  for (int lane = 0; lane < size<0>(Layout{}); lane++) {
    for (int value = 0; value < size<1>(Layout{}); value += step) printf(" %d", int(Layout{}(lane, value)) / step);
  }
  printf("\n");
}

template <class Instruction>
void print_mma() {
  print_layout<typename MMA_Traits<Instruction>::ALayout>("a");
  print_layout<typename MMA_Traits<Instruction>::BLayout>("b");
  print_layout<typename MMA_Traits<Instruction>::CLayout>("sums");
}

template <class Instruction>
void print_copy(const char* name) {
  print_layout<typename Copy_Traits<Instruction>::SrcLayout>("rows", 16);
  print_layout<typename Copy_Traits<Instruction>::DstLayout>(name, 16);
}

int main() {
  print_mma<SM80_16x8x16_F32F16F16F32_TN>();
  print_mma<SM80_16x8x16_F32BF16BF16F32_TN>();
  print_copy<SM75_U32x4_LDSM_N>("plain");
  print_copy<SM75_U16x8_LDSM_T>("transposed");
}
