// Draws a token as server/sampling does, bit for bit: the same operations in the same order, with
// doubles where it has them. server/draw says what a request means.
//
// `edit_logits` changes the rows in place, top.cu selects from them, and `choose` draws and puts the
// model's own values back. `unedited` has a float for each edit, and one more for each request. A
// plain top is a request with no edits that draws nothing.

constexpr float LARGEST_FLOAT = 3.40282347e38f;

template <int N>
constexpr double INVERSE_FACTORIAL = INVERSE_FACTORIAL<N - 1> / N;
template <>
constexpr double INVERSE_FACTORIAL<0> = 1.0;

// The terms of e^x from the Nth to the eleventh, over x^N.
template <int N>
INLINE double taylor_series(double x) {
  if constexpr (N == 11) {
    return INVERSE_FACTORIAL<N>;
  } else {
    return taylor_series<N + 1>(x) * x + INVERSE_FACTORIAL<N>;
  }
}

// The sampler's e^x, for x <= 0.
INLINE float sampler_exp(float x) {
  const double rounder = 6755399441055744.0, log2_e = 1.4426950408889634, ln_2 = 0.6931471805599453;
  double wide = x < -110.0f ? -110.0f : x, shifted = wide * log2_e + rounder;
  Rank exponent = Rank(__double_as_longlong(shifted)) + 1023;
  return float(taylor_series<0>(wide - (shifted - rounder) * ln_2) * __longlong_as_double(exponent << 52));
}

// A masked logit stays masked, and one that overflows stays finite. NaN and infinity stay too, so that
// they reach the host.
INLINE float changed(float logit, float result) {
  return logit > minus_infinity() && logit <= LARGEST_FLOAT ? fminf(result, LARGEST_FLOAT) : logit;
}

INLINE float penalized(const TopRequest& request, float logit, int count) {
  float scaled = logit <= 0.0f ? logit * request.repeat : logit / request.repeat;
  return count ? changed(logit, scaled - (float(count) * request.frequency + request.presence)) : logit;
}

