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

namespace detail {

constexpr unsigned fold_period = 64;  // So many equal terms can be added up before the sum drifts by 1e-6.

// Moves `recent` into `earlier`, but for what that rounds away: compensated summation, once in many terms.
SIMD_INLINE void fold(vec& earlier, vec& recent) {
    vec total = earlier + recent;
    recent = select(total - total == 0.0f, recent - (total - earlier), vec{});
    earlier = total;
}

}  // namespace detail

// A sum that does not drift, however many terms it has. A term costs what it does in a Sum.
template <int Unroll = 1>
struct LongSum {
    Sum<Unroll> recent;
    vec earlier = {};
    unsigned turns = 0;

    template <class Position>
    SIMD_INLINE void add(vec v, Position j) {
        if (j.slot == 0 && __builtin_expect(++turns % detail::fold_period == 0, 0)) {
#pragma GCC unroll 16
            for (vec& slot : recent.slots) detail::fold(earlier, slot);
        }
        recent.add(v, j);
    }

    SIMD_INLINE vec result() const {
        Sum<Unroll> all = recent;
        all.slots[0] += earlier;
        return all.result();
    }
};

// The same for each lane on its own. `add` gives the sums so far.
struct LaneSum {
    vec earlier = {}, recent = {};
    unsigned turns = 0;

    SIMD_INLINE vec add(vec v) {
        if (__builtin_expect(++turns % detail::fold_period == 0, 0)) detail::fold(earlier, recent);
        recent += v;
        return result();
    }

    SIMD_INLINE vec result() const { return earlier + recent; }
};

// The same for each of the columns [begin, end), of which there are at most Width. Call `end_turn` after each row.
template <long Width>
class StripSum {
    alignas(64) float earlier[ceil_div(Width, LANES) * LANES], recent[ceil_div(Width, LANES) * LANES];
    long first, width, turns;

   public:
    SIMD_INLINE void start(long begin, long end) {
        first = begin, width = end - begin, turns = 0;
        for (long at = 0; at < width; at += LANES) store(earlier + at, vec{}), store(recent + at, vec{});
    }

    template <class Position>
    SIMD_INLINE vec add(vec v, Position j) {
        store(recent - first + j.at, v += load(recent - first + j.at));
        return load(earlier - first + j.at) + v;
    }

    SIMD_INLINE void end_turn() {
        if (++turns % detail::fold_period) return;
        for (long at = 0; at < width; at += LANES) {
            vec total = load(earlier + at), rest = load(recent + at);
            detail::fold(total, rest);
            store(earlier + at, total), store(recent + at, rest);
        }
    }

    template <class Position>
    SIMD_INLINE vec result(Position j) const { return load(earlier - first + j.at) + load(recent - first + j.at); }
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
    LaneSum sum;  // A sum's carry comes from here, so that it does not drift.

    template <class Position>
    SIMD_INLINE vec add(vec v, Position) {
        vec own = within(v), before = carry;
        if constexpr (__is_same(Op, Adding)) carry = sum.add(splat(own[LANES - 1]));
        else carry = Op::join(carry, splat(own[LANES - 1]));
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
