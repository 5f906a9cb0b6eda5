// Holds simd.h against the C library. A program of its own, so that it also runs for other CPUs, under emulation.
#include <cmath>
#include <cstdio>
#include <cstring>
#include <vector>

#include "simd.h"
using simd::vec;

int failures = 0;

void expect(bool ok, const char* what, double at) {
    if (!ok && failures++ < 20) printf("%s is wrong at %a\n", what, at);
}

float from_bits(unsigned raw) {
    float x;
    memcpy(&x, &raw, 4);
    return x;
}

template <class Ours, class Exact>
void compare(const char* name, const std::vector<float>& x, Ours ours, Exact exact) {
    std::vector<float> y(x.size());
    simd::each<2>(x.size(), [&](auto j) { simd::store(y.data(), j, ours(simd::load(x.data(), j))); });
    for (size_t i = 0; i < x.size(); i++) {
        double want = exact(double(x[i]));
        float rounded = float(want), ulp = nextafterf(fabsf(rounded), INFINITY) - fabsf(rounded);
        if (!strcmp(name, "sigmoid") && rounded < 0x1p-126f) ulp = 0x1p-126f;  // sigmoid flushes these.
        bool ok = std::isnan(rounded) ? std::isnan(y[i]) : y[i] == rounded || fabs(y[i] - want) <= 4.0 * ulp;
        expect(ok, name, x[i]);
    }
}

#define COMPARE(name, exact) compare(#name, x, [](vec v) { return simd::name(v); }, [](double v) { return exact; })

// Every finite value survives a round trip, and the midpoint of two neighbours goes to the even one.
template <class Narrow>
void round_trip(const char* name, unsigned short infinity) {
    for (unsigned short raw = 0; raw < infinity; raw++) {
        Narrow low{raw}, high{(unsigned short)(raw + 1)}, back;
        float a = simd::broadcast(&low)[0], b = simd::broadcast(&high)[0];
        simd::store_one(&back, simd::splat(-a));
        expect(back.raw == (raw | 0x8000) && a < b, name, a);
        simd::store_one(&back, simd::splat(std::isinf(b) ? b : a + (b - a) / 2));
        expect(back.raw == (std::isinf(b) ? infinity : raw + raw % 2), name, a);
    }
    Narrow nan;
    simd::store_one(&nan, simd::splat(NAN));
    expect(std::isnan(simd::broadcast(&nan)[0]), name, NAN);
}

template <int Step>
void strided_loads() {
    std::vector<float> values(36 * Step + 1);
    for (size_t i = 0; i < values.size(); i++) values[i] = i;
    simd::each(37, [&](auto j) {
        vec v = simd::load(simd::strided(values.data(), Step), j);
        for (int l = 0; l < simd::count(j); l++) expect(v[l] == (j.at + l) * Step, "a strided load", Step);
    });
}

int main() {
    strided_loads<2>(), strided_loads<3>(), strided_loads<4>(), strided_loads<5>();
    std::vector<float> x = {0.0f, -0.0f, 1.0f, -1.0f, INFINITY, -INFINITY, NAN, 88.72f, 88.73f, -103.9f};
    for (unsigned long raw = 0; raw < 1ul << 32; raw += 20011) x.push_back(from_bits(raw));
    for (int i = -50000; i < 50000; i++) x.push_back(i * 1.01e-4f);
    COMPARE(exp, exp(v));
    COMPARE(expm1, expm1(v));
    COMPARE(log, log(v));
    COMPARE(log1p, log1p(v));
    COMPARE(tanh, tanh(v));
    COMPARE(erf, erf(v));
    COMPARE(sin, sin(v));
    COMPARE(cos, cos(v));
    COMPARE(floor, floor(v));
    compare("exp_nonpositive", x, [](vec v) { return simd::exp_nonpositive(-simd::abs(v)); },
            [](double v) { return exp(-fabs(v)); });
    COMPARE(sqrt, sqrt(v));
    COMPARE(rsqrt, 1 / sqrt(v));
    COMPARE(sigmoid, 1 / (1 + exp(-v)));
    round_trip<simd::half>("half", 0x7c00);
    round_trip<simd::bfloat16>("bfloat16", 0x7f80);

    for (long n = 1; n < 100; n++) {
        std::vector<float> values(n), copy(n + 1, 7.0f);
        for (long i = 0; i < n; i++) values[i] = -1.0f - i;
        simd::Sum<4> sum;
        simd::Max<4> max;
        simd::each<4>(n, [&](auto j) {
            vec v = simd::load(values.data(), j);
            sum.add(v, j);
            max.add(v, j);
            simd::stream(copy.data(), j, v);
        });
        expect(sum.result()[0] == -n * (n + 1) / 2 && max.result()[simd::LANES - 1] == -1, "a reduction", n);
        expect(copy[n - 1] == -n && copy[n] == 7, "the tail", n);
    }
    printf("%d lanes, %d failures\n", simd::LANES, failures);
    return failures > 0;
}
