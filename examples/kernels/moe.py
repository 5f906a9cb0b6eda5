import torch
from torch import nn
from kernelqd.runtime import cpp

PARAMS = {"NV": 4, "AHEAD": 0, "HINT": 2}
CHOICES = {"NV": [2, 4], "AHEAD": [0, 16, 64], "HINT": [2, 3]}
SOURCE = r"""
#include "simd.h"
#include <immintrin.h>
#include <omp.h>
#include <sys/mman.h>
using namespace simd;
#define UNROLLED _Pragma("GCC unroll 16")
#define INLINE inline __attribute__((always_inline))
static_assert(LANES == 16);
constexpr long CHUNK = 128, LD = 144, PW = NV * 16;
constexpr int ROWS = 24 / NV;

extern "C" void huge(float* p, long bytes) { madvise(p, bytes, MADV_HUGEPAGE); }

struct Arena {
    char* p = nullptr; long size = 0;
    char* get(long n) {
        if (n + 64 > size) { __builtin_free(p); p = (char*)__builtin_malloc(size = n + 64); }
        return (char*)(((unsigned long)p + 63) & ~63ul);
    }
    ~Arena() { __builtin_free(p); }
};
static thread_local Arena own, shared;

// M rows times a panel. Stored in consecutive rows if tok is null, or else added to the rows that it names.
// A name ~t stands for a row t that holds nothing yet.
template <int M, bool ALONE>
static void tile(const float* a, const float* w, long K, const int* tok, float* out, long ldo, const float* next, long step) {
    vec c[M][NV];
    UNROLLED for (int m = 0; m < M; m++) UNROLLED for (int v = 0; v < NV; v++) c[m][v] = vec{};
    const float* end = a + K;
    do {
        UNROLLED for (int k = 0; k < 2; k++) {
            vec b[NV];
            UNROLLED for (int v = 0; v < NV; v++) { vec t = load(w + v * 16); asm volatile("" : "+v"(t)); b[v] = t; }
            if (!ALONE) { __builtin_prefetch(next, 0, HINT); next += step; }
            else if (AHEAD) { UNROLLED for (int v = 0; v < NV; v++) __builtin_prefetch(w + (AHEAD + v) * 16, 0, HINT); }
            UNROLLED for (int m = 0; m < M; m++) {
                vec s = splat(a[m * LD + k]);
                UNROLLED for (int v = 0; v < NV; v++) {
                    vec t = c[m][v];
                    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(t) : "v"(s), "v"(b[v]));
                    c[m][v] = t;
                }
            }
            w += PW;
        }
        a += 2;
    } while (a != end);
    if (tok) {
        UNROLLED for (int m = 0; m < M; m++) {
            alignas(64) static const float zeros[PW] = {};
            const long t = tok[m], fresh = t >> 63;
            float* o = out + (t ^ fresh) * ldo;
            const float* old = (const float*)(((long)zeros & fresh) | ((long)o & ~fresh));
            UNROLLED for (int v = 0; v < NV; v++) store(o + v * 16, load(old + v * 16) + c[m][v]);
        }
    } else {
        UNROLLED for (int m = 0; m < M; m++) UNROLLED for (int v = 0; v < NV; v++) store(out + m * LD + v * 16, c[m][v]);
    }
}

template <bool ALONE, int M = ROWS, class... A> static INLINE void rows(int m, A... a) {
    if (M == 1 || m == M) return tile<M, ALONE>(a...);
    if constexpr (M > 1) rows<ALONE, M - 1>(m, a...);
}

static void panel(int n, const float* a, const float* w, long K, const int* tok, float* out, long ldo, const float* next) {
    if (n <= ROWS) return rows<true>(n, a, w, K, tok, out, ldo, next, 0L);
    int tiles = (n + ROWS - 1) / ROWS, base = n / tiles, extra = n % tiles;
    long step = tiles > NV ? (PW + tiles - 1) / tiles : 16;
    for (int t = 0, i = 0; t < tiles; t++) {
        int m = base + (t < extra);
        rows<false>(m, a + i * LD, w, K, tok ? tok + i : tok, tok ? out : out + i * LD, ldo, next + t * K * step, step);
        i += m;
    }
}

static INLINE vec silu(vec g) {
    vec z = g * -1.44269504089f, f = (vec)_mm512_reduce_ps((__m512)z, 8);
    vec p = f * 1.535336188319500e-4f + 1.339887440266574e-3f;
    p = p * f + 9.618437357674640e-3f, p = p * f + 5.550332471162809e-2f;
    p = p * f + 2.402264791363012e-1f, p = p * f + 6.931472028550421e-1f, p = p * f + 1.0f;
    return g / (1.0f + (vec)_mm512_scalef_ps((__m512)p, (__m512)difference(z, f)));
}

typedef int ints __attribute__((vector_size(64)));
static INLINE vec fold(vec a, vec b) {
    const ints even = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    return __builtin_shuffle(a, b, even) + __builtin_shuffle(a, b, even + 1);
}

// Sixteen tokens at a time, one in each lane for the top 2.
static void route(const float* x, const float* r, long T, long W, long Wp, long E, int* count, int* tok, float* share) {
    for (long e = 0; e < E; e++) count[e] = 0;
    for (long t0 = 0; t0 < T; t0 += 16) {
        long n = min(16L, T - t0);
        vec s1 = splat(-INF), s2 = s1, i1 = splat(0.0f), i2 = splat(1.0f);
        for (long e0 = 0; e0 < E; e0 += 8) {
            alignas(64) float score[8][16] = {};
            for (long t = 0; t < n; t += 2) {
                const float *p = x + (t0 + t) * W, *q = x + min(t0 + t + 1, T - 1) * W;
                vec c[16];
                UNROLLED for (int e = 0; e < 16; e++) c[e] = vec{};
                each(W, [&](auto j) {
                    vec a = load(p, j), b = load(q, j);
                    UNROLLED for (int e = 0; e < 8; e++) {
                        vec u = load(r + e0 * Wp + j.at * 8 + e * 16);
                        c[2 * e] += a * u, c[2 * e + 1] += b * u;
                    }
                });
                UNROLLED for (int e = 0; e < 8; e++) c[e] = fold(c[2 * e], c[2 * e + 1]);
                UNROLLED for (int e = 0; e < 4; e++) c[e] = fold(c[2 * e], c[2 * e + 1]);
                alignas(64) float s[16];
                store(s, fold(fold(c[0], c[1]), fold(c[2], c[3])));
                UNROLLED for (int e = 0; e < 8; e++) __builtin_memcpy(&score[e][t], s + 2 * e, 8);
            }
            for (long e = e0; e < min(E, e0 + 8); e++) {
                vec s = load(score[e - e0]), id = splat(float(e));
                if (e == 0) { s1 = s; continue; }
                auto first = s > s1, second = s > s2;
                s2 = select(first, s1, select(second, s, s2)), i2 = select(first, i1, select(second, id, i2));
                s1 = select(first, s, s1), i1 = select(first, id, i1);
            }
        }
        vec d = exp(s2 - s1), p1 = 1.0f / (1.0f + d), p2 = d * p1;
        for (long t = 0; t < n; t++) {
            long a = long(i1[t]), b = long(i2[t]);
            a = a * T + count[a]++, b = b * T + count[b]++;
            tok[a] = tok[b] = t0 + t, share[a] = p1[t], share[b] = p2[t];
        }
    }
}

// The packed buffer: 16 integers, the router, then [expert][64 hidden units][up panels, down panels].
extern "C" void moe(const float* x, float* y, const float* packed, long T) {
    const int* head = (const int*)packed;
    const long W = head[0], Wp = (W + 63) / 64 * 64, stride = T * Wp + (T + 15) / 16 * 16 + 1024;
    float* partial = (float*)shared.get(2 * stride * 4);
    static thread_local unsigned calls;
    const bool back = calls++ & 1;
    struct alignas(64) { long n = 0; } claimed;
    long* counter = &claimed.n;
    auto sum = [=](long from, long to) {
        const int* seen = (const int*)(partial + T * Wp);
        for (long t = from; t < to; t++) {
            const float *p = partial + t * Wp, *q = p + stride;
            if (T <= 16 || (seen[t] && seen[stride + t])) each<4>(W, [&](auto j) { store(y + t * W, j, load(p, j) + load(q, j)); });
            else {
                if (!seen[t]) p = q;
                each<4>(W, [&](auto j) { store(y + t * W, j, load(p, j)); });
            }
        }
    };
    #pragma omp parallel num_threads(2) firstprivate(sum, counter)
    {
        const int id = omp_get_thread_num(), threads = omp_get_num_threads();
        const long B = head[1], E = head[2], size = 192 * Wp, chunks = ceil_div(Wp, CHUNK);
        const float *router = packed + 16, *weights = router + (E + 7) / 8 * 8 * Wp;
        float* h = (float*)own.get((T * LD * (chunks + 1) + 2 * E * T + 2 * E + 3 * T) * 4);
        float *a = h + T * LD, *share = a + chunks * T * LD;
        int *tok = (int*)(share + E * T), *count = tok + E * T, *active = count + E, *iota = active + E;
        route(x, router, T, W, Wp, E, count, tok, share);
        int *names = iota + T, *seen = names + T;
        long A = 0, gathered = -1;
        for (long e = 0; e < E; e++) active[A] = e, A += count[e] > 0;
        if (chunks > 1) for (long t = 0; t < T; t++) iota[t] = t;

        auto task = [&](long e, long b, float* out, long direction) {
            const int n = count[e], *mine = tok + e * T;
            if (gathered != e) {
                gathered = e;
                for (long k = 0; k < Wp; k += CHUNK) {
                    const long left = W - k;
                    for (long i = 0; i < n; i++) {
                        float* to = a + (k / CHUNK * n + i) * LD;
                        const float* from = x + mine[i] * W + k;
                        if (left >= CHUNK) { UNROLLED for (int v = 0; v < CHUNK; v += 16) store(to + v, load(from + v)); }
                        else for (long v = 0; v < CHUNK; v++) to[v] = v < left ? from[v] : 0.0f;
                    }
                }
            }
            const float *w = weights + (e * B + b) * size, *after = w + direction * size;
            for (long j = 0; j < 128; j += PW)
                for (long k = 0; k < Wp; k += CHUNK) {
                    long K = min(CHUNK, Wp - k);
                    panel(n, a + k / CHUNK * n * LD, w, K, k ? iota : nullptr, h + j, LD, w + K * PW);
                    w += K * PW;
                }
            for (long i = 0; i < n; i++) {
                float* r = h + i * LD;
                vec s = splat(share[e * T + i]);
                UNROLLED for (int v = 0; v < 64; v += 16) store(r + v, silu(load(r + v)) * (load(r + 64 + v) * s));
            }
            for (long i = 0; i < n; i++) names[i] = mine[i] ^ (seen[mine[i]] - 1), seen[mine[i]] = 1;
            // The last panel prefetches the start of the next task.
            for (long j = 0; j < Wp; j += PW, w += 64 * PW)
                panel(n, h, w, 64, names, out + j, Wp, j + PW < Wp ? w + 64 * PW : after);
        };

        for (long part = id; part < 2; part += threads) {
            float* out = partial + part * stride;
            __builtin_memset(seen, 0, T * 4);
            if (T > 16) {
                for (long i = 0; __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED) < A * B; i++) {
                    long t = part ? A * B - 1 - i : i;
                    task(active[t / B], t % B, out, part ? -1 : 1);
                }
                __builtin_memcpy(out + T * Wp, seen, T * 4);
            } else {  // Each core keeps its half of the blocks, and starts with those that are still in its L2.
                long first = part * B / 2, blocks = (part + 1) * B / 2 - first;
                if (!blocks) __builtin_memset(out, 0, T * Wp * 4);
                for (long i = 0; i < A; i++)
                    for (long b = 0; b < blocks; b++)
                        task(active[back ? A - 1 - i : i], first + (back ? blocks - 1 - b : b), out, back ? -1 : 1);
            }
        }
        if (T > 16) {
            #pragma omp barrier
            sum(T * id / threads, T * (id + 1) / threads);
        }
    }
    if (T <= 16) sum(0, T);
}
"""
kernels = cpp(SOURCE, defines=PARAMS)
moe, empty_like, float32 = kernels.moe, torch.empty_like, torch.float32


