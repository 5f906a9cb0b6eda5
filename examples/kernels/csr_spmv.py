import torch
from kernelqd.runtime import cpp

PARAMS = {"LOG": 6, "MASKED": 0, "PAIRS": 1, "AHEAD": 1, "HARD": 0}
CHOICES = {"LOG": [5, 6, 7], "MASKED": [0, 1], "PAIRS": [0, 1], "AHEAD": [0, 1, 2], "HARD": [0, 1]}
SOURCE = r"""
#include <immintrin.h>
#include <omp.h>
typedef unsigned long u64;
#define INLINE static inline __attribute__((always_inline))
constexpr long L = 1 << LOG, B = 8 * L;
INLINE void two(const int* c, u64& lo, u64& hi) {
#if PAIRS
    asm("movq %2,%1; movl %k1,%k0; shrq $32,%1" : "=r"(lo), "=r"(hi) : "m"(*(const int(*)[2])c) : "cc");
#else
    lo = (unsigned)c[0], hi = (unsigned)c[1];
#endif
}
template <int J> INLINE void put(__m128& a, const float& x) {
    if (J == 0) a = _mm_load_ss(&x);
    else asm("vinsertps %2,%1,%0,%0" : "+x"(a) : "m"(x), "i"(J * 16));
}
template <int J> INLINE void lane(const float* x, const int* c, __m128& a, __m128& b) {
    u64 i, j;
    two(c + J * L, i, j);
    put<J>(a, x[i]), put<J>(b, x[j]);
}
INLINE void quad(const float* x, const int* c, __m128& a, __m128& b) {
    lane<0>(x, c, a, b), lane<1>(x, c, a, b), lane<2>(x, c, a, b), lane<3>(x, c, a, b);
}
// Two steps of all eight substreams.
INLINE void fetch(const float* x, const int* c, __m256& a, __m256& b) {
#if MASKED
    u64 i, j;
    two(c, i, j);
    a = _mm256_set1_ps(x[i]), b = _mm256_set1_ps(x[j]);
    #pragma GCC unroll 8
    for (int n = 1; n < 8; n++) {
        two(c + n * L, i, j);
        __mmask8 m = 1 << n;
        asm("vbroadcastss %1,%0%{%2%}" : "+v"(a) : "m"(x[i]), "Yk"(m));
        asm("vbroadcastss %1,%0%{%2%}" : "+v"(b) : "m"(x[j]), "Yk"(m));
    }
#else
    __m128 p, q, r, s;
    quad(x, c, p, q), quad(x, c + 4 * L, r, s);
    a = _mm256_set_m128(r, p), b = _mm256_set_m128(s, q);
#endif
}
// buf[k][j] becomes the sum of substream j's first k products.
static __attribute__((noinline)) __m256 block(const int* c, const float* v, const float* x, float* buf) {
    __m256 acc = _mm256_setzero_ps();
    const int* pc = c + AHEAD * B;
    const float* pv = v + AHEAD * B;
    #pragma GCC unroll 1
    for (const int* ce = c + L; c < ce; c += 4, v += 4, buf += 32, pc += 32, pv += 32) {
        if (AHEAD) __builtin_prefetch(pc), __builtin_prefetch(pv);
        auto row = [&](int j) { return _mm256_loadu2_m128(v + (j + 4) * L, v + j * L); };
        __m256 r0 = row(0), r1 = row(1), r2 = row(2), r3 = row(3), a, b;
        auto step = [&](int k, __m256 g, __m256 w) { _mm256_store_ps(buf + 8 * k, acc); acc = _mm256_fmadd_ps(g, w, acc); };
        __m256 t = _mm256_unpacklo_ps(r0, r1), u = _mm256_unpacklo_ps(r2, r3);
        fetch(x, c, a, b);
        step(0, a, _mm256_shuffle_ps(t, u, 0x44)), step(1, b, _mm256_shuffle_ps(t, u, 0xee));
        if (AHEAD) __builtin_prefetch(pc + 16), __builtin_prefetch(pv + 16);
        t = _mm256_unpackhi_ps(r0, r1), u = _mm256_unpackhi_ps(r2, r3);
        fetch(x, c + 2, a, b);
        step(2, a, _mm256_shuffle_ps(t, u, 0x44)), step(3, b, _mm256_shuffle_ps(t, u, 0xee));
    }
    return acc;
}
INLINE __m128 four(const float* x, const int* c) {
    u64 i, j;
    __m128 a;
    two(c, i, j), put<0>(a, x[i]), put<1>(a, x[j]);
    two(c + 2, i, j), put<2>(a, x[i]), put<3>(a, x[j]);
    return a;
}
INLINE __m512 gather(const float* x, const int* c) {
    if (HARD) return _mm512_i32gather_ps(_mm512_load_si512(c), x, 4);
    return _mm512_insertf32x8(_mm512_castps256_ps512(_mm256_set_m128(four(x, c + 4), four(x, c))),
                              _mm256_set_m128(four(x, c + 12), four(x, c + 8)), 1);
}
template <int N> INLINE __m512 up(__m512 v, __m512 prev) { return (__m512)_mm512_alignr_epi32((__m512i)v, (__m512i)prev, 16 - N); }

static void share(const int* s, const int* c, const float* v, const float* x, float* y, long first, long last, long stop) {
    constexpr long R = 512;
    alignas(64) float buf[B], tv[B];
    alignas(64) int tc[B], at[R];
    const __m512 zero = _mm512_setzero_ps();
    __m512 top = zero, mass = zero;
    long r = first;
    double open = 0;
    for (long base = s[first]; r < last; base += B) {
        const int* cp = c + base;
        const float* vp = v + base;
        if (long n = stop - base; n < B) {
            __builtin_memset(tc, 0, sizeof tc), __builtin_memset(tv, 0, sizeof tv);
            __builtin_memcpy(tc, cp, n * 4), __builtin_memcpy(tv, vp, n * 4);
            cp = tc, vp = tv;
        }
        __m512 off, prev = _mm512_set1_ps(-(float)open);
        __m512i origin = _mm512_set1_epi32(base);
        float ended = 0;
        long r0 = r, n;
        bool summed = false;
        do {
            // Where the rows that end in this block find their prefixes.
            for (n = 0; n < R;) {
                long left = last - r - n;
                __mmask16 m = left >= 16 ? 0xffff : (1u << left) - 1;
                __builtin_prefetch(s + r + n + 256), __builtin_prefetch(y + r + n + 128, 1);
                __m512i p = _mm512_sub_epi32(_mm512_maskz_loadu_epi32(m, s + r + n + 1), origin);
                m = _mm512_mask_cmplt_epi32_mask(m, p, _mm512_set1_epi32(B));
                p = _mm512_or_si512(_mm512_slli_epi32(p, 3), _mm512_srli_epi32(p, LOG));
                _mm512_store_si512(at + n, _mm512_maskz_and_epi32(m, p, _mm512_set1_epi32(B - 1)));
                if (m != 0xffff) { n += __builtin_popcount(m); break; }
                n += 16;
            }
            if (!summed) {
                off = _mm512_zextps256_ps512(block(cp, vp, x, buf));
                off += up<1>(off, zero), off += up<2>(off, zero), off += up<4>(off, zero);
                top = _mm512_range_ps(top, off, 11);
                off = up<1>(off, zero);
                summed = true;
            }
            __m512 offs = _mm512_shuffle_f32x4(off, off, 0x44);
            for (long i = 0; i < n; i += 16) {
                __mmask16 m = _bzhi_u32(0xffff, n - i < 16 ? n - i : 16);
                __m512 g = gather(buf, at + i) + _mm512_permutexvar_ps(_mm512_load_si512(at + i), offs);
                __m512 d = _mm512_maskz_sub_ps(m, g, up<1>(g, prev));
                _mm512_mask_storeu_ps(y + r + i, m, d);
                prev = g;
                top = _mm512_range_ps(top, g, 11);
                mass += _mm512_abs_ps(d);
            }
            if (n) ended = _mm512_permutexvar_ps(_mm512_set1_epi32(n - 1), prev)[0];
            r += n;
        } while (n == R);
        open = r > r0 ? (double)off[8] - ended : open + off[8];
    }
    // Redo directly if something is not finite, or the prefixes dwarf the results.
    float total = _mm512_reduce_add_ps(mass);
    if (total < 3e38f && _mm512_reduce_max_ps(top) <= 200.0 * total / (last - first)) return;
    for (r = first; r < last; r++) {
        double sum = 0;
        for (long i = s[r]; i < s[r + 1]; i++) sum += (double)v[i] * x[c[i]];
        y[r] = sum;
    }
}

extern "C" void spmv(const int* s, const int* c, const float* v, const float* x, float* y, long rows) {
    if (!s[rows]) { __builtin_memset(y, 0, rows * 4); return; }
    if (s[rows] + rows < 4096) { if (rows) share(s, c, v, x, y, 0, rows, s[rows]); return; }
    // Threads work in pairs, from the two ends of a range of chunks, until they meet.
    constexpr long CHUNKS = 20;
    struct alignas(64) { int n; } taken[32];
    int threads = omp_get_max_threads() < 64 ? omp_get_max_threads() : 64;
    for (int i = 0; i < (threads + 1) / 2; i++) taken[i].n = 0;
    #pragma omp parallel num_threads(threads)
    {
        long t = omp_get_thread_num(), n = (omp_get_num_threads() + 1) / 2 * CHUNKS;
        for (long k = 0; __atomic_fetch_add(&taken[t / 2].n, 1, __ATOMIC_RELAXED) < CHUNKS; k++) {
            long i = t / 2 * CHUNKS + (t & 1 ? CHUNKS - 1 - k : k);
            long first = rows * i / n, last = rows * (i + 1) / n;
            if (first < last) share(s, c, v, x, y, first, last, s[rows]);
        }
    }
}
"""
spmv = cpp(SOURCE, defines=PARAMS).spmv
i32, f32, empty = torch.int32, torch.float32, torch.empty


class ModelNew(torch.nn.Module):
    def forward(self, starts, columns, values, x):
        if starts.dtype is not i32 or columns.dtype is not i32 or values.dtype is not f32 or x.dtype is not f32 or x.ndim != 1:
            raise NotImplementedError
        rows = starts.numel() - 1
        y = empty(rows, dtype=f32)
        spmv(starts.contiguous(), columns.contiguous(), values.contiguous(), x.contiguous(), y, rows)
        return y
