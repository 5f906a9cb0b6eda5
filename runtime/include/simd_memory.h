// Part of simd.h: loads and stores of float, half, bfloat16 and bool, at any alignment.
#pragma once

namespace simd {
namespace detail {

typedef unsigned short shorts __attribute__((vector_size(LANES * 2)));
typedef signed char bytes __attribute__((vector_size(LANES)));

float* allocate(unsigned long alignment, unsigned long size) asm("aligned_alloc");

template <class Vector>
SIMD_INLINE Vector read(const void* p) {
    Vector v;
    __builtin_memcpy(&v, p, sizeof v);
    return v;
}

template <class Vector>
SIMD_INLINE void write(void* p, Vector v) { __builtin_memcpy(p, &v, sizeof v); }

}  // namespace detail

SIMD_INLINE vec load(const float* p) { return detail::read<vec>(p); }
SIMD_INLINE void store(float* p, vec v) { detail::write(p, v); }

SIMD_INLINE mask load(const bool* p) { return __builtin_convertvector(detail::read<detail::bytes>(p), mask) != 0; }
SIMD_INLINE void store(bool* p, mask m) { detail::write(p, __builtin_convertvector(m & 1, detail::bytes)); }

// 64-bit integers as floats, which is exact up to 2^24.
SIMD_INLINE vec load(const long* p) {
    vec v;
    for (int i = 0; i < LANES; i++) v[i] = float(p[i]);
    return v;
}

SIMD_INLINE vec load(const bfloat16* p) {
    return vec(__builtin_convertvector(detail::read<detail::shorts>(p), bits) << 16);
}

SIMD_INLINE void store(bfloat16* p, vec v) {
    bits rounded = bits(v) + 0x7fff + (bits(v) >> 16 & 1);
    rounded = v == v ? rounded : bits(splat(QNAN));
    detail::write(p, __builtin_convertvector(rounded >> 16, detail::shorts));
}

SIMD_INLINE vec load(const half* p) {
    auto raw = detail::read<detail::shorts>(p);
#if SIMD_AVX && defined(__F16C__)
    vec v;
    asm("vcvtph2ps %1, %0" : "=v"(v) : "v"(raw));
    return v;
#else
    bits h = __builtin_convertvector(raw, bits), body = (h & 0x7fff) << 13;
    bits size = body >= 0x7c00u << 13 ? body | 0x7f800000 : bits(vec(body) * 0x1p112f);
    return vec(size | (h & 0x8000) << 16);
#endif
}

SIMD_INLINE void store(half* p, vec v) {
#if SIMD_AVX && defined(__F16C__)
    detail::shorts raw;
    asm("vcvtps2ph $0, %1, %0" : "=v"(raw) : "v"(v));
    detail::write(p, raw);
#else
    bits size = bits(v) & 0x7fffffff;
    bits normal = (size - (112u << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    bits tiny = bits(vec(size) + 0.5f) - bits(splat(0.5f));  // The addition rounds at a subnormal's last place.
    bits h = size < 113u << 23 ? tiny : normal;
    h = size >= 143u << 23 ? bits{} + 0x7c00 : h;
    h = v == v ? h : bits{} + 0x7e00;
    detail::write(p, __builtin_convertvector(h | (bits(v) >> 16 & 0x8000), detail::shorts));
#endif
}

template <class Element>
SIMD_INLINE auto load(const Element* p, Whole j) { return load(p + j.at); }

template <class Element, class Vector>
SIMD_INLINE void store(Element* p, Whole j, Vector v) { store(p + j.at, v); }

// Lanes past the end are read as zero and are not written.
template <class Element>
SIMD_INLINE auto load(const Element* p, Part j) {
    if (j.count == LANES) return load(p + j.at);
    Element copy[LANES] = {};
    __builtin_memcpy(copy, p + j.at, j.count % unsigned(LANES) * sizeof(Element));
    return load(copy);
}

template <class Element, class Vector>
SIMD_INLINE void store(Element* p, Part j, Vector v) {
    if (j.count == LANES) return store(p + j.at, v);
    Element copy[LANES];
    store(copy, v);
    __builtin_memcpy(p + j.at, copy, j.count % unsigned(LANES) * sizeof(Element));
}

#if SIMD_AVX512
SIMD_INLINE vec load(const float* p, Part j) {
    return __builtin_ia32_loadups512_mask(p + j.at, vec{}, (1u << j.count) - 1);
}
SIMD_INLINE void store(float* p, Part j, vec v) { __builtin_ia32_storeups512_mask(p + j.at, v, (1u << j.count) - 1); }
#endif

// One element in every lane, and the first lane back to memory.
SIMD_INLINE vec broadcast(const float* p) { return splat(*p); }
SIMD_INLINE mask broadcast(const bool* p) { return mask{} - int(*p); }
template <class Element>
SIMD_INLINE vec broadcast(const Element* p) { return splat(load(p, Part{0, 1})[0]); }

SIMD_INLINE void store_one(float* p, vec v) { *p = v[0]; }
template <class Element, class Vector>
SIMD_INLINE void store_one(Element* p, Vector v) { store(p, Part{0, 1}, v); }

// A store that goes past the caches, where the CPU has one and the address is aligned. Call fence() afterwards.
template <class Element, class Position, class Vector>
SIMD_INLINE void stream(Element* p, Position j, Vector v) { store(p, j, v); }

#if SIMD_AVX
SIMD_INLINE void stream(float* p, Whole j, vec v) {
    if ((unsigned long)(p + j.at) % sizeof v) return store(p, j, v);
    asm("vmovntps %1, %0" : "=m"(*(vec*)(p + j.at)) : "v"(v));
}
SIMD_INLINE void fence() { asm volatile("sfence" ::: "memory"); }
#else
SIMD_INLINE void fence() {}
#endif

// Asks for the cache line at a position. An address past the end of a tensor is harmless.
template <class Element, class Position>
SIMD_INLINE void prefetch(const Element* p, Position j) { __builtin_prefetch(p + j.at); }

// Aligned working memory that lives until the end of its scope, and is used as a pointer.
struct Scratch {
    float* const data;
    explicit Scratch(long n) : data(detail::allocate(64, ceil_div(n + 1, 16) * 64)) {}
    Scratch(const Scratch&) = delete;
    ~Scratch() { __builtin_free(data); }
    operator float*() const { return data; }
};

template <class Position>
SIMD_INLINE vec load(const Scratch& s, Position j) { return load(s.data + j.at); }
template <class Position>
SIMD_INLINE void store(const Scratch& s, Position j, vec v) { store(s.data + j.at, v); }

}  // namespace simd
