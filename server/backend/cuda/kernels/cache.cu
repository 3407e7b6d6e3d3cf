// The paged cache, whose blocks are `[layer][KV head][keys, values]`. src/cache.rs has the sizes.
//
// A piece is 8 dimensions of one position, and a group is 4 pieces. A side is up to three arrays,
// each aligned to 16 bytes:
//
//   `[position][piece]`                  floats, or the low 4 or 8 bits of each code
//   `[position][group][4]`               for 5-bit types, a byte with each piece's fifth bits
//   `[position][group][scale, minimum]`  for quantized types, in f16. Only Q4_1 and Q5_1 have minima.

// The keys or the values of one head in one block.
struct Side {
  char* start;
  int type, pieces;

  __device__ int bits() const { return type == CACHE_Q8_0 ? 8 : type == CACHE_Q5_0 || type == CACHE_Q5_1 ? 5 : 4; }
  __device__ bool has_minimum() const { return type == CACHE_Q4_1 || type == CACHE_Q5_1; }
  __device__ int groups() const { return (pieces + 3) / 4; }

  __device__ unsigned char* fifth_bits(int slot, int piece) const {
    return (unsigned char*)start + BLOCK_TOKENS * pieces * 4 + slot * groups() * 4 + piece;
  }

  __device__ unsigned short* factors(int slot, int piece) const {
    int before = pieces * (bits() == 8 ? 8 : 4) + (bits() == 5 ? groups() * 4 : 0);
    return (unsigned short*)(start + BLOCK_TOKENS * before) + (slot * groups() + piece / 4) * (1 + has_minimum());
  }
};

INLINE Side side_in(const Attention& p, size_t block, int head, bool is_keys) {
  char* keys = p.cache + block * p.block_bytes + head * p.head_bytes;
  return {is_keys ? keys : keys + p.key_bytes, is_keys ? p.key_type : p.value_type, p.head_size / 8};
}

INLINE Side side_of(const Attention& p, int row, int position, int head, bool is_keys) {
  return side_in(p, p.blocks[p.tables[row] + position / BLOCK_TOKENS], head, is_keys);
}

// What tensor cores take a cache's numbers as.
INLINE int operand_for(int cache_type) { return cache_type == CACHE_BF16 ? BF16 : F16; }

INLINE int first_seen(const Attention& p, int position) { return p.window ? max(position + 1 - p.window, 0) : 0; }
INLINE int first_seen(const Attention& p, int position, const PictureEnds& picture, int row) {
  return picture.firsts ? min(first_seen(p, position), picture.firsts[row]) : first_seen(p, position);
}

// IQ4_NL's sixteen levels, from -127 to 113.
INLINE int nonlinear_level(int code) {
  return (signed char)((code < 8 ? 0xf6eaddcfbfad9881 : 0x7159453526190d01) >> code % 8 * 8);
}

INLINE void read_piece(const Side& side, int slot, int piece, float (&x)[8]) {
  int index = slot * side.pieces + piece, words[8];
  if (side.type < CACHE_Q8_0) {
    const int4* parts = (const int4*)side.start;
    if (side.type == CACHE_F16) {
      widen<F16>(parts[index], words);
    } else if (side.type == CACHE_BF16) {
      widen<BF16>(parts[index], words);
    } else {
      words_of(parts[2 * index], parts[2 * index + 1], words);
    }
#pragma unroll
    for (int i = 0; i < 8; i++) x[i] = __int_as_float(words[i]);
    return;
  }
  const unsigned short* factors = side.factors(slot, piece);
  float scale = from_half(factors[0]);
  if (side.type == CACHE_Q8_0) {
    unsigned long long codes = ((const unsigned long long*)side.start)[index];
#pragma unroll
    for (int i = 0; i < 8; i++) x[i] = scale * (signed char)(codes >> 8 * i);
    return;
  }
  unsigned codes = ((const unsigned*)side.start)[index], fifths = side.bits() == 5 ? *side.fifth_bits(slot, piece) : 0;
  float minimum = side.has_minimum() ? from_half(factors[1]) : 0.0f;
  int sign = 1 << (side.bits() - 1);
#pragma unroll
  for (int i = 0; i < 8; i++) {
    int code = (codes >> 4 * i & 15) | (fifths >> i & 1) << 4;
    x[i] = side.has_minimum()          ? fmaf(scale, float(code), minimum)
           : side.type == CACHE_IQ4_NL ? scale * nonlinear_level(code)
                                       : scale * ((code ^ sign) - sign);
  }
}