// The token's edit, or null.
INLINE const Edit* find_edit(const Top& p, const TopRequest& request, int token) {
  const Edit* edits = p.edits + request.first_edit;
  int low = 0, high = request.edits;
  while (low < high) {
    int middle = (low + high) / 2;
    if (edits[middle].token < token) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low < request.edits && edits[low].token == token ? edits + low : nullptr;
}

// Shares a request's edits among a block's threads, with the `newest` token counted. `visit` gets the
// logit, the place for its unedited value, the bias and the count.
template <class Visit>
INLINE void each_edit(const Top& p, const TopRequest& request, int newest, Visit visit) {
  float *logits = logits_of(p, blockIdx.x), *unedited = p.unedited + request.first_edit + blockIdx.x;
  for (int index = threadIdx.x; index <= request.edits; index += LONGEST_TOP) {
    if (index < request.edits) {
      Edit edit = p.edits[request.first_edit + index];
      visit(logits[edit.token], unedited[index], edit.bias, edit.count + (edit.token == newest));
    } else if (newest >= 0 && !find_edit(p, request, newest)) {
      visit(logits[newest], unedited[index], 0.0f, 1);
    }
  }
}

// Grid: requests.
KERNEL(LONGEST_TOP) edit_logits(Top p) {
  await_previous();
  const TopRequest& request = p.requests[blockIdx.x];
  if (request.count == 0) return;
  // `choose` needs a copy, as its other blocks overwrite `best`.
  int newest = request.unread ? p.best[request.unread - 1] : -1;
  if (threadIdx.x == 0) p.newest[blockIdx.x] = newest;
  each_edit(p, request, newest, [&](float& logit, float& unedited, float bias, int count) {
    unedited = logit;
    float biased = changed(logit, logit + bias);
    logit = request.penalizes_first ? penalized(request, biased, count) : biased;
  });
}

#define MEMBER __device__ __forceinline__

// The candidates, a thread for each. Every function of it is called by the whole block.
struct List {
  struct Shared {
    Rank ranks[LONGEST_TOP];
    Candidate entries[LONGEST_TOP];
    float weights[LONGEST_TOP];
    Rank best_ranks[LONGEST_TOP / WARP];
    int survivors[LONGEST_TOP / WARP];
    float number;
    int index;
  };
  Shared& shared;
  int length;
  Candidate own;

  MEMBER bool is_listed() const { return int(threadIdx.x) < length; }

  // The first candidate with the highest logit, with its index for an id.
  MEMBER Candidate highest() const {
    Rank best = warp_max(is_listed() ? rank_of(own.logit, threadIdx.x) : 0);
    if (threadIdx.x % WARP == 0) shared.best_ranks[threadIdx.x / WARP] = best;
    shared.entries[threadIdx.x] = own;
    __syncthreads();
    for (int warp = 0; warp < LONGEST_TOP / WARP; warp++) {
      best = shared.best_ranks[warp] > best ? shared.best_ranks[warp] : best;
    }
    Candidate found = {token_of(best), shared.entries[token_of(best)].logit};
    __syncthreads();
    return found;
  }

  // Moves each candidate that `stays` to `place`, and its `weight` into `shared.weights`.
  MEMBER void move(bool stays, int place, float weight) {
    if (is_listed() && stays) shared.entries[place] = own, shared.weights[place] = weight;
    __syncthreads();
    own = shared.entries[threadIdx.x];
    __syncthreads();
  }

  MEMBER void sort(float weight) {
    Rank rank = shared.ranks[threadIdx.x] = rank_of(own.logit, own.id);
    __syncthreads();
    int place = 0;
    for (int index = 0; index < (is_listed() ? length : 0); index++) place += shared.ranks[index] > rank;
    move(true, place, weight);
  }

  // One thread runs `sum` over `shared.weights`, in order, and all get what it returns.
  template <class T, class Sum>
  MEMBER T in_order(T& result, Sum sum) const {
    __syncthreads();
    if (threadIdx.x == 0) result = sum();
    __syncthreads();
    T copy = result;
    __syncthreads();
    return copy;
  }

  MEMBER float weigh() const {
    float top = highest().logit;
    return shared.weights[threadIdx.x] = is_listed() ? sampler_exp(own.logit - top) : 0.0f;
  }

  MEMBER void top_p(float mass, int min_keep) {
    float weight = weigh();
    float total = in_order(shared.number, [&] {
      float sum = 0.0f;
      for (int index = 0; index < length; index++) sum += shared.weights[index];
      return sum;
    });
    sort(weight / total);
    length = in_order(shared.index, [&] {
      float sum = 0.0f;
      for (int kept = 1; kept < length; kept++) {
        sum += shared.weights[kept - 1];
        if (sum >= mass && kept >= min_keep) return kept;
      }
      return length;
    });
  }

  MEMBER void min_p(float log_share, int min_keep) {
    bool survives = own.logit >= highest().logit + log_share && is_listed();
    unsigned votes = __ballot_sync(~0u, survives);
    if (threadIdx.x % WARP == 0) shared.survivors[threadIdx.x / WARP] = __popc(votes);
    __syncthreads();
    int survivors = 0, place = __popc(votes & ~(~0u << threadIdx.x % WARP));
    for (int warp = 0; warp < LONGEST_TOP / WARP; warp++) {
      survivors += shared.survivors[warp];
      place += warp < int(threadIdx.x / WARP) ? shared.survivors[warp] : 0;
    }
    // Only NaN leaves none.
    int least = max(min_keep, 1);
    if (survivors < least) {
      sort(0.0f);
      length = min(length, least);
    } else {
      move(survives, place, 0.0f);
      length = survivors;
    }
  }

  MEMBER void temperature(float temperature) {
    Candidate top = highest();
    if (temperature > 0.0f && fabsf(top.logit / temperature) <= LARGEST_FLOAT) {
      own.logit = changed(own.logit, own.logit / temperature);
    } else if (int(threadIdx.x) != top.id) {
      own.logit = minus_infinity();
    }
  }

  // The index of the first possible candidate at which the running sum reaches its share.
  MEMBER int draw(double uniform) const {
    weigh();
    return in_order(shared.index, [&] {
      double total = 0.0, sum = 0.0;
      for (int index = 0; index < length; index++) total += shared.weights[index];
      int reached = 0;
      for (int index = 0; index < length; index++) {
        if (!(shared.weights[index] > 0.0f)) continue;
        sum += shared.weights[index], reached = index;
        if (sum >= uniform * total) break;
      }
      return reached;
    });
  }
};

// Writes the token into `best`. A request's results are its token if it draws, then its top.
// Grid: requests.
KERNEL(LONGEST_TOP, 1) choose(Top p) {
  __shared__ Selection selection;
  __shared__ List::Shared shared;
  await_previous();
  const TopRequest& request = p.requests[blockIdx.x];
  if (request.count == 0) return;
  select_top(p, request, selection);
  const float* logits = logits_of(p, blockIdx.x);
  int thread = threadIdx.x, count = request.count, newest = p.newest[blockIdx.x];
  int token = token_of(selection.kept[min(thread, count - 1)]), index = 0;
  List list = {shared, count, {token, logits[token]}};

  for (int stage = 0; stage < request.filters; stage++) {
    Filter filter = request.chain[stage];
    if (filter.kind == TOP_P) list.top_p(filter.value, request.min_keep);
    if (filter.kind == MIN_P) list.min_p(filter.value, request.min_keep);
    if (filter.kind == TEMPERATURE) list.temperature(filter.value);
    if (filter.kind == PENALTIES && list.is_listed()) {
      const Edit* edit = find_edit(p, request, list.own.id);
      int occurrences = (edit ? edit->count : 0) + (list.own.id == newest);
      list.own.logit = penalized(request, list.own.logit, occurrences);
    }
  }
  Rank uniform = Rank(request.uniform[1]) << 32 | request.uniform[0];
  if (request.draws) index = list.draw(__longlong_as_double(uniform));

  __syncthreads();
  each_edit(p, request, newest, [](float& logit, float& unedited, float, int) { logit = unedited; });
  __syncthreads();
  Candidate* results = p.results + request.first_result;
  if (thread < count) results[request.draws + thread] = {token, logits[token]};
  if (thread != index) return;
  p.best[request.output] = list.own.id;
  if (request.draws) results[0] = list.own;
}
