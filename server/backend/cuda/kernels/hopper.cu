// The PTX instructions that only Hopper has. Each has a CPU twin in stand-in/instructions.h.
//
// A warpgroup is four warps. In `wgmma` each of them has 16 rows, in the registers that `mma` would
// use, and gets the same bits. The other operand stays in shared memory, as lines of 128 bytes whose
// 16-byte pieces are swizzled: piece p of line l lies at p ^ l % 8, from a multiple of 1,024 bytes.

constexpr int WARPGROUP = 128, LINE_BYTES = 128, LINE_NUMBERS = 64;
// Eight items make a column, and a warp has at most this many.
constexpr int MOST_COLUMNS = 16;
using Sums = float[MOST_COLUMNS][4];
// An `mbarrier`. Its phase ends when all have arrived, and all bytes that they expect have landed.
using Barrier = unsigned long long;

INLINE int swizzled(unsigned line, unsigned piece) { return line * LINE_BYTES + (piece ^ line % 8) * 16; }

#ifdef __CUDACC_RTC__
// A kernel may start while earlier ones still run. Until this returns, it may read only what the host
// has uploaded, and write nothing. Some thread of every launch must call it, so that launches end in order.
INLINE void await_previous() {
#if __CUDA_ARCH__ == 900
  asm volatile("griddepcontrol.launch_dependents; griddepcontrol.wait;" ::: "memory");
#endif
}

// Whole warpgroups call these, and those that give must leave enough for those that take.
#define GIVE_REGISTERS(kept) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kept))
#define TAKE_REGISTERS(wanted) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(wanted))

// True for one lane of a whole warp. The compiler then knows that no two start a bulk copy.
INLINE bool is_elected() {
  int is_it;
  asm volatile("{ .reg .pred it; elect.sync _|it, -1; selp.b32 %0, 1, 0, it; }" : "=r"(is_it));
  return is_it;
}

INLINE void prefetch_to_l2(const void* start) { asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(start))); }

// `wgmma` and bulk copies reach shared memory by another path than stores and `cp.async` do.
INLINE void fence_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

#define ON_BARRIER(text, number) asm volatile(text ::"r"(shared_address(barrier)), "r"(number) : "memory")
INLINE void init_barrier(Barrier* barrier, int arrivals) { ON_BARRIER("mbarrier.init.shared::cta.b64 [%0], %1;", arrivals); }
INLINE void arrive(Barrier* barrier) { ON_BARRIER("mbarrier.arrive.shared::cta.b64 _, [%0];", 0); }
INLINE void arrive_expecting(Barrier* barrier, int bytes) { ON_BARRIER("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;", bytes); }
// It arrives once this thread's `cp.async` have landed.
INLINE void arrive_after_copies(Barrier* barrier) { ON_BARRIER("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];", 0); }

// Waits for the end of a phase, even or odd. The one before the first counts as odd and ended.
INLINE void await_phase(Barrier* barrier, int parity) {
  ON_BARRIER("{ .reg .pred ended; again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1; @!ended bra again; }", parity);
}

// Starts to copy a multiple of 16 aligned bytes from global to shared memory.
INLINE void copy_bulk(void* to, const void* from, int bytes, Barrier* barrier) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               :
               : "r"(shared_address(to)), "l"(__cvta_generic_to_global(from)), "r"(bytes), "r"(shared_address(barrier))
               : "memory");
}

// How `wgmma` names a place in shared memory. It counts pieces, so a number of them can be added.
// Above that is the step to the next 64 lines.
INLINE unsigned lines_at(const char* start) { return shared_address(start) / 16 % (1 << 14) | 512 << 16; }
// The upper word has the step to the next 8 lines, and the kind of swizzle.
INLINE unsigned long long descriptor(unsigned lines) { return lines | 64ull << 32 | 1ull << 62; }

#define FOUR(n) "+f"(sums[n][0]), "+f"(sums[n][1]), "+f"(sums[n][2]), "+f"(sums[n][3])
#define SUMS_32 FOUR(0), FOUR(1), FOUR(2), FOUR(3)
#define SUMS_64 SUMS_32, FOUR(4), FOUR(5), FOUR(6), FOUR(7)
#define SUMS_128 SUMS_64, FOUR(8), FOUR(9), FOUR(10), FOUR(11), FOUR(12), FOUR(13), FOUR(14), FOUR(15)
#define TEN(tens) ",%" #tens "0,%" #tens "1,%" #tens "2,%" #tens "3,%" #tens "4,%" #tens "5,%" #tens "6,%" #tens "7,%" #tens "8,%" #tens "9"
#define FIRST_TEN "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9"
#define TEXT_32 FIRST_TEN ",%10,%11,%12,%13,%14,%15}, "
#define TEXT_64 FIRST_TEN TEN(1) TEN(2) ",%30,%31}, "
#define TEXT_128 FIRST_TEN TEN(1) TEN(2) TEN(3) TEN(4) TEN(5) ",%60,%61,%62,%63}, "
#define WGMMA_OF(type, items, rest, ...) \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #items "k16.f32." type "." type " " TEXT_##items rest : SUMS_##items : __VA_ARGS__)
#define WGMMA(...) if (is_bf16) WGMMA_OF("bf16", __VA_ARGS__); else WGMMA_OF("f16", __VA_ARGS__)
#define FROM_REGISTERS(transposed)                                                            \
  if (columns == 4) { WGMMA(32, "{%16,%17,%18,%19}, %20, 1, 1, 1, " transposed, OPERANDS); }  \
  if (columns == 8) { WGMMA(64, "{%32,%33,%34,%35}, %36, 1, 1, 1, " transposed, OPERANDS); }  \
  if (columns == 16) { WGMMA(128, "{%64,%65,%66,%67}, %68, 1, 1, 1, " transposed, OPERANDS); }
#define OPERANDS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(descriptor(b))

// Each starts to add a product of depth 16 to 4, 8 or 16 columns of sums. Neither they nor the operands
// may be touched until `wait_wgmma`. `b` has a line for each item, and points to 16 numbers of the first.
INLINE void wgmma(bool is_bf16, int columns, Sums& sums, const unsigned (&a)[4], unsigned b) { FROM_REGISTERS("0;") }
// `b` has 16 lines with a number for each of 64 items. Those of any further items are 64 lines on.
INLINE void wgmma_transposed(bool is_bf16, int columns, Sums& sums, const unsigned (&a)[4], unsigned b) { FROM_REGISTERS("1;") }
// For 8 columns, with `a` in shared memory too, as a line for each of the warpgroup's rows.
INLINE void wgmma_shared(bool is_bf16, Sums& sums, unsigned a, unsigned b) {
  WGMMA(64, "%32, %33, 1, 1, 1, 0, 0;", "l"(descriptor(a)), "l"(descriptor(b)));
}

// A group of `wgmma` opens once its registers are written.
INLINE void open_wgmma() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void commit_wgmma() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits for all of this warp's groups, or for all but the latest one.
INLINE void wait_wgmma(int most_pending) {
  if (most_pending == 0) asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  if (most_pending == 1) asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
}

// Keeps the compiler from moving a use of these past an opening or a wait.
INLINE void hold(unsigned (&a)[4]) { asm volatile("" : "+r"(a[0]), "+r"(a[1]), "+r"(a[2]), "+r"(a[3])::"memory"); }
INLINE void hold(int columns, Sums& sums) {
#pragma unroll
  for (int n = 0; n < columns; n++) asm volatile("" : FOUR(n)::"memory");
}

#undef FOUR
#undef TEN
#undef OPERANDS
#endif
