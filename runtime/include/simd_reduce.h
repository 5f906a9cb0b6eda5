// Part of simd.h: sums, maxima, minima and scans over a loop, within a thread and across a team.
//
//   Sum<4> total;
//   each<4>(n, [&](auto j) { total.add(load(x, j), j); });
//   vec mean = total.result() / float(n);
#pragma once

namespace simd {

struct Adding {
    static constexpr float start = 0;
    static SIMD_INLINE vec join(vec a, vec b) { return a + b; }
};

struct Multiplying {
    static constexpr float start = 1;
    static SIMD_INLINE vec join(vec a, vec b) { return a * b; }
};

struct Largest {
    static constexpr float start = -INF;
    static SIMD_INLINE vec join(vec a, vec b) { return maximum(a, b); }
};

struct Smallest {
    static constexpr float start = INF;
    static SIMD_INLINE vec join(vec a, vec b) { return minimum(a, b); }
};

// All lanes of `v` joined, in every lane.
template <class Op, int Step = LANES / 2>
SIMD_INLINE vec across_lanes(vec v) {
    if constexpr (Step == 0) {
        return splat(v[0]);
    } else {
        vec swapped = shuffle(v, v, [](int l) { return l ^ Step; });
        return across_lanes<Op, Step / 2>(Op::join(v, swapped));
    }
}

// Unroll independent accumulators, which hide the latency of the join. Use the Unroll of the loop.
template <class Op, int Unroll>
struct Reduction {
    vec slots[Unroll];

    SIMD_INLINE Reduction() {
#pragma GCC unroll 16
        for (int i = 0; i < Unroll; i++) slots[i] = splat(Op::start);
    }

    template <class Position>
    SIMD_INLINE void add(vec v, Position j) { slots[j.slot] = Op::join(slots[j.slot], padded(v, j, Op::start)); }

    SIMD_INLINE vec result() const {
        vec v = slots[0];
#pragma GCC unroll 16
        for (int i = 1; i < Unroll; i++) v = Op::join(v, slots[i]);
        return across_lanes<Op>(v);
    }
};

template <int Unroll = 1> using Sum = Reduction<Adding, Unroll>;
template <int Unroll = 1> using Max = Reduction<Largest, Unroll>;
template <int Unroll = 1> using Min = Reduction<Smallest, Unroll>;

// A sum of so many terms that late ones would vanish beside it. It starts afresh every 4096 elements.
template <int Unroll = 1>
struct LongSum {
    Sum<Unroll> recent;
    vec earlier = {};

    template <class Position>
    SIMD_INLINE void add(vec v, Position j) {
        if (j.slot == 0 && j.at % 4096ul < Unroll * LANES) {
#pragma GCC unroll 16
            for (vec& slot : recent.slots) earlier += slot, slot = vec{};
        }
        recent.add(v, j);
    }

    SIMD_INLINE vec result() const { return across_lanes<Adding>(earlier) + recent.result(); }
};

// Joins `v` to the running results at a position, and gives them.
template <class Op, class Position>
SIMD_INLINE vec accumulate(float* running, Position j, vec v) {
    store(running + j.at, v = Op::join(load(running + j.at), v));
    return v;
}

// `add` gives, in each lane, all joined that came up to it. Give it the positions in order.
template <class Op>
struct Scan {
    vec carry = splat(Op::start);

    template <class Position>
    SIMD_INLINE vec add(vec v, Position) {
        vec own = within(v), before = carry;
        carry = Op::join(carry, splat(own[LANES - 1]));
        return Op::join(before, own);
    }

   private:
    // The upper half of each run of 2 Step lanes takes the last of the lower.
    template <int Step = 1>
    static SIMD_INLINE vec within(vec v) {
        if constexpr (Step >= LANES) return v;
        else return within<2 * Step>(Op::join(v, shuffle(v, splat(Op::start), [](int l) { return l & Step ? (l & -Step) - 1 : LANES + l; })));
    }
};

// Threads that share one reduction. Make it before the parallel region; inside, every thread makes the same calls.
struct Team {
    Scratch partial{omp_get_max_threads() * 16L};  // A cache line for each thread.

    // This thread's share of [0, n), in whole cache lines.
    SIMD_INLINE long begin(long n) const { return edge(n, omp_get_thread_num()); }
    SIMD_INLINE long end(long n) const { return edge(n, omp_get_thread_num() + 1); }
    SIMD_INLINE bool leads() const { return omp_get_thread_num() == 0; }

    // Every thread's result joined, in the same order on all of them.
    template <class Op, int Unroll>
    SIMD_INLINE vec result(const Reduction<Op, Unroll>& mine) const { return joined<Op>(mine.result()); }
    template <int Unroll>
    SIMD_INLINE vec result(const LongSum<Unroll>& mine) const { return joined<Adding>(mine.result()); }

   private:
    template <class Op>
    SIMD_INLINE vec joined(vec mine) const {
        partial[omp_get_thread_num() * 16] = mine[0];
#pragma omp barrier
        vec v = splat(Op::start);
        for (int i = 0; i < omp_get_num_threads(); i++) v = Op::join(v, splat(partial[i * 16]));
#pragma omp barrier
        return v;
    }

    static SIMD_INLINE long edge(long n, int thread) {
        return min(n, ceil_div(n, 16L * omp_get_num_threads()) * 16 * thread);
    }
};

}  // namespace simd
