// Part of simd.h: sums, maxima and minima over a loop, within a thread and across a team.
//
//   Sum<4> total;
//   each<4>(n, [&](auto j) { total.add(load(x, j), j); });
//   vec mean = total.result() / float(n);
#pragma once

namespace simd {

struct Adding {
    static constexpr float START = 0;
    static SIMD_INLINE vec join(vec a, vec b) { return a + b; }
};

struct Largest {
    static constexpr float START = -INF;
    static SIMD_INLINE vec join(vec a, vec b) { return maximum(a, b); }
};

struct Smallest {
    static constexpr float START = INF;
    static SIMD_INLINE vec join(vec a, vec b) { return minimum(a, b); }
};

// All lanes of `v` joined, in every lane.
template <class Op, int STEP = LANES / 2>
SIMD_INLINE vec across_lanes(vec v) {
    if constexpr (STEP == 0) {
        return splat(v[0]);
    } else {
        vec swapped;
#ifdef __clang__
        for (int i = 0; i < LANES; i++) swapped[i] = v[i ^ STEP];
#else
        mask order;
        for (int i = 0; i < LANES; i++) order[i] = i ^ STEP;
        swapped = __builtin_shuffle(v, order);
#endif
        return across_lanes<Op, STEP / 2>(Op::join(v, swapped));
    }
}

// UNROLL independent accumulators, which hide the latency of the join. Use the UNROLL of the loop.
template <class Op, int UNROLL>
struct Reduction {
    vec slots[UNROLL];

    SIMD_INLINE Reduction() {
#pragma GCC unroll 16
        for (int i = 0; i < UNROLL; i++) slots[i] = splat(Op::START);
    }

    template <class J>
    SIMD_INLINE void add(vec v, J j) { slots[j.slot] = Op::join(slots[j.slot], padded(v, j, Op::START)); }

    SIMD_INLINE vec result() const {
        vec v = slots[0];
#pragma GCC unroll 16
        for (int i = 1; i < UNROLL; i++) v = Op::join(v, slots[i]);
        return across_lanes<Op>(v);
    }
};

template <int UNROLL = 1> using Sum = Reduction<Adding, UNROLL>;
template <int UNROLL = 1> using Max = Reduction<Largest, UNROLL>;
template <int UNROLL = 1> using Min = Reduction<Smallest, UNROLL>;

// Threads that share one reduction. Make it before the parallel region; inside, every thread makes the same calls.
struct Team {
    Scratch partial{omp_get_max_threads() * 16L};  // A cache line for each thread.

    // This thread's share of [0, n), in whole cache lines.
    SIMD_INLINE long begin(long n) const { return edge(n, omp_get_thread_num()); }
    SIMD_INLINE long end(long n) const { return edge(n, omp_get_thread_num() + 1); }
    SIMD_INLINE bool leads() const { return omp_get_thread_num() == 0; }

    // Every thread's result joined, in the same order on all of them.
    template <class Op, int UNROLL>
    SIMD_INLINE vec result(const Reduction<Op, UNROLL>& mine) const {
        partial[omp_get_thread_num() * 16] = mine.result()[0];
#pragma omp barrier
        vec v = splat(Op::START);
        for (int i = 0; i < omp_get_num_threads(); i++) v = Op::join(v, splat(partial[i * 16]));
#pragma omp barrier
        return v;
    }

   private:
    static SIMD_INLINE long edge(long n, int thread) {
        return min(n, ceil_div(n, 16L * omp_get_num_threads()) * 16 * thread);
    }
};

}  // namespace simd
