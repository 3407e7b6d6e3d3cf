// What becomes of the sums of a product on tensor cores. They are as `mma` leaves them: a lane has two
// neighbouring rows of a panel, or a gate's and an up matrix's, for two of every eight items.

// The items of the thread blocks in `group`, which are all the expert's if there is one.
INLINE Group group_of(const TensorProduct& p, int group, int tile_items) {
  return p.groups ? p.groups[group] : Group{0, group * tile_items, min(tile_items, p.items - group * tile_items)};
}

INLINE int item_of(const TensorProduct& p, const Group& group, int index) {
  return p.groups ? p.members[group.first + index] : group.first + index;
}

// The sums are those of `columns` columns, from the group's item `first`.
INLINE void finish_panel(const TensorProduct& p, const Group& group, int panel, int first, int columns, Sums& sums) {
#define EACH_ITEM \
  _Pragma("unroll") for (int n = 0; n < columns; n++) _Pragma("unroll") for (int i = 0; i < 2; i++)
  const Target target = panel >= p.third.first_panel ? p.third : panel >= p.second.first_panel ? p.second : p.first;
  const bool is_gated = p.finish >= GATE_SILU;
  const int lane = threadIdx.x % WARP, row = ((panel - target.first_panel) * MMA_ROWS + lane / 4 * 2) >> is_gated;
  const int own = first + lane % 4 * 2, left = row < target.width ? group.count - own : 0;
  auto is_present = [&](int n, int i) { return MMA_ITEMS * n + i < left; };
  unsigned items[MOST_COLUMNS][2];
  EACH_ITEM items[n][i] = !p.groups || is_present(n, i) ? item_of(p, group, own + MMA_ITEMS * n + i) : 0;
  char* const start = (char*)(target.out + row);
  const unsigned item_bytes = 4 * target.width;
  auto out = [&](int n, int i) { return (float*)(start + size_t(items[n][i]) * item_bytes); };

  if (is_gated) {
    // With no branch among them, the exponentials overlap.
    float outs[MOST_COLUMNS][2];
    EACH_ITEM outs[n][i] = gate_divisor(p.finish, sums[n][i]);
    EACH_ITEM outs[n][i] = is_present(n, i) ? sums[n][i] / outs[n][i] * sums[n][2 + i] : 0.0f;
    unsigned short* const firsts[2] = {narrowed_at(p.narrowed, items[0][0], row), narrowed_at(p.narrowed, items[0][1], row)};
    auto narrowed = [&](int n, int i) { return p.groups ? narrowed_at(p.narrowed, items[n][i], row) : firsts[i] + n * MMA_ITEMS * CHUNK; };
    auto narrow = [&](int kind) {
      EACH_ITEM if (is_present(n, i)) *narrowed(n, i) = narrow_pair(kind, outs[n][i], 0.0f);
    };
    if (p.narrowed.out) p.narrowed.kind == BF16 ? narrow(BF16) : narrow(F16);
    if (target.out) EACH_ITEM if (is_present(n, i)) *out(n, i) = outs[n][i];
    return;
  }

  // Every load comes before the first store, so that they are all in flight together.
  auto finish = [&](bool is_aligned) {
    const bool has_second = row + 1 < target.width;
    auto load = [&](const float* at) { return is_aligned ? *(const float2*)at : float2{at[0], at[has_second]}; };
    auto store = [&](float* at, float2 both) {
      if (is_aligned) *(float2*)at = both;
      if (!is_aligned) at[has_second] = both.y, at[0] = both.x;
    };
    float2 olds[MOST_COLUMNS][2];
    if (p.finish != STORE) {
      EACH_ITEM olds[n][i] = is_present(n, i) ? load(out(n, i)) : float2{};
      auto add = [&](int n, int i, float by) {
        sums[n][i] = by == 0.0f ? olds[n][i].x : fmaf(sums[n][i], by, olds[n][i].x);
        sums[n][2 + i] = by == 0.0f ? olds[n][i].y : fmaf(sums[n][2 + i], by, olds[n][i].y);
      };
      if (p.finish == ADD) {
        EACH_ITEM add(n, i, 1.0f);
      } else {
        EACH_ITEM add(n, i, is_present(n, i) ? p.item_scales[items[n][i]] * p.scale : 0.0f);
      }
    }
    EACH_ITEM if (is_present(n, i)) store(out(n, i), float2{sums[n][i], sums[n][2 + i]});
  };
  target.width % 2 ? finish(false) : finish(true);
#undef EACH_ITEM
}

// Adds one lane's sums of each slice, which lie `stride` apart, from left to right.
INLINE void join(const float4* partials, size_t stride, int slices, float (&sums)[4]) {
  sums[0] = sums[1] = sums[2] = sums[3] = 0.0f;
#pragma unroll
  for (int slice = 0; slice < MOST_SLICES; slice++) {
    float4 four = slice < slices ? partials[slice * stride] : float4{};
    sums[0] += four.x, sums[1] += four.y, sums[2] += four.z, sums[3] += four.w;
  }
}

INLINE int slices_of(const TensorProduct& p) { return (p.chunks + p.slice_chunks - 1) / p.slice_chunks; }

// Where slices have blocks of their own, their sums wait in `[column][panel][slice][lane]`.
INLINE float4* partials_of(const TensorProduct& p, int column, int panel) {
  return p.partials + (size_t(column) * p.panels + panel) * slices_of(p) * WARP + threadIdx.x % WARP;
}

// Leaves one slice's sums there, for `columns` columns from the group's item `first`.
INLINE void write_partials(const TensorProduct& p, const Group& group, int panel, int slice, int first, int columns, const Sums& sums) {
#pragma unroll
  for (int n = 0; n < columns; n++) {
    if (first + n * MMA_ITEMS >= group.count) continue;
    partials_of(p, (group.first + first) / MMA_ITEMS + n, panel)[slice * WARP] = {sums[n][0], sums[n][1], sums[n][2], sums[n][3]};
  }
}
