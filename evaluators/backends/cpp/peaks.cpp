// The machine's peaks, as seconds for a known amount of work on every thread.
#include "simd.h"
using namespace simd;

extern "C" long lanes() { return LANES; }

// 2 * 12 * LANES operations a turn and thread. Twelve chains cover the latency of two FMA units.
extern "C" double multiply_add(long turns, float* sink) {
    double started = omp_get_wtime();
#pragma omp parallel
    {
        vec chain[12], factor = splat(sink[0]), term = splat(sink[1]);
        for (int i = 0; i < 12; i++) chain[i] = splat(i);
        for (long turn = 0; turn < turns; turn++) {
#pragma GCC unroll 12
            for (int i = 0; i < 12; i++) chain[i] = chain[i] * factor + term;
        }
        for (int i = 1; i < 12; i++) chain[0] += chain[i];
        if (chain[0][0] == -1) sink[2] = 1;
    }
    return omp_get_wtime() - started;
}

// Goes over n floats `turns` times, reading them all, or copying one half onto the other, through the caches or past them.
extern "C" double sweep(float* x, long n, long turns, bool writes, bool streams) {
    Team team;
    double started = omp_get_wtime();
#pragma omp parallel
    for (long turn = 0; turn < turns; turn++) {
        Sum<8> total;
        float* y = x + n / 2;
        if (streams) {
            each<8>(team.begin(n / 2), team.end(n / 2), [&](auto j) { prefetch(x + 512, j); stream(y, j, -load(x, j)); });
            fence();
        } else if (writes) {
            each<8>(team.begin(n / 2), team.end(n / 2), [&](auto j) {
                prefetch(x + 512, j);
                prefetch(y + 512, j);
                store(y, j, -load(x, j));
            });
        } else {
            each<8>(team.begin(n), team.end(n), [&](auto j) { prefetch(x + 512, j); total.add(load(x, j), j); });
        }
        if (total.result()[0] == 0.5f) x[0] = 0;
        asm volatile("" ::: "memory");
    }
    return omp_get_wtime() - started;
}
