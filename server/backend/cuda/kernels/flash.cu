// Flash attention on tensor cores, over the paged cache of cache.cu.
//
// A line is one query head of one row. A thread block takes up to 64 lines that share a KV head, and a
// warp 16 of them. Keys come in tiles of 64, at fixed positions. A line's sums depend on its position
// alone: a key that it cannot see has the weight 0, and a tile of such keys changes no bit.
//
// Shared memory has the queries and then the stages, which hold keys and values in turn. Each is
// `[64 dimensions][line]` in 16 bits, swizzled as hopper.cu says.

// With BY_WARPGROUP, the block's four warps multiply together, by `wgmma`. A value is the last
// VALUE_SIZE numbers of a head. A row that sees later keys is never spread.
CONSTANTS(HEAD_SIZE, VALUE_SIZE, KEY_TYPE, VALUE_TYPE, KEY_STAGES, BY_WARPGROUP, HAS_CAP, HAS_SINKS, SIGHT)

constexpr int SEGMENT_TILES = FLASH_SEGMENT / KEY_TILE, TILE_BLOCKS = KEY_TILE / BLOCK_TOKENS;
static_assert(KEY_TILE == 64, "`weigh` and `wgmma_shared` count on it");

INLINE int rounded_up(int number, int unit) { return (number + unit - 1) / unit * unit; }
INLINE int key_width() { return rounded_up(HEAD_SIZE, 16); }
// A wider head's sums would not fit the registers, so several blocks share its values.
INLINE int halves() { return (VALUE_SIZE + WIDEST_VALUES - 1) / WIDEST_VALUES; }
INLINE int value_width() { return rounded_up(rounded_up(VALUE_SIZE, 16) / halves(), BY_WARPGROUP ? LINE_NUMBERS : 16); }
INLINE int place(unsigned line, unsigned piece) { return piece / 8 * KEY_TILE * LINE_BYTES + swizzled(line, piece % 8); }

// The positions that some line of a block sees. Others may hold anything, and are staged as zeros.
struct Seen {
  const int* blocks;
  int kv_head, first, last;
};

// The cache's blocks that hold one tile.
struct TileBlocks {
  unsigned ids[TILE_BLOCKS];
};

INLINE TileBlocks blocks_of(const Seen& seen, int tile) {
  TileBlocks blocks;
#pragma unroll
  for (int i = 0; i < TILE_BLOCKS; i++) {
    blocks.ids[i] = seen.blocks[unsigned(min(max(tile * KEY_TILE + i * BLOCK_TOKENS, seen.first), seen.last)) / BLOCK_TOKENS];
  }
  return blocks;
}

// Starts to copy one tile of keys or values, from dimension `from`. A quantized one is widened here.
// A block's threads take at least four keys at once, so they reach no further than USUAL_HEAD.
INLINE void stage_tile(const Attention& p, const Seen& seen, const TileBlocks& blocks, char* stage, int tile, bool is_keys, int from) {
  const int keys = HEAD_SIZE > USUAL_HEAD ? min(key_width() - from, USUAL_HEAD) : key_width();
  const int type = is_keys ? KEY_TYPE : VALUE_TYPE, pieces = (is_keys ? keys : value_width()) / 8;
  // A thread has the same piece of every so many keys, so that its addresses differ by constants.
  const int keys_at_once = pieces <= 4 ? 32 : pieces <= 8 ? 16 : pieces <= 16 ? 8 : 4;
  const int first_slot = threadIdx.x / pieces, piece = from / 8 + threadIdx.x % pieces;
  if (keys_at_once * pieces < THREADS && first_slot >= keys_at_once) return;
  bool has_piece = pieces * 8 * (is_keys ? 1 : halves()) == (is_keys ? HEAD_SIZE : VALUE_SIZE) || piece < HEAD_SIZE / 8;
#pragma unroll
  for (int block = 0; block < KEY_TILE; block += BLOCK_TOKENS) {
    int start = tile * KEY_TILE + block;
    char* stored = side_in(p, blocks.ids[block / BLOCK_TOKENS], seen.kv_head, is_keys).start;
    const char* floats = stored + (first_slot * 2 * HEAD_SIZE + piece * 16);
    auto copy = [&](int slot) {
      bool is_present = has_piece && unsigned(start + first_slot - seen.first + slot) <= unsigned(seen.last - seen.first);
      char* to = stage + place(first_slot + slot % 8, threadIdx.x % pieces) + (block + slot / 8 * 8) * LINE_BYTES;
      if (type < CACHE_Q8_0) return copy_async(to, floats + slot * 2 * HEAD_SIZE, is_present);
      float x[8] = {};
      if (is_present) read_piece({stored, type, HEAD_SIZE / 8}, first_slot + slot, piece, x);
      auto pair = [&](int i) { return narrow_pair(F16, x[i], x[i + 1]); };
      *(uint4*)to = make_uint4(pair(0), pair(2), pair(4), pair(6));
    };
    if (type < CACHE_Q8_0) {
#pragma unroll
      for (int slot = 0; slot < BLOCK_TOKENS; slot += keys_at_once) copy(slot);
    } else {
#pragma unroll 2
      for (int slot = 0; slot < BLOCK_TOKENS; slot += keys_at_once) copy(slot);
    }
  }
}

