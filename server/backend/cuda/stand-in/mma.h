// A tensor core's product of depth 16, for 16 rows and one column at a time.
#pragma once
#include <cstdint>

constexpr int ROWS = 16, DEPTH = 16;

// The operand for the columns that follow, with two numbers in a word.
void set_rows(bool is_bf16, const unsigned (&pairs)[DEPTH / 2][ROWS]);
// The sums are the bits of floats.
void add_column(unsigned (&sums)[ROWS], const uint16_t (&b)[DEPTH]);
