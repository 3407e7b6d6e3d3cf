// How attention on tensor cores joins the segments of one query.
//
// Keys are cut at multiples of FLASH_SEGMENT. Each segment has a softmax of its own, and they are
// folded from left to right, by whichever kernel has them. A part is a segment that waits for that, in
// `[part][head][numbers, maximum, total]`.

INLINE float* part_at(const Attention& p, int part, int head) {
  return p.parts + (size_t(part) * p.heads + head) * (p.head_size + 2);
}

// Scores are in units of ln 2, so a weight is 2^x, for an x that is not above 0. It is within 3e-6, far
// finer than the 16 bits that it is rounded to. 0 gives exactly 1, -127 and less give 0, and NaN stays.
INLINE float weight_for(float x) {
  const float rounder = 12582912.0f;
  float capped = x < -127.0f ? -127.0f : x, shifted = capped + rounder, rest = capped - (shifted - rounder);
  float series = fmaf(fmaf(fmaf(fmaf(0.009582854f, rest, 0.05590643f), rest, 0.24024099f), rest, 0.6931242f), rest, 1.0f);
  return series * __int_as_float((unsigned(__float_as_int(shifted)) + 127) << 23);
}

// What scores are measured from. Where all are masked, their weights must be 0 and not NaN.
INLINE float origin(float maximum) { return maximum == minus_infinity() ? 0.0f : maximum; }

// The weights of what has been folded and of one more segment. One that is all masked changes no bit.
struct Fold {
  float old, fresh;

  __device__ __forceinline__ Fold(float& maximum, float segment_maximum) {
    float highest = fmaxf(maximum, segment_maximum);
    old = weight_for(maximum - origin(highest)), fresh = weight_for(segment_maximum - origin(highest));
    maximum = highest;
  }

  __device__ __forceinline__ float operator()(float sum, float segment_sum) const { return fmaf(segment_sum, fresh, sum * old); }
};

// A sink is a segment before the first, of one key whose value is zero.
INLINE void start_at_sink(const FlashAttention& p, int head, float& maximum, float& total) {
  maximum = p.sinks[head] * LOG2_E, total = 1.0f;
}

// Writes two neighbouring numbers. Adding zero hides whether a masked segment turned -0 into 0.
INLINE void write_attended(const FlashAttention& p, int row, int column, float low, float high, float inverse) {
  float2 both = {low * inverse + 0.0f, high * inverse + 0.0f};
  if (p.shape.out) *(float2*)(p.shape.out + size_t(row) * p.shape.heads * p.shape.head_size + column) = both;
  if (p.narrowed.out) *(unsigned*)narrowed_at(p.narrowed, row, column) = narrow_pair(p.narrowed.kind, both.x, both.y);
}