class ModelNew(nn.Module):
    def __init__(self, width, hidden, experts):
        super().__init__()
        self.router = nn.Linear(width, experts, bias=False)
        self.up = nn.Parameter(torch.randn(experts, width, 2 * hidden) * width**-0.5)
        self.down = nn.Parameter(torch.randn(experts, hidden, width) * hidden**-0.5)

    @torch.no_grad()
    def prepare(self):
        E, hidden, W = self.down.shape
        self.state = (None, -1)
        if E < 2 or self.up.dtype != float32 or not W or not hidden:
            return
        pad = nn.functional.pad
        B, Wp, PW = -(-hidden // 64), -(-W // 64) * 64, PARAMS["NV"] * 16
        router = pad(self.router.weight, (0, Wp - W, 0, -E % 8)).reshape(-1, 8, Wp // 16, 16).transpose(1, 2)
        up = pad(self.up.reshape(E, W, 2, hidden), (0, 64 * B - hidden, 0, 0, 0, Wp - W)).reshape(E, Wp, 2, B, 64 // PW, PW)
        up = up.permute(0, 3, 2, 4, 1, 5).reshape(E, B, -1)
        down = pad(self.down, (0, Wp - W, 0, 64 * B - hidden)).reshape(E, B, 64, Wp // PW, PW)
        down = down.transpose(2, 3).reshape(E, B, -1)
        flat = torch.cat([router.flatten(), torch.cat([up, down], 2).flatten()])
        page = 1 << 19
        size = -(-(16 + len(flat)) // page) * page
        room = torch.empty(size + page, dtype=float32)
        packed = room[-room.data_ptr() // 4 % page:][:size]
        kernels.huge(packed, size * 4)
        packed[:3].view(torch.int32).copy_(torch.tensor([W, B, E]))
        packed[16:16 + len(flat)] = flat
        self.state = (packed, W)

    def forward(self, x):
        packed, W = self.state
        shape = x.shape
        if len(shape) != 2 or shape[1] != W or x.dtype is not float32:
            raise NotImplementedError
        x = x.contiguous()
        y = empty_like(x)
        moe(x, y, packed, shape[0])
        return y
