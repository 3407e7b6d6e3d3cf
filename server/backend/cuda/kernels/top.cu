// The highest logits of a row, exactly, in the order of `rank_of`.
//
// A row is cut into spans, and a span into THREADS groups: thread t has its logits t, t + THREADS and
// so on. One pass over the row finds the best of each group. The top k then lie in the k best groups,
// so nothing else is read again.
//
// There is a request for each row of logits, and one of no candidates does nothing. src/tops.rs has the
// same structs and constants.

constexpr int GROUP = 32;
constexpr int SPAN = THREADS * GROUP;
constexpr int LONGEST_TOP = 256;
constexpr int MOST_FILTERS = 6;

using Rank = unsigned long long;

enum FilterKind { PENALTIES, TOP_P, MIN_P, TEMPERATURE };

struct Filter {
  int kind;
  float value;
};

struct Edit {
  int token;
  float bias;
  int count;
};

struct Candidate {
  int id;
  float logit;
};

struct TopRequest {
  int count, vocabulary, output, first_result, first_edit;
  // The rest is zero unless it draws. `unread` is 1 more than the index in `best` of the row's input,
  // if the edits do not count that.
  int draws, edits, unread, penalizes_first, min_keep, filters;
  float repeat, frequency, presence;
  // The bits of a double.
  unsigned uniform[2];
  Filter chain[MOST_FILTERS];
};

struct Top {
  float* logits;
  const TopRequest* requests;
  const Edit* edits;
  // `[request][span][group]`: the best of each group.
  Rank* heads;
  float* unedited;
  // For each request, its unread input or -1.
  int* newest;
  Candidate* results;
  int* best;
  int width, groups;
};

INLINE int token_of(Rank rank) { return ~unsigned(rank); }

INLINE float* logits_of(const Top& p, int request) { return p.logits + size_t(request) * p.width; }

// Grid: spans, then requests.
KERNEL(THREADS, 4) best_of_groups(Top p) {
  await_previous();
  const TopRequest& request = p.requests[blockIdx.y];
  if (request.count == 0) return;
  const float* logits = logits_of(p, blockIdx.y);
  int first = blockIdx.x * SPAN + threadIdx.x, end = request.vocabulary;
  // All loads are in flight before the first is needed.
  float members[GROUP];
#pragma unroll
  for (int i = 0; i < GROUP; i++) members[i] = logits[min(first + i * THREADS, end - 1)];
  Rank best = 0;
#pragma unroll
  for (int i = 0; i < GROUP; i++) {
    int token = first + i * THREADS;
    Rank rank = token < end ? rank_of(members[i], token) : 0;
    best = rank > best ? rank : best;
  }
  p.heads[size_t(blockIdx.y) * p.groups + blockIdx.x * THREADS + threadIdx.x] = best;
}

// In shared memory, for a block of LONGEST_TOP threads.
struct Selection {
  // The best so far in descending order, then zeros.
  Rank kept[LONGEST_TOP];
  Rank offers[LONGEST_TOP], best_offers[LONGEST_TOP / WARP];
};

INLINE int offers_above(const Selection& s, Rank rank) {
  int above = 0;
  for (int warp = 0; warp < LONGEST_TOP / WARP; warp++) {
    if (s.best_offers[warp] <= rank) continue;
#pragma unroll 8
    for (int lane = 0; lane < WARP; lane++) above += s.offers[warp * WARP + lane] > rank;
  }
  return above;
}

INLINE int kept_above(const Selection& s, int count, Rank rank) {
  int low = 0;
  for (int step = LONGEST_TOP / 2; step > 0; step /= 2) {
    if (low + step <= count && s.kept[low + step - 1] > rank) low += step;
  }
  return low;
}

// Merges `rank_at(0)` to `rank_at(items - 1)` into the `count` that are kept. In each round a thread
// offers the best that it has left, if that would be kept. It takes about three rounds for 40.
template <class RankAt>
INLINE void keep_best(Selection& s, int count, int items, RankAt rank_at) {
  int thread = threadIdx.x;
  for (Rank ceiling = ~0ull;;) {
    Rank floor = s.kept[count - 1], own = s.kept[thread], offer = 0;
    if (ceiling > floor) {
#pragma unroll 5
      for (int item = thread; item < items; item += LONGEST_TOP) {
        Rank rank = rank_at(item);
        if (rank <= ceiling && rank > floor && rank > offer) offer = rank;
      }
    }
    ceiling = offer ? offer - 1 : 0;
    Rank best = warp_max(offer), any = 0;
    s.offers[thread] = offer;
    if (thread % WARP == 0) s.best_offers[thread / WARP] = best;
    __syncthreads();
    for (int warp = 0; warp < LONGEST_TOP / WARP; warp++) any |= s.best_offers[warp];
    int own_place = own ? thread + offers_above(s, own) : count;
    int offer_place = offer ? kept_above(s, count, offer) + offers_above(s, offer) : count;
    __syncthreads();
    if (!any) return;
    if (own_place < count) s.kept[own_place] = own;
    if (offer_place < count) s.kept[offer_place] = offer;
    __syncthreads();
  }
}

// Leaves the top of this block's request in `s.kept`.
INLINE void select_top(const Top& p, const TopRequest& request, Selection& s) {
  __shared__ int leaders[LONGEST_TOP];
  const Rank* heads = p.heads + size_t(blockIdx.x) * p.groups;
  const float* logits = logits_of(p, blockIdx.x);
  int count = request.count, end = request.vocabulary;
  s.kept[threadIdx.x] = 0;
  __syncthreads();
  keep_best(s, count, p.groups, [&](int group) { return heads[group]; });
  // It is -1 where there are too few groups.
  leaders[threadIdx.x] = token_of(s.kept[threadIdx.x]);
  __syncthreads();
  keep_best(s, count, count * GROUP, [&](int item) {
    int leader = leaders[item / GROUP];
    int token = leader / SPAN * SPAN + leader % THREADS + item % GROUP * THREADS;
    return leader >= 0 && token != leader && token < end ? rank_of(logits[token], token) : 0;
  });
}