// Which row and head each line of a block is.
struct Lines {
  QueryTile tile;
  int group, kv_head;

  // A line past the last stands for the last, and is not written.
  __device__ __forceinline__ int token(int line) const { return (tile.first_line + min(line, tile.lines - 1)) / group; }
  __device__ __forceinline__ int row(int line) const { return tile.first_row + token(line); }
  __device__ __forceinline__ int position(int line) const { return tile.start + token(line); }
  __device__ __forceinline__ int head(int line) const { return kv_head * group + (tile.first_line + line) % group; }
};

// With SEES_ALL the rows are one chunk, whose positions do not matter, so there is no table of tiles.
INLINE QueryTile tile_of_all(const Attention& p) {
  int first_line = blockIdx.y * FLASH_LINES;
  return {0, 0, first_line, min(p.rows * (p.heads / p.kv_heads) - first_line, FLASH_LINES), false};
}

// Neither this nor the next is ever lower for a later line.
INLINE int first_seen(const FlashAttention& p, const Lines& lines, int line) {
  return first_seen(p.shape, lines.position(line), SIGHT == SEES_PICTURE ? p.picture : PictureEnds{}, lines.row(line));
}

INLINE int last_seen(const FlashAttention& p, const Lines& lines, int line) {
  return SIGHT == SEES_ALL ? p.last : SIGHT == SEES_PICTURE ? p.picture.lasts[lines.row(line)] : lines.position(line);
}

// Starts to copy the queries. The lines that do not exist are zeros.
INLINE void stage_queries(const Attention& p, const Lines& lines, char* queries) {
  const int pieces = key_width() / 8;
#pragma unroll 1
  for (int index = threadIdx.x; index < FLASH_LINES * pieces; index += THREADS) {
    int line = index / pieces, piece = index % pieces;
    const uint4* from = p.narrowed_query;
    bool is_present = line < lines.tile.lines && piece < HEAD_SIZE / 8;
    if (is_present) from += (size_t(lines.row(line)) * p.heads + lines.head(line)) * (HEAD_SIZE / 8) + piece;
    copy_async(queries + place(line, piece), from, is_present);
  }
}

// The first eight columns, with a key for each item.
using Scores = Sums;

// `meanwhile` runs beside `wgmma`, and before `mma`.
template <class Work>
INLINE void score_tile(const char* queries, const char* keys, bool is_busy, Scores& scores, Work meanwhile) {
  const unsigned lane = threadIdx.x % WARP, own_line = threadIdx.x / WARP * 16, kind = operand_for(KEY_TYPE);
#pragma unroll
  for (int i = 0; i < KEY_TILE / 2; i++) scores[i / 4][i % 4] = 0.0f;
  if (BY_WARPGROUP) {
    hold(KEY_TILE / 8, scores), open_wgmma();
#pragma unroll
    for (int piece = 0; piece < key_width() / 8; piece += 2) wgmma_shared(kind == BF16, scores, lines_at(queries) + place(0, piece) / 16, lines_at(keys) + place(0, piece) / 16);
    commit_wgmma(), meanwhile();
    return wait_wgmma(0), hold(KEY_TILE / 8, scores);
  }
  meanwhile();
  if (!is_busy) return;
#pragma unroll
  for (int piece = 0; piece < key_width() / 8; piece += 2) {
    unsigned a[4], b[4];
    load_matrices(a, queries + own_line * LINE_BYTES + place(lane % 16, piece + lane / 16));
#pragma unroll
    for (int n = 0; n < KEY_TILE / 8; n += 2) {
      load_matrices(b, keys + 8 * n * LINE_BYTES + place(lane % 8 + lane / 16 * 8, piece + lane / 8 % 2));
      mma(kind, scores[n], a, b[0], b[1]);
      mma(kind, scores[n + 1], a, b[2], b[3]);
    }
  }
}

