// The CPU twins of kernels/instructions.cu and kernels/hopper.cu.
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
inline unsigned twice(unsigned pair, bool is_high) { return (is_high ? pair >> 16 : pair & 0xffff) * 0x10001; }
inline unsigned mask_onto(unsigned bits, unsigned mask, unsigned rest) { return (bits & mask) | rest; }

void await_previous();
#define GIVE_REGISTERS(kept)
#define TAKE_REGISTERS(wanted)
bool is_elected();
inline void prefetch_to_l2(const void*) {}
inline void fence_async() {}

void init_barrier(unsigned long long* barrier, int arrivals);
void arrive(unsigned long long* barrier);
void arrive_expecting(unsigned long long* barrier, int bytes);
void arrive_after_copies(unsigned long long* barrier);
void await_phase(unsigned long long* barrier, int parity);
void copy_bulk(void* to, const void* from, int bytes, unsigned long long* barrier);

inline unsigned lines_at(const char* start) { return (start - dynamic_shared()) / 16; }
void wgmma(bool is_bf16, int columns, float (&sums)[16][4], const unsigned (&a)[4], unsigned b);
void wgmma_transposed(bool is_bf16, int columns, float (&sums)[16][4], const unsigned (&a)[4], unsigned b);
void wgmma_shared(bool is_bf16, float (&sums)[16][4], unsigned a, unsigned b);
inline void open_wgmma() {}
void commit_wgmma();
void wait_wgmma(int most_pending);
inline void hold(unsigned (&)[4]) {}
inline void hold(int, float (&)[16][4]) {}
