// What becomes of the sums of a product on tensor cores. They are as `mma` leaves them: a lane has two
// rows of a panel, for two of every eight items.

// Eight items make a column, and a warp has at most this many.
constexpr int MOST_COLUMNS = 16;
using Sums = float[MOST_COLUMNS][4];

// The items of the thread blocks in `group`, which are all the expert's if there is one.
INLINE Group group_of(const TensorProduct& p, int group, int tile_items) {
  return p.groups ? p.groups[group] : Group{0, group * tile_items, min(tile_items, p.items - group * tile_items)};
}

INLINE int item_of(const TensorProduct& p, const Group& group, int index) {
  return p.groups ? __ldg(p.members + group.first + index) : group.first + index;
}

// The sums are those of `columns` columns, from the group's item `first`.
INLINE void finish_panel(const TensorProduct& p, const Group& group, int panel, int first, int columns, Sums& sums) {
#define EACH_ITEM \
  _Pragma("unroll") for (int n = 0; n < columns; n++) _Pragma("unroll") for (int i = 0; i < 2; i++)
  int lane = threadIdx.x % WARP, items[MOST_COLUMNS][2];
  EACH_ITEM {
    int index = first + MMA_ITEMS * n + lane % 4 * 2 + i;
    items[n][i] = index < group.count ? item_of(p, group, index) : -1;
  }
  Target target = panel >= p.third.first_panel ? p.third : panel >= p.second.first_panel ? p.second : p.first;

  if (p.finish >= GATE_SILU) {
    int row = panel * MMA_ROWS / 2 + lane / 4;
    EACH_ITEM {
      if (items[n][i] < 0 || row >= target.width) continue;
      size_t at = size_t(items[n][i]) * target.width + row;
      float out = gated(p.finish, sums[n][i], sums[n][2 + i]);
      target.out[at] = out;
      if (p.narrowed.out) p.narrowed.out[at] = narrow_pair(p.narrowed.kind, out, out);
    }
    return;
  }

  int row = (panel - target.first_panel) * MMA_ROWS + lane / 4;
  auto out = [&](int item) { return target.out + size_t(item) * target.width + row; };
  // Every load comes before the first store, so that they are all in flight together.
  if (p.finish != STORE) {
    EACH_ITEM {
      int item = items[n][i];
      float by = p.finish == ADD_SCALED && item >= 0 ? __ldg(p.item_scales + item) * p.scale : 1.0f;
#pragma unroll
      for (int half = 0; half < 2; half++) {
        float old = item >= 0 && row + 8 * half < target.width ? out(item)[8 * half] : 0.0f;
        sums[n][2 * half + i] = by == 0.0f ? old : fmaf(sums[n][2 * half + i], by, old);
      }
    }
  }
  EACH_ITEM {
#pragma unroll
    for (int half = 0; half < 2; half++) {
      if (items[n][i] >= 0 && row + 8 * half < target.width) out(items[n][i])[8 * half] = sums[n][2 * half + i];
    }
  }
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