// A lane's part of two lines' softmax: the highest score, and sums that are measured from it.
struct Softmax {
  float maximum[2], total[2];
  Sums sums;

  __device__ __forceinline__ void clear() {
    maximum[0] = maximum[1] = minus_infinity(), total[0] = total[1] = 0.0f;
#pragma unroll
    for (int n = 0; n < value_width() / 8; n++) sums[n][0] = sums[n][1] = sums[n][2] = sums[n][3] = 0.0f;
  }

  // Replaces a tile's scores with their weights, for a warp that has so many lines.
  __device__ __forceinline__ void weigh(Scores& scores, int lines) {
    // In short chains, and for both lines at once, since each step waits for the one before.
    float tile_maximum[2];
#pragma unroll
    for (int half = 0; half < 2; half++) {
      auto of_two = [&](int n) { return fmaxf(scores[n][2 * half], scores[n][2 * half + 1]); };
      auto of_eight = [&](int n) { return fmaxf(fmaxf(of_two(n), of_two(n + 1)), fmaxf(of_two(n + 2), of_two(n + 3))); };
      tile_maximum[half] = fmaxf(of_eight(0), of_eight(4));
    }
#pragma unroll
    for (int i = 0; i < 4; i++) tile_maximum[i % 2] = fmaxf(tile_maximum[i % 2], __shfl_xor_sync(~0u, tile_maximum[i % 2], 1 + i / 2));
#pragma unroll
    for (int half = 0; half < 2; half++) {
      if (8 * half >= lines) break;
      float highest = fmaxf(maximum[half], tile_maximum[half]), rescale = weight_for(maximum[half] - origin(highest));
      maximum[half] = highest, total[half] *= rescale;
#pragma unroll
      for (int i = 0; i < KEY_TILE / 4; i++) {
        float& score = scores[i / 2][2 * half + i % 2];
        score = weight_for(score - origin(highest));
        total[half] += score;
      }
#pragma unroll
      for (int i = 0; i < value_width() / 4; i++) sums[i / 2][2 * half + i % 2] *= rescale;
    }
  }

  template <class Work>
  __device__ __forceinline__ void add_values(const Scores& weights, const char* values, bool is_busy, Work meanwhile) {
    const unsigned lane = threadIdx.x % WARP, kind = operand_for(VALUE_TYPE);
    const int steps = KEY_TILE / 16, columns = value_width() / 8;
    unsigned a[steps][4], b[4];
    if (!BY_WARPGROUP) meanwhile();
#pragma unroll
    for (int i = 0; i < 4 * steps; i++) {
      const float* pair = weights[i / 2] + i % 2 * 2;
      a[i / 4][i % 4] = kind == F16 ? pack_f16(pair[0], pair[1]) : pack_bf16(pair[0], pair[1]);
    }
    if (BY_WARPGROUP) {
#pragma unroll
      for (int step = 0; step < steps; step++) hold(a[step]);
      hold(columns, sums), open_wgmma();
#pragma unroll
      for (int step = 0; step < steps; step++) wgmma_transposed(kind == BF16, columns, sums, a[step], lines_at(values) + place(16 * step, 0) / 16);
      commit_wgmma(), meanwhile();
      return wait_wgmma(0), hold(columns, sums);
    }
    if (!is_busy) return;
#pragma unroll
    for (int step = 0; step < steps; step++) {
#pragma unroll
      for (int n = 0; n < columns; n += 2) {
        load_matrices_transposed(b, values + 16 * step * LINE_BYTES + place(lane % 16, n + lane / 16));
        mma(kind, sums[n], a[step], b[0], b[1]);
        mma(kind, sums[n + 1], a[step], b[2], b[3]);
      }
    }
  }

  // Four lanes share a line, and each has summed its own weights until now.
  __device__ __forceinline__ void end_segment() {
#pragma unroll
    for (int i = 0; i < 4; i++) total[i / 2] += __shfl_xor_sync(~0u, total[i / 2], 1 + i % 2);
  }

