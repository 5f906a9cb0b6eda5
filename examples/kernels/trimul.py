import torch
from kernelqd.runtime import cpp

PARAMS = {"ROWS": 6, "TJ": 6, "TILES": 3, "WINO": 0}
CHOICES = {"ROWS": [4, 5, 6], "TILES": [1, 2, 3, 8], "WINO": [0, 1]}


def allowed(params):
    return not (params["WINO"] and params["ROWS"] == 6)


SOURCE = r"""
#include <immintrin.h>
#include <omp.h>
#include "simd.h"
using namespace simd;
#define UN _Pragma("GCC unroll 16")
#define INL inline __attribute__((always_inline))
#define FOR(i, n) UN for (int i = 0; i < (n); i++)
// Offsets in the packed weights.
constexpr int WG = 14336, WO = 16384, BIAS = 18432, NORM = BIAS + 288, SCALE = NORM + 64;
constexpr int PAIRS = ROWS * TILES, PITCH = 240;  // A pair of positions: seven operands of 32, and four corrections.
extern "C" long winograd() { return WINO; }

static INL vec denominator(vec t) {  // 1 + 2^t, to float32 rounding
    vec f = _mm512_reduce_ps(t, 9);
    vec p = ((((f * 1.8775767e-3f + 8.9893397e-3f) * f + 5.5826318e-2f) * f + 2.4015361e-1f) * f + 6.9315308e-1f) * f + 9.9999994e-1f;
    return (vec)_mm512_scalef_ps(p, t) + 1.0f;
}
// Lane p is the sum of the lanes of f(p).
template <class F> static INL vec sums(F f) {
    vec q[4];
    FOR(g, 4) {
        vec a = f(4 * g), b = f(4 * g + 1);
        vec u = _mm512_unpacklo_ps(a, b) + _mm512_unpackhi_ps(a, b);
        a = f(4 * g + 2), b = f(4 * g + 3);
        vec v = _mm512_unpacklo_ps(a, b) + _mm512_unpackhi_ps(a, b);
        q[g] = _mm512_shuffle_ps(u, v, 0x44) + _mm512_shuffle_ps(u, v, 0xee);
    }
    vec u = _mm512_shuffle_f32x4(q[0], q[1], 0x88) + _mm512_shuffle_f32x4(q[0], q[1], 0xdd);
    vec v = _mm512_shuffle_f32x4(q[2], q[3], 0x88) + _mm512_shuffle_f32x4(q[2], q[3], 0xdd);
    return _mm512_shuffle_f32x4(u, v, 0x88) + _mm512_shuffle_f32x4(u, v, 0xdd);
}
#define MEMORY asm volatile("" ::: "memory")
#define LAMBDA __attribute__((always_inline))
// Centres n positions (rounded up to 16) of V vectors, and gives their inverse deviations.
template <int V> static INL void centre(const float* x, float* d, float* rstd, int n) {
    constexpr int W = V * 16;
    for (int o = 0; o < n; o += 16)
        store(rstd + o, sums([&](int p) LAMBDA {
            const float* s = x + (o + p) * W;
            vec a = load(s) + load(s + 16);
            if (V == 4) a += load(s + 32) + load(s + 48);
            return a;
        }) * (1.0f / W));
    MEMORY;
    for (int o = 0; o < n; o += 16) {
        vec var = sums([&](int p) LAMBDA {
            vec m = splat(rstd[o + p]), a;
            FOR(v, V) {
                vec c = load(x + (o + p) * W + v * 16) - m;
                store(d + (o + p) * W + v * 16, c);
                a = v ? a + c * c : c * c;
            }
            return a;
        });
        store(rstd + o, 1.0f / (vec)_mm512_sqrt_ps(var * (1.0f / W) + 1e-5f));
    }
    MEMORY;
}
static INL void fma_to(vec& sum, vec a, vec b) {  // Keeps the operands in registers, and the order.
    vec s = sum;
    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(s) : "v"(a), "v"(b));
    sum = s;
}
// A thread does its own share of the units, then helps with the others'.
struct alignas(64) Counter { long next; };
template <class F> static INL void share(Counter* taken, long units, bool alone, F f) {
    const long id = omp_get_thread_num(), threads = omp_get_num_threads();
    for (long t = 0; t < (alone ? 1 : threads); t++) {
        const long owner = (id + t) % threads, first = units * owner / threads, last = units * (owner + 1) / threads;
        for (long u; (u = first + (alone ? taken[owner].next++ : __atomic_fetch_add(&taken[owner].next, 1, __ATOMIC_RELAXED))) < last;) f(u);
    }
}
template <int R, int V> static INL void step(vec (&a)[R][V], const float* const (&x)[R], const float* w, long k) {
    vec b[V];
    FOR(v, V) b[v] = load(w + (k * V + v) * 16);
    FOR(r, R) {
        vec s = _mm512_set1_ps(x[r][k]);
        FOR(v, V) fma_to(a[r][v], s, b[v]);
    }
}
static INL vec plus(vec a, vec b) {
    vec s;
    asm volatile("vaddps %2, %1, %0" : "=v"(s) : "v"(a), "v"(b));
    return s;
}
// Strassen's left operands of two positions, in the order M4 M2 M5 M3 M1 M7 M6.
static INL void operands(const float* x1, float r1, const float* x2, float r2, float* s) {
    vec m[2][7];
    FOR(v, 2) {
        vec a = load(x1 + v * 16) * r1, b = load(x1 + 32 + v * 16) * r1, c = load(x2 + v * 16) * r2, d = load(x2 + 32 + v * 16) * r2;
        asm("" : "+v"(a), "+v"(b), "+v"(c), "+v"(d));
        m[v][0] = d, m[v][1] = c + d, m[v][2] = a + b, m[v][3] = a, m[v][4] = a + d, m[v][5] = b - d, m[v][6] = c - a;
        FOR(i, 7) store(s + i * 32 + v * 16, m[v][i]);
    }
    if (WINO) {
        auto q = [&](int i) LAMBDA { return m[0][i] * m[1][i]; };
        vec a = q(0) + q(1), b = q(2) + q(3), e = q(0) - q(2) + q(4), c = e + q(5), d = b - a + e + q(6);
        vec u = _mm512_unpacklo_ps(a, b) + _mm512_unpackhi_ps(a, b), v = _mm512_unpacklo_ps(c, d) + _mm512_unpackhi_ps(c, d);
        u = _mm512_shuffle_ps(u, v, 0x44) + _mm512_shuffle_ps(u, v, 0xee);
        __m256 h = _mm512_castps512_ps256(u) + _mm512_extractf32x8_ps(u, 1);
        _mm_store_ps(s + 224, _mm256_castps256_ps128(h) + _mm256_extractf128_ps(h, 1));
    }
}
// With WINO, the gates take x0 w0 + x1 w1 from (x0 + w1)(x1 + w0), which moves work to the idle adders.
template <int R> static INL void product(vec (&a)[R][4], const float* s, const float* w) {
    _Pragma("GCC unroll 1") for (long k = 0; k < 16; k++, w += 128) {
#if WINO
        vec b[8];
        FOR(v, 8) b[v] = load(w + v * 16);
        FOR(r, R) {
            vec x0 = _mm512_set1_ps(s[r * PITCH + k]), x1 = _mm512_set1_ps(s[r * PITCH + k + 16]);
            vec t = plus(x0, b[6]), u = plus(x1, b[2]);
            FOR(v, 2) fma_to(a[r][v], x0, b[v]);
            fma_to(a[r][2], t, u);
            t = plus(x0, b[7]), u = plus(x1, b[3]);
            FOR(v, 2) fma_to(a[r][v], x1, b[4 + v]);
            fma_to(a[r][3], t, u);
        }
#else
        FOR(h, 2) {
            vec b[4];
            FOR(v, 4) b[v] = load(w + h * 64 + v * 16);
            FOR(r, R) {
                vec x = _mm512_set1_ps(s[r * PITCH + k + h * 16]);
                FOR(v, 4) fma_to(a[r][v], x, b[v]);
            }
        }
#endif
    }
}
// Stages 0 to 3 finish C21, C12, C11 and C22. Two partial sums of each pair wait in `held`.
template <int R, int ST> static __attribute__((noinline)) void stage(const float* s, const float* w, float* held, const long* to, int n, float* out, long plane) {
    #define TILE FOR(r, R) FOR(v, 4)
    #define P (held + r * 128 + v * 16)
    #define Q (P + 64)
    for (; n >= R; n -= R, s += R * PITCH, held += R * 128, to += R * 2) {
        constexpr int second = ST == 0 || ST == 3;
        vec a[R][4];
        TILE a[r][v] = ST < 2 ? splat(0.0f) : load(ST == 2 ? P : Q);
        FOR(r, R) FOR(v, 2) __builtin_prefetch(out + v * plane + to[2 * r + second], 1);
        product(a, s + ST * 64, w + ST * 4096);
        MEMORY;
        if (ST < 3) {
            TILE {
                if (ST == 0) store(P, a[r][v]);
                if (ST == 1) store(P, load(P) - a[r][v]);
                if (ST == 2) store(Q, load(Q) + a[r][v]);
            }
            MEMORY;
            product(a, s + ST * 64 + 32, w + ST * 4096 + 2048);
            MEMORY;
        }
        FOR(r, R) {
            if (ST < 2) FOR(v, 4) store(Q, ST ? a[r][v] - load(Q) : a[r][v]);
            float* o = out + to[2 * r + second];
            FOR(v, 2) {
                const float* bias = w + BIAS + ST * 64 + v * 16;
                vec t = WINO ? (a[r][v + 2] - s[r * PITCH + 224 + ST]) * w[SCALE] : a[r][v + 2];
                store(o + v * plane, (a[r][v] + load(bias)) / denominator(t + load(bias + 32)));
            }
        }
    }
    if constexpr (R > 1) if (n) stage<R - 1, ST>(s, w, held, to, n, out, plane);
}
static INL void gate(const float* xn, const float* rstd, const float* w, float* g, const float* next) {
    vec a[8][2] = {};
    const float* x[8];
    FOR(r, 8) x[r] = xn + r * 64;
    _Pragma("GCC unroll 1") for (long k = 0; k < 64; k += 2) {
        __builtin_prefetch(next + k * 8, 0, 2);
        __builtin_prefetch(g + k * 4, 1);
        step(a, x, w + WG, k);
        step(a, x, w + WG, k + 1);
    }
    FOR(r, 8) FOR(v, 2) store(g + r * 32 + v * 16, 1.0f / denominator(a[r][v] * rstd[r] + load(w + BIAS + 256 + v * 16)));
}
template <int J> static INL void triangle(const float* l, const float* r, float* t, long N, long S) {
    vec a[4][J] = {};
    _Pragma("GCC unroll 1") for (long k = 0; k < N; k++, l += 16, r += 16) {
        vec b[4];
        FOR(i, 4) b[i] = load(l + i * S);
        FOR(j, J) {
            vec c = load(r + j * S);
            asm("" : "+v"(c));
            FOR(i, 4) a[i][j] += b[i] * c;
        }
    }
    FOR(j, J) FOR(i, 4) store(t + (i * N + j) * 32, a[i][j]);
}
template <int J> static __attribute__((noinline)) void triangles(const float* l, const float* r, float* t, long n, long N, long S) {
    for (; n >= J; n -= J, r += J * S, t += J * 32) triangle<J>(l, r, t, N, S);
    if constexpr (J > 1) triangles<(J > 2 ? J - 2 : 1)>(l, r, t, n, N, S);
}
template <int R> static __attribute__((noinline)) void output(const float* z, const float* w, float* y, const float* g, int n) {
    for (; n >= R; n -= R, z += R * 32, y += R * 64, g += R * 32) {
        vec a[R][4] = {};
        const float* x[R];
        FOR(r, R) x[r] = z + r * 32;
        _Pragma("GCC unroll 1") for (long k = 0; k < 32; k += 2) {
            __builtin_prefetch(y + R * 64 + k * R * 2, 1);
            __builtin_prefetch(y + R * 64 + k * R * 2 + R * 2, 1);
            __builtin_prefetch(g + k * R, 0, 2);
            step(a, x, w, k);
            step(a, x, w, k + 1);
        }
        FOR(r, R) FOR(v, 4) store(y + r * 64 + v * 16, a[r][v]);
    }
    if constexpr (R > 1) output<(R > 2 ? R - 2 : 1)>(z, w, y, g, n);
}

extern "C" void trimul(const float* x, const unsigned char* keep, const float* w, float* scratch, float* y, long B, long N) {
    const long S = (N | 1) * 16, plane = (B * N + 4) * S, blocks = (N + 3) / 4;
    float *L = scratch, *R = L + 2 * plane, *G = R + 2 * plane;
    Counter taken[2][16] = {};
    #pragma omp parallel num_threads(min(16L, (long)omp_get_max_threads()))
    {
        alignas(64) float xn[65 * 64], T[(4 * 256 + 16) * 32], rstd[80];
        float *s = T, *held = T + PAIRS * PITCH;
        int at[66];
        long to[66];
        FOR(v, 4) store(xn + 4096 + v * 16, splat(0.0f));  // The partner of an odd position.
        rstd[64] = 0;
        const long units = (N * N + 63) / 64;
        const bool alone = B % omp_get_num_threads() == 0;
        share(taken[0], B * units, alone, [&](long u) LAMBDA {
            const long b = u / units, first = u % units * 64, pos = b * N * N + first;
            const int n = min(64L, N * N - first), padded = (n + 15) & ~15;
            const float* src = x + pos * 64;
            if (n != padded) {
                __builtin_memcpy(xn, src, n * 256);
                __builtin_memset(xn + n * 64, 0, (padded - n) * 256);
                src = xn;
            }
            centre<4>(src, xn, rstd, n);
            int count = 0;
            long hidden[65];
            for (long p = 0, row = b * N + first / N, k = first % N; p < n; row++, k = 0)
                for (long end = min((long)n, p + N - k), o = row * S + k * 16; p < end; p++, o += 16) {
                    at[count] = p;
                    to[count] = hidden[p - count] = o;
                    count += keep[pos + p] != 0;
                }
            at[count] = 64, to[count] = B * N * S;
            for (int p = 0; p < n; p += 8) gate(xn + p * 64, rstd + p, w, G + (u * 64 + p) * 32, x + (pos + n + p) * 64);
            for (int p = 0; p < n - count; p++) FOR(v, 4) store(L + v * plane + hidden[p], splat(0.0f));
            for (int p = 0; p < count; p += 2 * PAIRS) {
                const int m = min((long)PAIRS, (count - p + 1L) / 2);
                for (int q = 0; q < m; q++) {
                    const int i = at[p + 2 * q], j = at[p + 2 * q + 1];
                    operands(xn + i * 64, rstd[i], xn + j * 64, rstd[j], s + q * PITCH);
                }
                stage<ROWS, 0>(s, w, held, to + p, m, L, plane);
                stage<ROWS, 1>(s, w, held, to + p, m, R, plane);
                stage<ROWS, 2>(s, w, held, to + p, m, L, plane);
                stage<ROWS, 3>(s, w, held, to + p, m, R, plane);
            }
        });
        if (!alone) {
            #pragma omp barrier
        }
        share(taken[1], B * blocks, alone, [&](long u) LAMBDA {
            const long b = u / blocks, i = u % blocks * 4, rows = min(4L, N - i), row = b * N + i;
            for (int h = 0; h < 2; h++) triangles<TJ>(L + h * plane + row * S, R + h * plane + b * N * S, T + h * 16, N, N, S);
            const long length = rows * N;
            for (long o = 0; o < length; o += 48) {
                const int n = min(48L, length - o);
                const float* g = G + (b * units * 64 + i * N + o) * 32;
                centre<2>(T + o * 32, xn, rstd, n);
                vec c[4];
                FOR(v, 4) c[v] = load(w + NORM + v * 16);
                for (int p = 0; p < n; p++) FOR(v, 2) {
                    int e = p * 32 + v * 16;
                    store(xn + e, (load(xn + e) * rstd[p] * c[v] + c[v + 2]) * load(g + e));
                }
                output<6>(xn, w + WO, y + (row * N + o) * 64, g + n * 32, n);
            }
        });
    }
}
"""
kernels = cpp(SOURCE, defines=PARAMS)


