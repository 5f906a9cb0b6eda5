import torch
from kernelqd.runtime import cpp

PARAMS = {"SEG": 128, "VB": 16, "AHEAD": 2048, "HINT": 3, "STEAL": 1}
CHOICES = {"SEG": [64, 128, 256], "VB": [8, 16, 32], "AHEAD": [1024, 2048, 4096], "HINT": [2, 3], "STEAL": [0, 1]}
SOURCE = r"""
#include "simd.h"
#include <immintrin.h>
using namespace simd;
#define UNROLLED _Pragma("GCC unroll 16")
#define ROLLED _Pragma("GCC unroll 1")
constexpr long D = 128, KA = AHEAD / 4 + 4 * D, VA = AHEAD / 4 + VB * D / 2;
constexpr float scale = 0.08838834764831845f;

// Volatile, so that the compiler leaves the prefetches spread among the loads.
SIMD_INLINE void fetch(const float* p) {
    if (HINT == 3) asm volatile("prefetcht0 %a0" :: "p"(p));
    else asm volatile("prefetcht1 %a0" :: "p"(p));
}
SIMD_INLINE vec held(const float* p) { vec x = load(p); asm volatile("" : "+v"(x)); return x; }
SIMD_INLINE vec fold1(vec a, vec b) { return (vec)_mm512_shuffle_ps(a, b, 0x88) + (vec)_mm512_shuffle_ps(a, b, 0xdd); }
SIMD_INLINE vec fold4(vec a, vec b) { return (vec)_mm512_shuffle_f32x4(a, b, 0x88) + (vec)_mm512_shuffle_f32x4(a, b, 0xdd); }

// Scores as [4 keys][4 queries].
SIMD_INLINE vec dots(const float* q, const float* k, const float* ahead) {
    vec a[4][4];
    asm volatile("" : "+r"(q), "+r"(k), "+r"(ahead));
    UNROLLED for (int d = 0; d < 8; d++) {
        vec x[4];
        UNROLLED for (int g = 0; g < 4; g++) x[g] = held(q + g * D + d * 16);
        UNROLLED for (int n = 0; n < 4; n++) {
            fetch(ahead + (d * 4 + n) * 16);
            vec y = held(k + n * D + d * 16);
            UNROLLED for (int g = 0; g < 4; g++) a[n][g] = d ? a[n][g] + x[g] * y : x[g] * y;
            asm volatile("" : "+v"(a[n][0]), "+v"(a[n][1]), "+v"(a[n][2]), "+v"(a[n][3]));
        }
    }
    vec r[4];
    UNROLLED for (int n = 0; n < 4; n++) r[n] = fold1(fold1(a[n][0], a[n][1]), fold1(a[n][2], a[n][3]));
    return fold4(fold4(r[0], r[1]), fold4(r[2], r[3]));
}

// Adds the weighted values of half of the columns to out.
SIMD_INLINE void weigh(const float* p, const float* v, long count, float* out, const float* ahead) {
    vec a[4][4];
    UNROLLED for (int i = 0; i < 16; i++) a[i / 4][i % 4] = load(out + i / 4 * D + i % 4 * 16);
    asm volatile("" : "+r"(p), "+r"(v), "+r"(out), "+r"(ahead) :: "memory");
    ROLLED for (long n = 0; n < count; n++) {
        vec x[4];
        UNROLLED for (int c = 0; c < 4; c++) x[c] = held(v + n * D + c * 16);
        UNROLLED for (int g = 0; g < 4; g++) {
            fetch(ahead + n * 64 + g * 16);
            vec w = _mm512_set1_ps(p[n * 4 + g]);
            UNROLLED for (int c = 0; c < 4; c++) a[g][c] += w * x[c];
        }
    }
    UNROLLED for (int i = 0; i < 16; i++) store(out + i / 4 * D + i % 4 * 16, a[i / 4][i % 4]);
}

struct alignas(64) State { float out[4 * D]; vec top, total; };

// Adds count keys to the running softmax.
SIMD_INLINE void segment(const float* q, const float* k, const float* v, State& state, long count) {
    alignas(64) float s[SEG * 4], part[4 * D], rest[4 * D];
    long n = 0, end = count * D;
    vec m = state.top;
    for (; n + 4 <= count; n += 4) {
        long at = n * D + KA;
        vec r = dots(q, k + n * D, at < end ? k + at : v + (at - end));
        store(s + n * 4, r), m = _mm512_max_ps(m, r);
    }
    if (__builtin_expect(n < count, 0)) {
        __builtin_memset(rest, 0, sizeof rest);
        __builtin_memcpy(rest, k + n * D, (count - n) * D * 4);
        vec r = _mm512_mask_mov_ps(splat(-INF), (1 << (count - n) * 4) - 1, dots(q, rest, v));
        store(s + n * 4, r), m = _mm512_max_ps(m, r);
    }
    m = _mm512_max_ps(m, _mm512_shuffle_f32x4(m, m, 0x4e));
    m = _mm512_max_ps(m, _mm512_shuffle_f32x4(m, m, 0xb1));
    vec sum = {}, zero = {}, shrink = exp_nonpositive((state.top - m) * scale);
    asm("" : "+v"(zero));
    UNROLLED for (long d = 0; d < 4 * D; d += 16) store(part + d, zero);
    for (n = 0; n < count; n += 4) {
        vec e = exp_nonpositive((load(s + n * 4) - m) * scale);
        fetch(v + KA + n * 4);
        store(s + n * 4, e), sum += e;
    }
    sum = fold4(sum, sum);
    state.top = m, state.total = state.total * shrink + fold4(sum, sum);
    for (n = 0; n < count; n += VB)
        ROLLED for (long h = 0; h < 2; h++) {
            long at = n * D + h * VB * 64 + VA;
            weigh(s + n * 4, v + n * D + h * 64, min(VB, count - n), part + h * 64, at < end ? v + at : k + at);
        }
    ROLLED for (long g = 0; g < 4; g++)
        UNROLLED for (long c = 0; c < 8; c++) {
            long d = g * D + c * 16;
            store(state.out + d, load(state.out + d) * shrink[g] + load(part + d));
        }
}

static void absorb(State& a, const State& b) {
    vec top = _mm512_max_ps(a.top, b.top);
    vec x = exp_nonpositive((a.top - top) * scale), y = exp_nonpositive((b.top - top) * scale);
    a.top = top, a.total = a.total * x + b.total * y;
    ROLLED for (long d = 0; d < 4 * D; d += 16) store(a.out + d, load(a.out + d) * x[d / D] + load(b.out + d) * y[d / D]);
}

// A thread's last head, whose segments anyone may take.
struct alignas(64) Shared { long next, done; int lock; State state; };
static Shared shared[64];
static int busy;

static void head(const float* query, const float* k, const float* v, float* y, long G, long T, Shared* sh) {
    long at = sh ? __atomic_fetch_add(&sh->next, SEG, __ATOMIC_RELAXED) : 0, mine = 0;
    if (at >= T) return;
    alignas(64) float q[4 * D];
    State state;
    vec zero = {};
    asm("" : "+v"(zero));
    ROLLED for (long g = 0; g < 4; g++)
        UNROLLED for (long d = 0; d < D; d += 16) {
            fetch(k + (at + g) * D + d), fetch(k + (at + g + 4) * D + d);
            store(q + g * D + d, held(query + min(g, G - 1) * D + d)), store(state.out + g * D + d, zero);
        }
    state.top = splat(-3.4028234e38f), state.total = zero;
    do {
        long count = min(SEG, T - at);
        segment(q, k + at * D, v + at * D, state, count);
        mine += count;
        at = sh ? __atomic_fetch_add(&sh->next, SEG, __ATOMIC_RELAXED) : at + SEG;
    } while (at < T);
    if (mine < T) {
        while (__atomic_exchange_n(&sh->lock, 1, __ATOMIC_ACQUIRE)) _mm_pause();
        if (sh->done) absorb(state, sh->state);
        mine = sh->done += mine;
        if (mine < T) sh->state = state;
        __atomic_store_n(&sh->lock, 0, __ATOMIC_RELEASE);
        if (mine < T) return;
    }
    vec inverse = 1.0f / state.total;
    ROLLED for (long g = 0; g < G; g++)
        UNROLLED for (long d = 0; d < D; d += 16) store(y + g * D + d, load(state.out + g * D + d) * inverse[g]);
}

extern "C" int omp_get_thread_num() noexcept;
extern "C" int omp_get_num_threads() noexcept;
extern "C" int omp_get_max_threads() noexcept;

extern "C" void attend(const float* q, const float* k, const float* v, float* y, long H, long G, long T) {
    while (__atomic_exchange_n(&busy, 1, __ATOMIC_ACQUIRE)) _mm_pause();
    for (long w = min(64, omp_get_max_threads()); w--;) shared[w].next = shared[w].done = 0;
    #pragma omp parallel firstprivate(q, k, v, y, H, G, T)
    {
        long W = min(64, omp_get_num_threads()), me = omp_get_thread_num(), Q = (G + 3) / 4, N = H * Q;
        if (me < W)
            for (long turn = 0, w = me; turn < (STEAL ? W : 1); turn++, w = w + 1 < W ? w + 1 : 0) {
                long begin = N * w / W, end = N * (w + 1) / W;
                for (long i = turn ? max(begin, end - 1) : begin; i < end; i++) {
                    long h = i / Q, g = i % Q * 4, row = (h * G + g) * D;
                    head(q + row, k + h * T * D, v + h * T * D, y + row, min(4, G - g), T, STEAL && i == end - 1 ? shared + w : nullptr);
                }
            }
    }
    __atomic_store_n(&busy, 0, __ATOMIC_RELEASE);
}
"""
kernels = cpp(SOURCE, defines=PARAMS)
attend, empty_like, float32 = kernels.attend, torch.empty_like, torch.float32
known = {}


def sizes(shapes):
    q, k, v = shapes
    if len(q) != 4 or len(k) != 4 or k != v or q[0] != k[0] or q[2:] != (1, 128) or k[3] != 128 or 0 in k or 0 in q or q[1] % k[1]:
        raise NotImplementedError
    if len(known) > 4096:
        known.clear()
    known[shapes] = result = k[0] * k[1], q[1] // k[1], k[2]
    return result


class ModelNew(torch.nn.Module):
    def forward(self, query, key, value):
        shapes = query.shape, key.shape, value.shape
        h, g, t = known.get(shapes) or sizes(shapes)
        if not (query.dtype is key.dtype is value.dtype is float32 and query.is_cpu):
            raise NotImplementedError
        query = query.contiguous()
        out = empty_like(query)
        attend(query, key.contiguous(), value.contiguous(), out, h, g, t)
        return out

    __call__ = forward