  __device__ __forceinline__ void fold(const Softmax& segment) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
      Fold fold(maximum[half], segment.maximum[half]);
      total[half] = fold(total[half], segment.total[half]);
#pragma unroll
      for (int i = 0; i < value_width() / 4; i++) {
        float& sum = sums[i / 2][2 * half + i % 2];
        sum = fold(sum, segment.sums[i / 2][2 * half + i % 2]);
      }
    }
  }
};

INLINE void cap_tile(float cap, Scores& scores) {
  const float inverse = 1.0f / cap;
#pragma unroll
  for (int i = 0; i < KEY_TILE / 2; i++) scores[i / 4][i % 4] = soft_capped(scores[i / 4][i % 4], cap, inverse);
}

INLINE void mask_tile(const Attention& p, int first_key, const int (&positions)[2], const int (&firsts)[2], const int (&lasts)[2], Scores& scores) {
#pragma unroll
  for (int i = 0; i < KEY_TILE / 2; i++) {
    int key = first_key + i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2, position = positions[i / 2 % 2];
    int first = SIGHT == SEES_PICTURE ? firsts[i / 2 % 2] : first_seen(p, position);
    if (key > (SIGHT == SEES_EARLIER ? position : lasts[i / 2 % 2]) || key < first) scores[i / 4][i % 4] = minus_infinity();
  }
}

// Gives `write` each of a lane's two lines that exists, with its row, its head and its first number.
template <class Write>
INLINE void each_line(const Lines& lines, int from, Write write) {
#pragma unroll
  for (int half = 0; half < 2; half++) {
    int line = threadIdx.x / WARP * 16 + threadIdx.x % WARP / 4 + 8 * half;
    if (line < lines.tile.lines) write(half, lines.row(line), lines.head(line), from + int(threadIdx.x % 4) * 2);
  }
}

INLINE bool is_in_head(int number) { return value_width() * halves() == VALUE_SIZE || number < VALUE_SIZE; }

INLINE void write_parts(const FlashAttention& p, const Lines& lines, const Softmax& softmax, int from, int segment) {
  each_line(lines, from, [&](int half, int row, int head, int first) {
    float* part = part_at(p.shape, p.first_parts[row] + segment, head) + first;
    if (first == 0) *(float2*)(part + VALUE_SIZE) = {softmax.maximum[half], softmax.total[half]};
#pragma unroll
    for (int n = 0; n < value_width() / 8; n++) {
      if (is_in_head(first + 8 * n)) *(float2*)(part + 8 * n) = {softmax.sums[n][2 * half], softmax.sums[n][2 * half + 1]};
    }
  });
}

INLINE void write_results(const FlashAttention& p, const Lines& lines, const Softmax& softmax, int from) {
  each_line(lines, from, [&](int half, int row, int head, int first) {
    int start = head * VALUE_SIZE + first;
    float inverse = 1.0f / softmax.total[half];
#pragma unroll
    for (int n = 0; n < value_width() / 8; n++) {
      if (is_in_head(first + 8 * n)) write_attended(p, row, start + 8 * n, softmax.sums[n][2 * half], softmax.sums[n][2 * half + 1], inverse);
    }
  });
}

