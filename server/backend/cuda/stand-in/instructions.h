// The CPU twins of kernels/instructions.cu.
#pragma once

void mma_f16(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1);
void mma_bf16(float (&sums)[4], const unsigned (&a)[4], unsigned b0, unsigned b1);

void load_matrices(unsigned (&to)[4], const void* row);
void load_matrices_transposed(unsigned (&to)[4], const void* row);

void copy_async(void* to, const void* from, bool is_present = true);
void commit_copies();
void wait_copies(int most_pending);
char* dynamic_shared();

float from_half(unsigned short bits);
unsigned short to_half(float number);
unsigned pack_f16(float low, float high);
unsigned pack_bf16(float low, float high);
unsigned fma_bf16x2(unsigned a, unsigned b, unsigned c);
inline unsigned mask_onto(unsigned bits, unsigned mask, unsigned rest) { return (bits & mask) | rest; }