class ModelNew(torch.nn.Module):
    def __init__(self, width, hidden):
        super().__init__()
        nn = torch.nn
        self.norm, self.out_norm = nn.LayerNorm(width), nn.LayerNorm(hidden)
        self.left, self.right, self.left_gate, self.right_gate, self.out_gate = (
            nn.Linear(width, hidden, bias=False) for _ in range(5)
        )
        self.out = nn.Linear(hidden, width, bias=False)
        self._state = {}

    def prepare(self):
        self._state.clear()
        if self.out.weight.shape != (64, 32) or self.out.weight.dtype != torch.float32:
            return
        d = lambda p: p.detach().double()
        c = -1.4426950408889634
        w = torch.cat([d(self.left.weight), c * d(self.left_gate.weight), d(self.right.weight),
                       c * d(self.right_gate.weight), c * d(self.out_gate.weight)])
        bias = w @ d(self.norm.bias)
        w = w * d(self.norm.weight)
        wino = kernels.winograd()
        # Winograd's products want the gates' weights as large as the normalised inputs.
        size = torch.cat([w[32:64], w[96:128]]).square().mean().sqrt().clamp_min(1e-10)
        scale = 2.0 ** -size.log2().round() if wino else torch.ones_like(size)
        w[32:64] *= scale
        w[96:128] *= scale
        b11, b12, b21, b22 = w[:64, :32].T, w[64:128, :32].T, w[:64, 32:].T, w[64:128, 32:].T
        panels = torch.stack([b21 - b11, b11, b22, b12 - b22, b11 + b22, b21 + b22, b11 + b12]).float().double()
        q4, q2, q5, q3, q1, q7, q6 = (panels[:, :16, 32:] * panels[:, 16:, 32:]).sum(1) * wino / scale
        biases = bias[:128].repeat(2).reshape(4, 64)
        biases[:, 32:] -= torch.stack([q2 + q4, q3 + q5, q1 + q4 - q5 + q7, q1 - q2 + q3 + q6])
        parts = [panels.reshape(7, 2, 16, 64).transpose(1, 2), w[128:].T, d(self.out.weight).T, biases, bias[128:],
                 d(self.out_norm.weight), d(self.out_norm.bias), 1 / scale]
        self._state["w"] = torch.cat([p.reshape(-1) for p in parts]).float()

    def _plan(self, shape):
        if "w" not in self._state or len(shape) != 4:
            raise NotImplementedError
        B, N, M, W = shape
        if N != M or W != 64 or not 0 < N <= 256 or B < 1:
            raise NotImplementedError
        scratch = torch.zeros(64 * (B * N + 4) * (N | 1) + B * (N * N + 64) * 32, dtype=torch.float32)
        plan = self._state["plan"] = (shape, shape[:3], self._state["w"], scratch, B, N)
        return plan

    def forward(self, x, mask):
        plan = self._state.get("plan")
        if plan is None or plan[0] != x.shape:
            plan = self._plan(x.shape)
        _, mask_shape, w, scratch, B, N = plan
        if x.dtype is not torch.float32 or mask.dtype is not torch.bool or mask.shape != mask_shape:
            raise NotImplementedError
        x = x.contiguous()
        y = torch.empty_like(x)
        kernels.trimul(x, mask.contiguous(), w, scratch, y, B, N)
        return y