// A block folds all of its lines' segments. If their tile is spread, as in decoding, it takes every
// `gridDim.z`th segment instead, and leaves them to merge.cu.
// Grid: KV heads, each in halves; tiles of queries; shares of the segments.
KERNEL(THREADS, 2) flash_attend(FlashAttention p) {
  const Attention& shape = p.shape;
  const Lines lines = {SIGHT == SEES_ALL ? tile_of_all(shape) : p.tiles[blockIdx.y], shape.heads / shape.kv_heads, int(blockIdx.x) / halves()};
  if (uniform(lines.tile.lines == 0 || (blockIdx.z > 0 && !lines.tile.is_spread))) return;
  const int earliest = uniform(lines.position(0)), from = blockIdx.x % halves() * value_width();
  const int first = SIGHT == SEES_PICTURE ? uniform(first_seen(p, lines, 0)) : first_seen(shape, earliest);
  const Seen seen = {shape.blocks + shape.tables[lines.tile.first_row], lines.kv_head, first, uniform(last_seen(p, lines, FLASH_LINES))};
  const int last_tile = seen.last / KEY_TILE, skipped = uniform(lines.tile.is_spread ? (gridDim.z - 1) * SEGMENT_TILES : 0);
  int tile = max(int(seen.first / FLASH_SEGMENT + blockIdx.z) * SEGMENT_TILES, seen.first / KEY_TILE);
  if (tile > last_tile) return;
  auto ends_segment = [](int tile) { return tile % SEGMENT_TILES == SEGMENT_TILES - 1; };
  auto after = [&](int tile) { return tile + 1 + (ends_segment(tile) ? skipped : 0); };

  // Copies are numbered from 0, with keys at the even ones. Each takes the stage that was just read.
  const int stage_bytes = KEY_TILE * 2 * rounded_up(HEAD_SIZE, LINE_NUMBERS);
  char *queries = dynamic_shared(), *stages = queries + stage_bytes;
  int wanted = tile, stage = KEY_STAGES - 1, spare = 0;
  // A load returns only after the copies that came before it, so the blocks are read a tile ahead.
  // With two stages, or a cache to widen, no copy is in flight then, and the registers are needed.
  TileBlocks blocks = {}, next_blocks = blocks_of(seen, wanted);
  auto start = [&](int copy, int stage) {
    bool is_keys = copy % 2 == 0;
    if (KEY_STAGES == 2 || max(KEY_TYPE, VALUE_TYPE) >= CACHE_Q8_0) {
      blocks = blocks_of(seen, wanted);
    } else if (is_keys) {
      blocks = next_blocks, next_blocks = blocks_of(seen, after(wanted));
    }
    if (wanted <= last_tile) stage_tile(shape, seen, blocks, stages + stage * stage_bytes, wanted, is_keys, is_keys ? 0 : HEAD_SIZE - VALUE_SIZE + from);
    if (HEAD_SIZE > USUAL_HEAD && is_keys && wanted <= last_tile) {
#pragma unroll
      for (int rest = USUAL_HEAD; rest < HEAD_SIZE; rest += USUAL_HEAD) stage_tile(shape, seen, blocks, stages + stage * stage_bytes + place(0, rest / 8), wanted, true, rest);
    }
    commit_copies();
    if (!is_keys) wanted = after(wanted);
  };
  auto receive = [&] {
    wait_copies(KEY_STAGES - 2);
    if (BY_WARPGROUP) fence_async();
    __syncthreads();
    spare = stage, stage = stage == KEY_STAGES - 1 ? 0 : stage + 1;
    return stages + stage * stage_bytes;
  };
  await_previous();
  stage_queries(shape, lines, queries);
#pragma unroll
  for (int copy = 0; copy < KEY_STAGES - 1; copy++) start(copy, copy);

  const int own_line = uniform(threadIdx.x / WARP * 16), line = own_line + threadIdx.x % WARP / 4;
  const int positions[2] = {lines.position(line), lines.position(line + 8)};
  const int firsts[2] = {first_seen(p, lines, line), first_seen(p, lines, line + 8)};
  const int lasts[2] = {last_seen(p, lines, line), last_seen(p, lines, line + 8)};
  const int seen_by_all = SIGHT == SEES_EARLIER ? earliest : uniform(last_seen(p, lines, 0));
  const int own_lines = uniform(lines.tile.lines) - own_line;
  const bool is_busy = own_lines > 0;
  Softmax folded, segment;
  folded.clear(), segment.clear();
  if (HAS_SINKS) {
    start_at_sink(p, lines.head(line), folded.maximum[0], folded.total[0]);
    start_at_sink(p, lines.head(line + 8), folded.maximum[1], folded.total[1]);
  }
#pragma unroll 1
  for (; tile <= last_tile; tile = after(tile)) {
    Scores scores;
    score_tile(queries, receive(), is_busy, scores, [&] { start(KEY_STAGES - 1, spare); });
    if (is_busy) {
      int first_key = tile * KEY_TILE;
      bool is_all_seen = first_key + KEY_TILE - 1 <= seen_by_all && first_key >= first_seen(shape, seen.last);
      if (HAS_CAP) cap_tile(p.cap * LOG2_E, scores);
      if (!is_all_seen) mask_tile(shape, first_key, positions, firsts, lasts, scores);
      segment.weigh(scores, own_lines);
    }
    segment.add_values(scores, receive(), is_busy, [&] { start(KEY_STAGES, spare); });
    if (!is_busy) continue;
    if (!ends_segment(tile) && tile < last_tile) continue;
    segment.end_segment();
    if (lines.tile.is_spread) {
      write_parts(p, lines, segment, from, tile / SEGMENT_TILES);
    } else {
      folded.fold(segment);
    }
    segment.clear();
  }
  if (!lines.tile.is_spread) write_results(p, lines, folded, from);
}
