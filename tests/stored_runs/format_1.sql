-- A real run of format 1, with a scripted model: sqlite3 store.sqlite .dump. Never edit it.
PRAGMA application_id = 1802593329;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE "calls" (
   "id" INTEGER PRIMARY KEY,
   "purpose" TEXT,
   "model" TEXT,
   "about" TEXT,
   "prompt_tokens" INTEGER,
   "reply_tokens" INTEGER,
   "usd" REAL,
   "is_cut" INTEGER,
   "is_used" INTEGER,
   "error" TEXT,
   "reply" TEXT,
   "prompt" TEXT
);
INSERT INTO "calls" VALUES(1,'plan','command','{"open": [], "closed": [], "children": 0, "left": 3, "is_second": false}',4502,47,NULL,0,1,NULL,'Use PyTorch''s own call.
```python
import torch


class ModelNew(torch.nn.LayerNorm):
    def __init__(self):
        super().__init__(8)
```
','You are a kernel engineer, in a search for the fastest right implementation of a PyTorch operator. You cannot run code.
What to do this time stands at the end.

# The task

```python
import torch


class Model(torch.nn.LayerNorm):
    def __init__(self):
        torch.nn.Module.__init__(self)
        self.normalized_shape = (8,)
        self.eps = 1e-05
        self.elementwise_affine = True
        self.weight = torch.nn.Parameter(torch.zeros((8,), dtype=torch.float32))
        self.bias = torch.nn.Parameter(torch.zeros((8,), dtype=torch.float32))


size0 = 5


def get_inputs():
    return [
        torch.randn(size0, 8).add(-0.334593),
    ]
```

It runs on: AMD EPYC, AVX2, 2 threads. Core: znver3. Caches: L1 32K, L2 512K, L3 32768K. Extensions: fma avx f16c avx2. Compiler: g++ (Debian 12.2.0-14+deb12u1) 12.2.0. Measured peaks of all threads together: 190 GFLOP/s in float32, 40 GB/s from memory.
A call of `forward` is timed, Python included, at the task''s sizes, in eval mode without gradients.
The timed inputs come from many fresh draws of `get_inputs()`. A file is measured with the `PARAMS` that it shows. The machine''s speed drifts, so
compare speed-ups, which are measured beside PyTorch, and not microseconds.

# The rules

- Write one Python file that defines `ModelNew`, with the constructor and `forward` arguments of `Model`. It cannot
  import the task.
- Create the same weights as `Model`, under the same names. They are then overwritten with random values of about the same size. To pack or
  fold weights, define `prepare(self)`: it runs after each such load, is not timed, and must leave the weights as
  they are.
- Every element of the result is compared with a float64 run of `Model`, and may be a few times further from it than
  `Model` itself is. Another order of summation passes. Lower precision and rough approximations do not,
  but only the result counts: a rough pass that provably narrows down what is then computed in full is fine.
  Integer results must be equal, but a near tie in an argmax, a top-k or a comparison may go either way:
  one within about three times the rounding error of `Model`''s own values.
- It is also run on negative inputs, on inputs scaled by 0.001 and by 100, on strided inputs and with other values
  (1, primes, larger) for each size that shapes an input, constructor arguments included. Be right there too. NaNs and infinities among the inputs
  matter only if the task draws them. On a shape, stride or dtype that you do not handle, and only then, raise
  `NotImplementedError`.
- Leave inputs as they are, and return new tensors from each call. Inputs never repeat, so caching results is useless.
- `PARAMS` and `CHOICES` declare values that are tuned for you afterwards; `allowed(params)` may rule combinations
  out. You may call PyTorch for whatever it already does well.

Write C++17 for this CPU, inline in the Python file, as in this example for `torch.softmax(x * scale, -1)`:

```python
import torch
from kernelqd.runtime import cpp

PARAMS = {"UNROLL": 4}
CHOICES = {"UNROLL": [1, 2, 4]}
SOURCE = r"""
#include "simd.h"
using namespace simd;

extern "C" void softmax(const float* all_x, float* all_y, long rows, long cols, float scale) {
    #pragma omp parallel for schedule(static)
    for (long i = 0; i < rows; i++) {
        const float* x = all_x + i * cols;
        float* y = all_y + i * cols;
        Max<UNROLL> largest;
        each<UNROLL>(cols, [&](auto j) { largest.add(load(x, j) * scale, j); });
        vec top = largest.result();
        Sum<UNROLL> total;
        each<UNROLL>(cols, [&](auto j) {
            vec e = exp(load(x, j) * scale - top);
            store(y, j, e);
            total.add(e, j);
        });
        vec inverse = 1.0f / total.result();
        each<UNROLL>(cols, [&](auto j) { store(y, j, load(y, j) * inverse); });
    }
}
"""
kernels = cpp(SOURCE, defines=PARAMS)


class ModelNew(torch.nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.scale = scale

    def forward(self, x):
        if x.dtype != torch.float32 or x.ndim != 2:
            raise NotImplementedError
        x = x.contiguous()
        y = torch.empty_like(x)
        kernels.softmax(x, y, *x.shape, self.scale)
        return y
```

Each `extern "C"` function is an attribute of `kernels`. A pointer takes a tensor (or None), and nothing checks its
dtype or strides. Numbers take Python numbers, and a function may return one. PARAMS arrive as macros. The flags are
`-O3 -march=native -fopenmp`, without `-ffast-math`. Use OpenMP for threads. PyTorch''s C++ headers, BLAS and
`torch.compile` are not available. The C++ standard library and `<immintrin.h>` are, but each slows the build.

`simd.h` is optional. In namespace `simd` it has:

- `vec`, a GCC vector of `LANES` floats: `+ - * /` and comparisons work on it, also against a `float` (write `2.0f`,
  not `2.0`), and `v[i]` is a lane. It casts to and from the intrinsics'' type of its size.
  Comparisons give a `mask`. `splat(float)`, `select(mask, vec, vec)`, `INF`, `QNAN`.
- `load(p)`, `store(p, v)` for a whole vector at any alignment, where `p` points to `float`, `half` or `bfloat16`
  (converted to and from float) or to `bool` (a `mask`). `broadcast(p)` and `store_one(p, v)` for one element.
- `each<N>(n, body)` and `each<N>(begin, end, body)`, which call `body(j)` for each vector''s position, unrolled N
  times. `load(p, j)`, `store(p, j, v)`, `prefetch(p, j)` and `stream(p, j, v)` (past the caches; call `fence()`
  afterwards) handle the tail, whose missing lanes read as zero. `j.at` is the index of the first lane.
- `Sum<N>`, `Max<N>`, `Min<N>`: `.add(v, j)` ignores the missing lanes, and `.result()` is a `vec` with the answer in
  every lane. `across_lanes<Adding>(v)`, and likewise `Largest` and `Smallest`, reduce one vector that way.
- `Scan<Adding>`: `.add(v, j)` gives the running sum in each lane. `position(j)` is each lane''s index, as a `vec`.
  `strided(p, step)` stands for `p` in a load or a store, and `load(p, j, mask)` reads only some lanes. Integers of 8, 32
  and 64 bits load as floats.
- On `vec` only, within 4 ulp: `exp expm1 log log1p tanh erf sigmoid sin cos sqrt rsqrt abs floor copysign maximum minimum`,
  and `exp_nonpositive`, which is a third shorter. For a
  `float`, write `exp(splat(x))[0]` or `__builtin_expf(x)`. `exp` takes 14 to 20 instructions and `log` 25; `sigmoid`
  is `exp` and a division, `tanh` 22 instructions and a division, and `erf` 35.
- `Scratch s(n)`: n aligned floats from the heap until the end of the scope (make one in each thread), used as a `float*`; `Buffer<T>` for other types. `min(a, b)`, `max(a, b)` and `ceil_div(a, b)`,
  on `long` only.

`simd_product.h` includes it, and adds the tiles that synthesised kernels use, which reach 75 to 90% of the FMA peak.
With `using Tiling = Product<ROWS, VECTORS, DEEP>`, `Tiling::Blocks` cuts a result into blocks, and a thread''s
`Tiling::Sums sums(blocks, depth)` computes one by `sums.multiply(top, bottom, begin, end, depth, left, right)`, after which
`sums.row(i)` holds row i. `left(i, j)` and `right(k, j)` are lambdas that give a `vec` of row i or k, so any pointwise
work can go into them; `transposed(f)` takes a lambda over the other index; `right` may also point to weights packed as
[panel][depth][Tiling::width]. `Attention<VECTORS, KEYS>` does the same for a block of queries, with an online softmax.

A call is timed in a loop with warm caches, and each thread is bound to its own core.

Kernels are kept in cells named memory/compute/parallelism, which are read from the compiled code and the run:

- memory: scalar; vector; streamed (vector loops that prefetch or store past the caches); register-tiled (an inner
  loop that multiplies into six or more accumulators and reuses what it loads).
- compute: library (PyTorch calls alone); mixed (own functions and PyTorch calls); staged (several launches of own
  functions); fused (one launch).
- parallelism: serial; static; dynamic (a dynamic or guided schedule); cooperative (barriers or atomics inside a parallel region).

# The roofline

At size0=5, inputs, weights and outputs take 0.00 MB. At the machine''s peaks that is 0.0 us, set by so little work that the call itself matters more.
Other arithmetic, such as exponentials, is not counted in this bound.

# Candidate 1, the best so far

```python
import torch
from kernelqd.runtime import cpp

PARAMS = {}
CHOICES = {
}
SOURCE = r"""
#include "simd.h"
using namespace simd;

extern "C" void fused_rows(const float* all_input, const float* weight, const float* bias, float* all_out,
                           long rows) {
    constexpr long cols = 8;
    #pragma omp parallel for schedule(static) if (rows * cols > 10000)
    for (long i = 0; i < rows; i++) {
        const float* input = all_input + i * cols;
        float* out = all_out + i * cols;

        Sum<> running_sum;
        each(cols, [&](auto j) { running_sum.add(load(input, j), j); });
        vec row_sum = running_sum.result();
        vec t = row_sum * (1.0f / 8.0f);

        Sum<> running_sum1;
        each(cols, [&](auto j) {
            vec t1 = load(input, j) - t;
            running_sum1.add(t1 * t1, j);
        });
        vec row_sum1 = running_sum1.result();
        vec t2 = rsqrt(row_sum1 * (1.0f / 8.0f) + 1e-05f);

        each(cols, [&](auto j) {
            vec t3 = (load(input, j) - t) * t2 * load(weight, j) + load(bias, j);
            store(out, j, t3);
        });
    }
}
"""
kernels = cpp(SOURCE, defines=PARAMS)


def checked(weight, shape, dtype):
    if weight.shape != shape or weight.dtype != dtype or not weight.is_cpu:
        raise NotImplementedError
    return weight.contiguous()


class ModelNew(torch.nn.LayerNorm):
    def __init__(self):
        torch.nn.Module.__init__(self)
        self.normalized_shape = (8,)
        self.eps = 1e-05
        self.elementwise_affine = True
        self.weight = torch.nn.Parameter(torch.zeros((8,), dtype=torch.float32))
        self.bias = torch.nn.Parameter(torch.zeros((8,), dtype=torch.float32))

    def prepare(self):
        weight = checked(self.weight, (8,), torch.float32)
        bias = checked(self.bias, (8,), torch.float32)
        self.prepared = (weight, bias)

    def forward(self, input):
        (weight, bias) = self.prepared
        if input.ndim != 2:
            raise NotImplementedError
        size0, _ = input.shape
        if input.shape != (size0, 8) or not input.numel() or input.dtype != torch.float32 or not input.is_cpu:
            raise NotImplementedError
        input = input.contiguous()
        out = torch.empty_like(input)
        kernels.fused_rows(input, weight, bias, out, size0)
        return out
```

Its cell is vector/fused/static.
At size0=5 a call takes 6.4 us, 1.71x the speed of PyTorch eager.
Reading the inputs, writing the outputs and doing the reference''s matrix products at the machine''s peaks would take 0% of that time.
Its own functions (fused_rows; 1 launched in a call) take 15% of the time.
Its error may be about 4e-06 of (|element| + the mean |element|) on the task''s inputs.

Empty or weak cells next to the best: streamed/fused/static (empty), register-tiled/fused/static (empty), vector/mixed/static (empty), vector/staged/static (empty), vector/fused/dynamic (empty), vector/fused/cooperative (empty).
They may suggest a strategy. Filling one is worth nothing unless it can lead to a faster kernel.

# Your reply

This time you are the planner, and write no code. The plan is a tree of strategies. At the top stand design families,
which differ in their algorithm or layout. Below each stand refinements, which start from their parent''s best kernel once
it has closed. Every strategy, a family too, is carried out as one working kernel, by an engineer who sees the task, the
rules, the kernel to start from, the best so far, and the intents of that strategy and its ancestors, but nothing else of this page. It gets
attempts and repairs until it stops gaining. A step that is slower, but makes a faster one possible, is welcome: give it
its true, low prediction and put the faster one below it.

Build the plan: two to four families, and the refinements that you can already foresee.
3 evaluations are left, and a strategy takes about 8. The most promising are worked on first.

Reason briefly, then end with one ```json block that lists your edits:

```json
[
  {"op": "insert", "id": "a", "parent": null, "title": "...", "intent": "...", "cell": "vector/fused/static", "difficulty": 2, "predicted": 1.5, "priority": 0.7, "start": null},
  {"op": "insert", "id": "b", "parent": "a", "title": "...", "intent": "...", "cell": "streamed/fused/static", "difficulty": 3, "predicted": 2.0, "priority": 0.6}
]
```

- `id`, in an insert, is a name of your own, for later edits of this reply. `parent` is such a name or null for a family.
- `title`: a few words. `intent`: what to do and why it gains, concretely, in at most 150 words. `cell`: where the kernel should land.
- `predicted`: the speed-up over PyTorch eager that this strategy''s own kernel will measure. Your record is kept, and corrects later ones.
- `difficulty`: from 1, right at the first attempt, to 5. `priority`: from 0 to 1, for what the prediction does not say.
- `start`: the number of a right candidate to start from. Without it a refinement starts from its parent''s best, and a family from a blank page.
- At most 24 strategies may be open. If any edit is invalid, none is applied.
');
INSERT INTO "calls" VALUES(2,'mutate','command','{"order": {"kind": "rewrite", "model": "command", "parents": [1], "base": 1.712429773380147, "island": 0, "contrast": [], "target": null, "hints": [], "strategy": null, "steps": [], "attempts": []}, "prompt": 1}',4247,47,NULL,0,1,NULL,'Use PyTorch''s own call.
```python
import torch


class ModelNew(torch.nn.LayerNorm):
    def __init__(self):
        super().__init__(8)
```
','You are a kernel engineer, in a search for the fastest right implementation of a PyTorch operator. You cannot run code.
What to do this time stands at the end.

# The task

```python
import torch


class Model(torch.nn.LayerNorm):
    def __init__(self):
        torch.nn.Module.__init__(self)
        self.normalized_shape = (8,)
        self.eps = 1e-05
        self.elementwise_affine = True
        self.weight = torch.nn.Parameter(torch.zeros((8,), dtype=torch.float32))
        self.bias = torch.nn.Parameter(torch.zeros((8,), dtype=torch.float32))


size0 = 5


def get_inputs():
    return [
        torch.randn(size0, 8).add(-0.334593),
    ]
```

It runs on: AMD EPYC, AVX2, 2 threads. Core: znver3. Caches: L1 32K, L2 512K, L3 32768K. Extensions: fma avx f16c avx2. Compiler: g++ (Debian 12.2.0-14+deb12u1) 12.2.0. Measured peaks of all threads together: 190 GFLOP/s in float32, 40 GB/s from memory.
A call of `forward` is timed, Python included, at the task''s sizes, in eval mode without gradients.
The timed inputs come from many fresh draws of `get_inputs()`. A file is measured with the `PARAMS` that it shows. The machine''s speed drifts, so
compare speed-ups, which are measured beside PyTorch, and not microseconds.

# The rules

- Write one Python file that defines `ModelNew`, with the constructor and `forward` arguments of `Model`. It cannot
  import the task.
- Create the same weights as `Model`, under the same names. They are then overwritten with random values of about the same size. To pack or
  fold weights, define `prepare(self)`: it runs after each such load, is not timed, and must leave the weights as
  they are.
- Every element of the result is compared with a float64 run of `Model`, and may be a few times further from it than
  `Model` itself is. Another order of summation passes. Lower precision and rough approximations do not,
  but only the result counts: a rough pass that provably narrows down what is then computed in full is fine.
  Integer results must be equal, but a near tie in an argmax, a top-k or a comparison may go either way:
  one within about three times the rounding error of `Model`''s own values.
- It is also run on negative inputs, on inputs scaled by 0.001 and by 100, on strided inputs and with other values
  (1, primes, larger) for each size that shapes an input, constructor arguments included. Be right there too. NaNs and infinities among the inputs
  matter only if the task draws them. On a shape, stride or dtype that you do not handle, and only then, raise
  `NotImplementedError`.
- Leave inputs as they are, and return new tensors from each call. Inputs never repeat, so caching results is useless.
- `PARAMS` and `CHOICES` declare values that are tuned for you afterwards; `allowed(params)` may rule combinations
  out. You may call PyTorch for whatever it already does well.

Write C++17 for this CPU, inline in the Python file, as in this example for `torch.softmax(x * scale, -1)`:

```python
import torch
from kernelqd.runtime import cpp

PARAMS = {"UNROLL": 4}
CHOICES = {"UNROLL": [1, 2, 4]}
SOURCE = r"""
#include "simd.h"
using namespace simd;

extern "C" void softmax(const float* all_x, float* all_y, long rows, long cols, float scale) {
    #pragma omp parallel for schedule(static)
    for (long i = 0; i < rows; i++) {
        const float* x = all_x + i * cols;
        float* y = all_y + i * cols;
        Max<UNROLL> largest;
        each<UNROLL>(cols, [&](auto j) { largest.add(load(x, j) * scale, j); });
        vec top = largest.result();
        Sum<UNROLL> total;
        each<UNROLL>(cols, [&](auto j) {
            vec e = exp(load(x, j) * scale - top);
            store(y, j, e);
            total.add(e, j);
        });
        vec inverse = 1.0f / total.result();
        each<UNROLL>(cols, [&](auto j) { store(y, j, load(y, j) * inverse); });
    }
}
"""
kernels = cpp(SOURCE, defines=PARAMS)


class ModelNew(torch.nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.scale = scale

    def forward(self, x):
        if x.dtype != torch.float32 or x.ndim != 2:
            raise NotImplementedError
        x = x.contiguous()
        y = torch.empty_like(x)
        kernels.softmax(x, y, *x.shape, self.scale)
        return y
```

Each `extern "C"` function is an attribute of `kernels`. A pointer takes a tensor (or None), and nothing checks its
dtype or strides. Numbers take Python numbers, and a function may return one. PARAMS arrive as macros. The flags are
`-O3 -march=native -fopenmp`, without `-ffast-math`. Use OpenMP for threads. PyTorch''s C++ headers, BLAS and
`torch.compile` are not available. The C++ standard library and `<immintrin.h>` are, but each slows the build.

`simd.h` is optional. In namespace `simd` it has:

- `vec`, a GCC vector of `LANES` floats: `+ - * /` and comparisons work on it, also against a `float` (write `2.0f`,
  not `2.0`), and `v[i]` is a lane. It casts to and from the intrinsics'' type of its size.
  Comparisons give a `mask`. `splat(float)`, `select(mask, vec, vec)`, `INF`, `QNAN`.
- `load(p)`, `store(p, v)` for a whole vector at any alignment, where `p` points to `float`, `half` or `bfloat16`
  (converted to and from float) or to `bool` (a `mask`). `broadcast(p)` and `store_one(p, v)` for one element.
- `each<N>(n, body)` and `each<N>(begin, end, body)`, which call `body(j)` for each vector''s position, unrolled N
  times. `load(p, j)`, `store(p, j, v)`, `prefetch(p, j)` and `stream(p, j, v)` (past the caches; call `fence()`
  afterwards) handle the tail, whose missing lanes read as zero. `j.at` is the index of the first lane.
- `Sum<N>`, `Max<N>`, `Min<N>`: `.add(v, j)` ignores the missing lanes, and `.result()` is a `vec` with the answer in
  every lane. `across_lanes<Adding>(v)`, and likewise `Largest` and `Smallest`, reduce one vector that way.
- `Scan<Adding>`: `.add(v, j)` gives the running sum in each lane. `position(j)` is each lane''s index, as a `vec`.
  `strided(p, step)` stands for `p` in a load or a store, and `load(p, j, mask)` reads only some lanes. Integers of 8, 32
  and 64 bits load as floats.
- On `vec` only, within 4 ulp: `exp expm1 log log1p tanh erf sigmoid sin cos sqrt rsqrt abs floor copysign maximum minimum`,
  and `exp_nonpositive`, which is a third shorter. For a
  `float`, write `exp(splat(x))[0]` or `__builtin_expf(x)`. `exp` takes 14 to 20 instructions and `log` 25; `sigmoid`
  is `exp` and a division, `tanh` 22 instructions and a division, and `erf` 35.
- `Scratch s(n)`: n aligned floats from the heap until the end of the scope (make one in each thread), used as a `float*`; `Buffer<T>` for other types. `min(a, b)`, `max(a, b)` and `ceil_div(a, b)`,
  on `long` only.

`simd_product.h` includes it, and adds the tiles that synthesised kernels use, which reach 75 to 90% of the FMA peak.
With `using Tiling = Product<ROWS, VECTORS, DEEP>`, `Tiling::Blocks` cuts a result into blocks, and a thread''s
`Tiling::Sums sums(blocks, depth)` computes one by `sums.multiply(top, bottom, begin, end, depth, left, right)`, after which
`sums.row(i)` holds row i. `left(i, j)` and `right(k, j)` are lambdas that give a `vec` of row i or k, so any pointwise
work can go into them; `transposed(f)` takes a lambda over the other index; `right` may also point to weights packed as
[panel][depth][Tiling::width]. `Attention<VECTORS, KEYS>` does the same for a block of queries, with an online softmax.

A call is timed in a loop with warm caches, and each thread is bound to its own core.

Kernels are kept in cells named memory/compute/parallelism, which are read from the compiled code and the run:

- memory: scalar; vector; streamed (vector loops that prefetch or store past the caches); register-tiled (an inner
  loop that multiplies into six or more accumulators and reuses what it loads).
- compute: library (PyTorch calls alone); mixed (own functions and PyTorch calls); staged (several launches of own
  functions); fused (one launch).
- parallelism: serial; static; dynamic (a dynamic or guided schedule); cooperative (barriers or atomics inside a parallel region).

# Advice: philosophy

First remove work, then move less memory, then keep the vector units full. One large, well-founded change beats several
small ones; differences under 3% are lost in the noise. Keep the file short enough to review.

# Advice: strategies

- Simplify the mathematics: fold constants and weights in `prepare`, skip what the output does not need, and do not
  compute a value twice.
- Read each input once. Keep intermediate results in registers or in a buffer that fits L1, never in a new tensor.
- For matrix products, pack weights into panels and keep a tile of sums in registers.
- Use several independent accumulators, or work on several rows at once, where one result waits for the last.
- While a row is worked on in cache, prefetch the next.
- Give each thread one large share of the work, in a single parallel region. Below about 10 us, use one thread and keep
  the Python in `forward` to a minimum.

# Advice: pitfalls

- Tails: sizes are not multiples of the vector width or the tile, and may be 1.
- Subtract the maximum before `exp`. Do not take a variance as the mean of squares less the squared mean.
- An integer index times a stride can pass 2^31: use `long`.
- Stores that go past the caches are slower unless the output is larger than the last cache.

# Advice: analysis

Estimate the bytes that must move and the vector instructions for each element, and compare both with the measured
time. Near the machine''s bound, only less work helps. Far below it, look for scalar code, a chain of dependent
instructions, idle threads, or time spent in PyTorch calls.

# Candidate 1, the file to start from

```python
import torch
from kernelqd.runtime import cpp

PARAMS = {}
CHOICES = {
}
SOURCE = r"""
#include "simd.h"
using namespace simd;

extern "C" void fused_rows(const float* all_input, const float* weight, const float* bias, float* all_out,
                           long rows) {
    constexpr long cols = 8;
    #pragma omp parallel for schedule(static) if (rows * cols > 10000)
    for (long i = 0; i < rows; i++) {
        const float* input = all_input + i * cols;
        float* out = all_out + i * cols;

        Sum<> running_sum;
        each(cols, [&](auto j) { running_sum.add(load(input, j), j); });
        vec row_sum = running_sum.result();
        vec t = row_sum * (1.0f / 8.0f);

        Sum<> running_sum1;
        each(cols, [&](auto j) {
            vec t1 = load(input, j) - t;
            running_sum1.add(t1 * t1, j);
        });
        vec row_sum1 = running_sum1.result();
        vec t2 = rsqrt(row_sum1 * (1.0f / 8.0f) + 1e-05f);

        each(cols, [&](auto j) {
            vec t3 = (load(input, j) - t) * t2 * load(weight, j) + load(bias, j);
            store(out, j, t3);
        });
    }
}
"""
kernels = cpp(SOURCE, defines=PARAMS)


def checked(weight, shape, dtype):
    if weight.shape != shape or weight.dtype != dtype or not weight.is_cpu:
        raise NotImplementedError
    return weight.contiguous()


class ModelNew(torch.nn.LayerNorm):
    def __init__(self):
        torch.nn.Module.__init__(self)
        self.normalized_shape = (8,)
        self.eps = 1e-05
        self.elementwise_affine = True
        self.weight = torch.nn.Parameter(torch.zeros((8,), dtype=torch.float32))
        self.bias = torch.nn.Parameter(torch.zeros((8,), dtype=torch.float32))

    def prepare(self):
        weight = checked(self.weight, (8,), torch.float32)
        bias = checked(self.bias, (8,), torch.float32)
        self.prepared = (weight, bias)

    def forward(self, input):
        (weight, bias) = self.prepared
        if input.ndim != 2:
            raise NotImplementedError
        size0, _ = input.shape
        if input.shape != (size0, 8) or not input.numel() or input.dtype != torch.float32 or not input.is_cpu:
            raise NotImplementedError
        input = input.contiguous()
        out = torch.empty_like(input)
        kernels.fused_rows(input, weight, bias, out, size0)
        return out
```

It is right. Its cell is vector/fused/static.
At size0=5 a call takes 6.4 us, 1.71x the speed of PyTorch eager.
Reading the inputs, writing the outputs and doing the reference''s matrix products at the machine''s peaks would take 0% of that time.
Its own functions (fused_rows; 1 launched in a call) take 15% of the time.
Its error may be about 4e-06 of (|element| + the mean |element|) on the task''s inputs.

# Your reply

Make candidate 1 faster, with any new structure that it needs.
Its likely bottleneck: call overhead.

Begin with one sentence that says what you do and why it is faster.
Then give the whole file in one ```python block.
');
INSERT INTO "calls" VALUES(3,'mutate','command','{"order": {"kind": "write", "model": "command", "parents": [], "base": 1.712429773380147, "island": 0, "contrast": [1], "target": null, "hints": [], "strategy": null, "steps": [], "attempts": []}, "prompt": 1}',4300,47,NULL,0,1,NULL,'Use PyTorch''s own call.
```python
import torch


class ModelNew(torch.nn.LayerNorm):
    def __init__(self):
        super().__init__(8)
```
','You are a kernel engineer, in a search for the fastest right implementation of a PyTorch operator. You cannot run code.
What to do this time stands at the end.

# The task

```python
import torch


class Model(torch.nn.LayerNorm):
    def __init__(self):
        torch.nn.Module.__init__(self)
        self.normalized_shape = (8,)
        self.eps = 1e-05
        self.elementwise_affine = True
        self.weight = torch.nn.Parameter(torch.zeros((8,), dtype=torch.float32))
        self.bias = torch.nn.Parameter(torch.zeros((8,), dtype=torch.float32))


size0 = 5


def get_inputs():
    return [
        torch.randn(size0, 8).add(-0.334593),
    ]
```

It runs on: AMD EPYC, AVX2, 2 threads. Core: znver3. Caches: L1 32K, L2 512K, L3 32768K. Extensions: fma avx f16c avx2. Compiler: g++ (Debian 12.2.0-14+deb12u1) 12.2.0. Measured peaks of all threads together: 190 GFLOP/s in float32, 40 GB/s from memory.
A call of `forward` is timed, Python included, at the task''s sizes, in eval mode without gradients.
The timed inputs come from many fresh draws of `get_inputs()`. A file is measured with the `PARAMS` that it shows. The machine''s speed drifts, so
compare speed-ups, which are measured beside PyTorch, and not microseconds.

# The rules

- Write one Python file that defines `ModelNew`, with the constructor and `forward` arguments of `Model`. It cannot
  import the task.
- Create the same weights as `Model`, under the same names. They are then overwritten with random values of about the same size. To pack or
  fold weights, define `prepare(self)`: it runs after each such load, is not timed, and must leave the weights as
  they are.
- Every element of the result is compared with a float64 run of `Model`, and may be a few times further from it than
  `Model` itself is. Another order of summation passes. Lower precision and rough approximations do not,
  but only the result counts: a rough pass that provably narrows down what is then computed in full is fine.
  Integer results must be equal, but a near tie in an argmax, a top-k or a comparison may go either way:
  one within about three times the rounding error of `Model`''s own values.
- It is also run on negative inputs, on inputs scaled by 0.001 and by 100, on strided inputs and with other values
  (1, primes, larger) for each size that shapes an input, constructor arguments included. Be right there too. NaNs and infinities among the inputs
  matter only if the task draws them. On a shape, stride or dtype that you do not handle, and only then, raise
  `NotImplementedError`.
- Leave inputs as they are, and return new tensors from each call. Inputs never repeat, so caching results is useless.
- `PARAMS` and `CHOICES` declare values that are tuned for you afterwards; `allowed(params)` may rule combinations
  out. You may call PyTorch for whatever it already does well.

Write C++17 for this CPU, inline in the Python file, as in this example for `torch.softmax(x * scale, -1)`:

```python
import torch
from kernelqd.runtime import cpp

PARAMS = {"UNROLL": 4}
CHOICES = {"UNROLL": [1, 2, 4]}
SOURCE = r"""
#include "simd.h"
using namespace simd;

extern "C" void softmax(const float* all_x, float* all_y, long rows, long cols, float scale) {
    #pragma omp parallel for schedule(static)
    for (long i = 0; i < rows; i++) {
        const float* x = all_x + i * cols;
        float* y = all_y + i * cols;
        Max<UNROLL> largest;
        each<UNROLL>(cols, [&](auto j) { largest.add(load(x, j) * scale, j); });
        vec top = largest.result();
        Sum<UNROLL> total;
        each<UNROLL>(cols, [&](auto j) {
            vec e = exp(load(x, j) * scale - top);
            store(y, j, e);
            total.add(e, j);
        });
        vec inverse = 1.0f / total.result();
        each<UNROLL>(cols, [&](auto j) { store(y, j, load(y, j) * inverse); });
    }
}
"""
kernels = cpp(SOURCE, defines=PARAMS)


class ModelNew(torch.nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.scale = scale

    def forward(self, x):
        if x.dtype != torch.float32 or x.ndim != 2:
            raise NotImplementedError
        x = x.contiguous()
        y = torch.empty_like(x)
        kernels.softmax(x, y, *x.shape, self.scale)
        return y
```

Each `extern "C"` function is an attribute of `kernels`. A pointer takes a tensor (or None), and nothing checks its
dtype or strides. Numbers take Python numbers, and a function may return one. PARAMS arrive as macros. The flags are
`-O3 -march=native -fopenmp`, without `-ffast-math`. Use OpenMP for threads. PyTorch''s C++ headers, BLAS and
`torch.compile` are not available. The C++ standard library and `<immintrin.h>` are, but each slows the build.

`simd.h` is optional. In namespace `simd` it has:

- `vec`, a GCC vector of `LANES` floats: `+ - * /` and comparisons work on it, also against a `float` (write `2.0f`,
  not `2.0`), and `v[i]` is a lane. It casts to and from the intrinsics'' type of its size.
  Comparisons give a `mask`. `splat(float)`, `select(mask, vec, vec)`, `INF`, `QNAN`.
- `load(p)`, `store(p, v)` for a whole vector at any alignment, where `p` points to `float`, `half` or `bfloat16`
  (converted to and from float) or to `bool` (a `mask`). `broadcast(p)` and `store_one(p, v)` for one element.
- `each<N>(n, body)` and `each<N>(begin, end, body)`, which call `body(j)` for each vector''s position, unrolled N
  times. `load(p, j)`, `store(p, j, v)`, `prefetch(p, j)` and `stream(p, j, v)` (past the caches; call `fence()`
  afterwards) handle the tail, whose missing lanes read as zero. `j.at` is the index of the first lane.
- `Sum<N>`, `Max<N>`, `Min<N>`: `.add(v, j)` ignores the missing lanes, and `.result()` is a `vec` with the answer in
  every lane. `across_lanes<Adding>(v)`, and likewise `Largest` and `Smallest`, reduce one vector that way.
- `Scan<Adding>`: `.add(v, j)` gives the running sum in each lane. `position(j)` is each lane''s index, as a `vec`.
  `strided(p, step)` stands for `p` in a load or a store, and `load(p, j, mask)` reads only some lanes. Integers of 8, 32
  and 64 bits load as floats.
- On `vec` only, within 4 ulp: `exp expm1 log log1p tanh erf sigmoid sin cos sqrt rsqrt abs floor copysign maximum minimum`,
  and `exp_nonpositive`, which is a third shorter. For a
  `float`, write `exp(splat(x))[0]` or `__builtin_expf(x)`. `exp` takes 14 to 20 instructions and `log` 25; `sigmoid`
  is `exp` and a division, `tanh` 22 instructions and a division, and `erf` 35.
- `Scratch s(n)`: n aligned floats from the heap until the end of the scope (make one in each thread), used as a `float*`; `Buffer<T>` for other types. `min(a, b)`, `max(a, b)` and `ceil_div(a, b)`,
  on `long` only.

`simd_product.h` includes it, and adds the tiles that synthesised kernels use, which reach 75 to 90% of the FMA peak.
With `using Tiling = Product<ROWS, VECTORS, DEEP>`, `Tiling::Blocks` cuts a result into blocks, and a thread''s
`Tiling::Sums sums(blocks, depth)` computes one by `sums.multiply(top, bottom, begin, end, depth, left, right)`, after which
`sums.row(i)` holds row i. `left(i, j)` and `right(k, j)` are lambdas that give a `vec` of row i or k, so any pointwise
work can go into them; `transposed(f)` takes a lambda over the other index; `right` may also point to weights packed as
[panel][depth][Tiling::width]. `Attention<VECTORS, KEYS>` does the same for a block of queries, with an online softmax.

A call is timed in a loop with warm caches, and each thread is bound to its own core.

Kernels are kept in cells named memory/compute/parallelism, which are read from the compiled code and the run:

- memory: scalar; vector; streamed (vector loops that prefetch or store past the caches); register-tiled (an inner
  loop that multiplies into six or more accumulators and reuses what it loads).
- compute: library (PyTorch calls alone); mixed (own functions and PyTorch calls); staged (several launches of own
  functions); fused (one launch).
- parallelism: serial; static; dynamic (a dynamic or guided schedule); cooperative (barriers or atomics inside a parallel region).

# Advice: philosophy

First remove work, then move less memory, then keep the vector units full. One large, well-founded change beats several
small ones; differences under 3% are lost in the noise. Keep the file short enough to review.

# Advice: strategies

- Simplify the mathematics: fold constants and weights in `prepare`, skip what the output does not need, and do not
  compute a value twice.
- Read each input once. Keep intermediate results in registers or in a buffer that fits L1, never in a new tensor.
- For matrix products, pack weights into panels and keep a tile of sums in registers.
- Use several independent accumulators, or work on several rows at once, where one result waits for the last.
- While a row is worked on in cache, prefetch the next.
- Give each thread one large share of the work, in a single parallel region. Below about 10 us, use one thread and keep
  the Python in `forward` to a minimum.

# Advice: pitfalls

- Tails: sizes are not multiples of the vector width or the tile, and may be 1.
- Subtract the maximum before `exp`. Do not take a variance as the mean of squares less the squared mean.
- An integer index times a stride can pass 2^31: use `long`.
- Stores that go past the caches are slower unless the output is larger than the last cache.

# Advice: analysis

Estimate the bytes that must move and the vector instructions for each element, and compare both with the measured
time. Near the machine''s bound, only less work helps. Far below it, look for scalar code, a chain of dependent
instructions, idle threads, or time spent in PyTorch calls.

# Candidate 1, the best of another cell

fused, vector, static threads, prefetch

```python
import torch
from kernelqd.runtime import cpp

PARAMS = {}
CHOICES = {
}
SOURCE = r"""
#include "simd.h"
using namespace simd;

extern "C" void fused_rows(const float* all_input, const float* weight, const float* bias, float* all_out,
                           long rows) {
    constexpr long cols = 8;
    #pragma omp parallel for schedule(static) if (rows * cols > 10000)
    for (long i = 0; i < rows; i++) {
        const float* input = all_input + i * cols;
        float* out = all_out + i * cols;

        Sum<> running_sum;
        each(cols, [&](auto j) { running_sum.add(load(input, j), j); });
        vec row_sum = running_sum.result();
        vec t = row_sum * (1.0f / 8.0f);

        Sum<> running_sum1;
        each(cols, [&](auto j) {
            vec t1 = load(input, j) - t;
            running_sum1.add(t1 * t1, j);
        });
        vec row_sum1 = running_sum1.result();
        vec t2 = rsqrt(row_sum1 * (1.0f / 8.0f) + 1e-05f);

        each(cols, [&](auto j) {
            vec t3 = (load(input, j) - t) * t2 * load(weight, j) + load(bias, j);
            store(out, j, t3);
        });
    }
}
"""
kernels = cpp(SOURCE, defines=PARAMS)


def checked(weight, shape, dtype):
    if weight.shape != shape or weight.dtype != dtype or not weight.is_cpu:
        raise NotImplementedError
    return weight.contiguous()


class ModelNew(torch.nn.LayerNorm):
    def __init__(self):
        torch.nn.Module.__init__(self)
        self.normalized_shape = (8,)
        self.eps = 1e-05
        self.elementwise_affine = True
        self.weight = torch.nn.Parameter(torch.zeros((8,), dtype=torch.float32))
        self.bias = torch.nn.Parameter(torch.zeros((8,), dtype=torch.float32))

    def prepare(self):
        weight = checked(self.weight, (8,), torch.float32)
        bias = checked(self.bias, (8,), torch.float32)
        self.prepared = (weight, bias)

    def forward(self, input):
        (weight, bias) = self.prepared
        if input.ndim != 2:
            raise NotImplementedError
        size0, _ = input.shape
        if input.shape != (size0, 8) or not input.numel() or input.dtype != torch.float32 or not input.is_cpu:
            raise NotImplementedError
        input = input.contiguous()
        out = torch.empty_like(input)
        kernels.fused_rows(input, weight, bias, out, size0)
        return out
```

Its cell is vector/fused/static.
At size0=5 a call takes 6.4 us, 1.71x the speed of PyTorch eager.
Reading the inputs, writing the outputs and doing the reference''s matrix products at the machine''s peaks would take 0% of that time.
Its own functions (fused_rows; 1 launched in a call) take 15% of the time.
Its error may be about 4e-06 of (|element| + the mean |element|) on the task''s inputs.

# Already tried

- Candidate 3, from 1: Use PyTorch''s own call.
  Result: rejected. It is the same as candidate 2.

# Your reply

Write a kernel of a new design, starting from the task. The best so far runs at 1.71x the speed of PyTorch eager.

Begin with one sentence that says what you do and why it is faster.
Then give the whole file in one ```python block.
');
CREATE TABLE "candidates" (
   "id" INTEGER PRIMARY KEY,
   "mutator" TEXT,
   "parents" TEXT,
   "summary" TEXT,
   "genes" TEXT,
   "digest" TEXT,
   "source" TEXT
);
INSERT INTO "candidates" VALUES(1,'synthesis','[]','fused, vector, static threads, prefetch','{"schedule": {"own_products": true, "staged": false, "vector": true, "threads": "static", "memory": "prefetch", "keep": true, "blocked": true, "own_attention": true, "own_windows": true, "own_scans": true}}','d4d528351ed539bd257b3ce1cf03d8c7','import torch
from kernelqd.runtime import cpp

PARAMS = {}
CHOICES = {
}
SOURCE = r"""
#include "simd.h"
using namespace simd;

extern "C" void fused_rows(const float* all_input, const float* weight, const float* bias, float* all_out,
                           long rows) {
    constexpr long cols = 8;
    #pragma omp parallel for schedule(static) if (rows * cols > 10000)
    for (long i = 0; i < rows; i++) {
        const float* input = all_input + i * cols;
        float* out = all_out + i * cols;

        Sum<> running_sum;
        each(cols, [&](auto j) { running_sum.add(load(input, j), j); });
        vec row_sum = running_sum.result();
        vec t = row_sum * (1.0f / 8.0f);

        Sum<> running_sum1;
        each(cols, [&](auto j) {
            vec t1 = load(input, j) - t;
            running_sum1.add(t1 * t1, j);
        });
        vec row_sum1 = running_sum1.result();
        vec t2 = rsqrt(row_sum1 * (1.0f / 8.0f) + 1e-05f);

        each(cols, [&](auto j) {
            vec t3 = (load(input, j) - t) * t2 * load(weight, j) + load(bias, j);
            store(out, j, t3);
        });
    }
}
"""
kernels = cpp(SOURCE, defines=PARAMS)


def checked(weight, shape, dtype):
    if weight.shape != shape or weight.dtype != dtype or not weight.is_cpu:
        raise NotImplementedError
    return weight.contiguous()


class ModelNew(torch.nn.LayerNorm):
    def __init__(self):
        torch.nn.Module.__init__(self)
        self.normalized_shape = (8,)
        self.eps = 1e-05
        self.elementwise_affine = True
        self.weight = torch.nn.Parameter(torch.zeros((8,), dtype=torch.float32))
        self.bias = torch.nn.Parameter(torch.zeros((8,), dtype=torch.float32))

    def prepare(self):
        weight = checked(self.weight, (8,), torch.float32)
        bias = checked(self.bias, (8,), torch.float32)
        self.prepared = (weight, bias)

    def forward(self, input):
        (weight, bias) = self.prepared
        if input.ndim != 2:
            raise NotImplementedError
        size0, _ = input.shape
        if input.shape != (size0, 8) or not input.numel() or input.dtype != torch.float32 or not input.is_cpu:
            raise NotImplementedError
        input = input.contiguous()
        out = torch.empty_like(input)
        kernels.fused_rows(input, weight, bias, out, size0)
        return out
');
INSERT INTO "candidates" VALUES(2,'llm_write','[]','Use PyTorch''s own call.','{"call": 1, "model": "command", "prompt": 1, "usd": 0.0, "base": 1.712429773380147, "island": 0}','810f53d437976460f62f212dd0dba9dc','import torch


class ModelNew(torch.nn.LayerNorm):
    def __init__(self):
        super().__init__(8)
');
INSERT INTO "candidates" VALUES(3,'llm_rewrite','[1]','Use PyTorch''s own call.','{"call": 2, "model": "command", "prompt": 1, "usd": 0.0, "base": 1.712429773380147, "island": 0}','810f53d437976460f62f212dd0dba9dc','import torch


class ModelNew(torch.nn.LayerNorm):
    def __init__(self):
        super().__init__(8)
');
INSERT INTO "candidates" VALUES(4,'llm_write','[]','Use PyTorch''s own call.','{"call": 3, "model": "command", "prompt": 1, "usd": 0.0, "base": 1.712429773380147, "island": 0}','810f53d437976460f62f212dd0dba9dc','import torch


class ModelNew(torch.nn.LayerNorm):
    def __init__(self):
        super().__init__(8)
');
CREATE TABLE "evaluations" (
   "id" INTEGER PRIMARY KEY,
   "candidate" INTEGER REFERENCES "candidates"("id"),
   "purpose" TEXT,
   "seconds" REAL,
   "cell" TEXT,
   "fitness" REAL,
   "hardware" TEXT,
   "program" TEXT,
   "result" TEXT
);
INSERT INTO "evaluations" VALUES(1,1,'search',1.90426513900092686526e+00,'[1, 3, 1]',1.71242977338014701338e+00,'AMD EPYC, AVX2, 2 threads','099a009797657f552acab7c3fac43d5f','{"status": "ok", "reason": "", "cell": [1, 3, 1], "timings": [{"workload": "size0=5", "seconds": {"kernel": 6.402766338592925e-06, "eager": 1.1082188904964725e-05}, "speedup": {"eager": {"median": 1.712429773380147, "low": 1.7076210909021166, "high": 1.7678099044115994}}, "rounds": 7, "caches": "warm", "bound_share": 0.0002700586069389937, "bottleneck": "call overhead"}], "profile": {"launches": ["fused_rows"], "torch_ops": [], "own_share": 0.15051033532295763, "feedback": []}, "coverage": {"calls": 44, "unseen_shapes": 4, "declined": [], "tolerance": 3.814697265625e-06}, "notes": [], "hardware": "AMD EPYC, AVX2, 2 threads", "program": "099a009797657f552acab7c3fac43d5f", "twin": null, "kind": "cpu"}');
INSERT INTO "evaluations" VALUES(2,3,'duplicate',1.97746646100131329149e+00,NULL,0.0,'','','{"status": "rejected", "reason": "It is the same as candidate 2.", "cell": null, "timings": [], "profile": null, "coverage": null, "notes": [], "hardware": "", "program": "", "twin": 2, "kind": "cpu"}');
INSERT INTO "evaluations" VALUES(3,4,'duplicate',1.98351102599917794577e+00,NULL,0.0,'','','{"status": "rejected", "reason": "It is the same as candidate 2.", "cell": null, "timings": [], "profile": null, "coverage": null, "notes": [], "hardware": "", "program": "", "twin": 2, "kind": "cpu"}');
INSERT INTO "evaluations" VALUES(4,2,'search',2.52587741400202503427e+00,'[0, 0, 0]',9.97272489629008829226e-01,'AMD EPYC, AVX2, 2 threads','ecf88f9a9861c11447578ea2883c3d46','{"status": "ok", "reason": "", "cell": [0, 0, 0], "timings": [{"workload": "size0=5", "seconds": {"kernel": 1.113303098438183e-05, "eager": 1.1083577302984682e-05}, "speedup": {"eager": {"median": 0.9972724896290088, "low": 0.959004843283512, "high": 1.001792363968998}}, "rounds": 7, "caches": "warm", "bound_share": 0.00015531459136168904, "bottleneck": "call overhead"}], "profile": {"launches": [], "torch_ops": ["native_layer_norm"], "own_share": 0.0, "feedback": []}, "coverage": {"calls": 44, "unseen_shapes": 4, "declined": [], "tolerance": 3.814697265625e-06}, "notes": [], "hardware": "AMD EPYC, AVX2, 2 threads", "program": "ecf88f9a9861c11447578ea2883c3d46", "twin": null, "kind": "cpu"}');
INSERT INTO "evaluations" VALUES(5,1,'confirm',7.57181141800174373202e+00,'[1, 3, 1]',2.49361204744696607349e+00,'AMD EPYC, AVX2, 2 threads','099a009797657f552acab7c3fac43d5f','{"status": "ok", "reason": "", "cell": [1, 3, 1], "timings": [{"workload": "size0=5", "seconds": {"kernel": 6.421506599378564e-06, "eager": 1.5997060081692476e-05}, "speedup": {"eager": {"median": 2.493612047446966, "low": 2.4735254911200855, "high": 2.5082009342025655}}, "rounds": 48, "caches": "warm", "bound_share": 0.00026927047900622276, "bottleneck": "call overhead"}], "profile": {"launches": ["fused_rows"], "torch_ops": [], "own_share": 0.16125077363539622, "feedback": []}, "coverage": {"calls": 116, "unseen_shapes": 4, "declined": [], "tolerance": 3.814697265625e-06}, "notes": [], "hardware": "AMD EPYC, AVX2, 2 threads", "program": "099a009797657f552acab7c3fac43d5f", "twin": null, "kind": "cpu"}');
CREATE TABLE "facts" (
   "name" TEXT PRIMARY KEY,
   "value" TEXT
);
INSERT INTO "facts" VALUES('task','{"name": "LayerNorm", "source": "import torch\n\n\nclass Model(torch.nn.LayerNorm):\n    def __init__(self):\n        torch.nn.Module.__init__(self)\n        self.normalized_shape = (8,)\n        self.eps = 1e-05\n        self.elementwise_affine = True\n        self.weight = torch.nn.Parameter(torch.zeros((8,), dtype=torch.float32))\n        self.bias = torch.nn.Parameter(torch.zeros((8,), dtype=torch.float32))\n\n\nsize0 = 5\n\n\ndef get_inputs():\n    return [\n        torch.randn(size0, 8).add(-0.334593),\n    ]\n", "sizes": {}, "dtype": null, "helpers": {}, "tensors": {}, "origin": {}}');
INSERT INTO "facts" VALUES('config','{"task": null, "sizes": {}, "dtype": null, "backend": "cpp", "arch": null, "start_from": [], "run_dir": "run", "seed": 0, "budget": {"evaluations": 4, "minutes": null, "usd": null, "calls": 3}, "eval": {"baselines": ["eager"], "timeout": null, "memory_gb": null, "tolerance": null, "tf32": false, "allow_constant_output": false, "cuda_graphs": false, "nsight": true, "confine": true}, "llm": {"model": null, "api_base": null, "models": [], "command": "cat reply.md", "price": null, "concurrency": 1, "temperature": null, "max_tokens": null, "context": null, "timeout": 600.0, "patience": 120.0, "judge": false, "evolve_every": 8, "prompts_from": null}, "search": {"islands": 2, "migrate_every": 12, "settings_per_idea": 3, "plan_share": 0.8, "strategies": 3, "patience": 4, "surrogate": true}, "memory": {"enabled": false, "file": null}, "cluster": {"kind": "local", "builders": null, "gpus": null, "address": null, "hardware": null, "devices": null, "patience": 120.0}}');
INSERT INTO "facts" VALUES('hardware','"AMD EPYC, AVX2, 2 threads"');
INSERT INTO "facts" VALUES('seconds','2.528023398001096');
INSERT INTO "facts" VALUES('finished','"budget.calls"');
CREATE TABLE "prompts" (
   "id" INTEGER PRIMARY KEY,
   "parent" INTEGER,
   "note" TEXT,
   "sections" TEXT
);
INSERT INTO "prompts" VALUES(1,NULL,'built in','{"philosophy": "First remove work, then move less memory, then keep the vector units full. One large, well-founded change beats several\nsmall ones; differences under 3% are lost in the noise. Keep the file short enough to review.", "strategies": "- Simplify the mathematics: fold constants and weights in `prepare`, skip what the output does not need, and do not\n  compute a value twice.\n- Read each input once. Keep intermediate results in registers or in a buffer that fits L1, never in a new tensor.\n- For matrix products, pack weights into panels and keep a tile of sums in registers.\n- Use several independent accumulators, or work on several rows at once, where one result waits for the last.\n- While a row is worked on in cache, prefetch the next.\n- Give each thread one large share of the work, in a single parallel region. Below about 10 us, use one thread and keep\n  the Python in `forward` to a minimum.", "pitfalls": "- Tails: sizes are not multiples of the vector width or the tile, and may be 1.\n- Subtract the maximum before `exp`. Do not take a variance as the mean of squares less the squared mean.\n- An integer index times a stride can pass 2^31: use `long`.\n- Stores that go past the caches are slower unless the output is larger than the last cache.", "analysis": "Estimate the bytes that must move and the vector instructions for each element, and compare both with the measured\ntime. Near the machine''s bound, only less work helps. Far below it, look for scalar code, a chain of dependent\ninstructions, idle threads, or time spent in PyTorch calls."}');
CREATE TABLE "strategies" (
   "id" INTEGER PRIMARY KEY,
   "parent" INTEGER,
   "difficulty" INTEGER,
   "start" INTEGER,
   "is_reviewed" INTEGER,
   "predicted" REAL,
   "base" REAL,
   "priority" REAL,
   "author" TEXT,
   "state" TEXT,
   "title" TEXT,
   "intent" TEXT,
   "target" TEXT,
   "lesson" TEXT,
   "recipe" TEXT
);
INSERT INTO "strategies" VALUES(1,NULL,1,1,0,1.76458102405656602762e+00,1.71242977338014701338e+00,0.5,'rules','open','Tune candidate 1','fused, vector, static threads, prefetch','[1, 3, 1]','','{"schedule": {"own_products": true, "staged": false, "vector": true, "threads": "static", "memory": "prefetch", "keep": true, "blocked": true, "own_attention": true, "own_windows": true, "own_scans": true}}');
INSERT INTO "strategies" VALUES(2,1,1,1,0,2.09156644836210636739e+00,1.71242977338014701338e+00,0.5,'rules','open','Use one thread','fused, vector, one thread, prefetch','[1, 3, 0]','','{"schedule": {"own_products": true, "staged": false, "vector": true, "threads": "serial", "memory": "prefetch", "keep": true, "blocked": true, "own_attention": true, "own_windows": true, "own_scans": true}, "origin": {"own_products": true, "staged": false, "vector": true, "threads": "static", "memory": "prefetch", "keep": true, "blocked": true, "own_attention": true, "own_windows": true, "own_scans": true}, "choice": "threads", "move": "threads: static -> serial"}');
INSERT INTO "strategies" VALUES(3,1,1,1,0,1.4739019650160467556e+00,1.71242977338014701338e+00,0.5,'rules','open','Let threads take work as they go','fused, vector, dynamic threads, prefetch','[1, 3, 2]','','{"schedule": {"own_products": true, "staged": false, "vector": true, "threads": "dynamic", "memory": "prefetch", "keep": true, "blocked": true, "own_attention": true, "own_windows": true, "own_scans": true}, "origin": {"own_products": true, "staged": false, "vector": true, "threads": "static", "memory": "prefetch", "keep": true, "blocked": true, "own_attention": true, "own_windows": true, "own_scans": true}, "choice": "threads", "move": "threads: static -> dynamic"}');
INSERT INTO "strategies" VALUES(4,1,1,1,0,9.39801385624881358005e-01,1.71242977338014701338e+00,0.5,'rules','open','Have all threads work on each row','fused, vector, cooperative threads, prefetch','[1, 3, 3]','','{"schedule": {"own_products": true, "staged": false, "vector": true, "threads": "cooperative", "memory": "prefetch", "keep": true, "blocked": true, "own_attention": true, "own_windows": true, "own_scans": true}, "origin": {"own_products": true, "staged": false, "vector": true, "threads": "static", "memory": "prefetch", "keep": true, "blocked": true, "own_attention": true, "own_windows": true, "own_scans": true}, "choice": "threads", "move": "threads: static -> cooperative"}');
INSERT INTO "strategies" VALUES(5,1,1,1,0,1.33364164846324695368e+00,1.71242977338014701338e+00,0.5,'rules','open','Write past the caches','fused, vector, static threads, stream','[2, 3, 1]','','{"schedule": {"own_products": true, "staged": false, "vector": true, "threads": "static", "memory": "stream", "keep": true, "blocked": true, "own_attention": true, "own_windows": true, "own_scans": true}, "origin": {"own_products": true, "staged": false, "vector": true, "threads": "static", "memory": "prefetch", "keep": true, "blocked": true, "own_attention": true, "own_windows": true, "own_scans": true}, "choice": "memory", "move": "memory: prefetch -> stream"}');
INSERT INTO "strategies" VALUES(6,NULL,1,1,0,1.20672886578070515106e+00,1.71242977338014701338e+00,0.5,'rules','open','Give each stage a kernel of its own','staged, vector, static threads, prefetch','[1, 2, 1]','','{"schedule": {"own_products": true, "staged": true, "vector": true, "threads": "static", "memory": "prefetch", "keep": true, "blocked": true, "own_attention": true, "own_windows": true, "own_scans": true}, "origin": {"own_products": true, "staged": false, "vector": true, "threads": "static", "memory": "prefetch", "keep": true, "blocked": true, "own_attention": true, "own_windows": true, "own_scans": true}, "choice": "staged", "move": "staged: False -> True"}');
INSERT INTO "strategies" VALUES(7,1,1,1,0,3.82094729577251601693e-01,1.71242977338014701338e+00,0.5,'rules','open','Use scalar code','fused, scalar, static threads, prefetch','[0, 3, 1]','','{"schedule": {"own_products": true, "staged": false, "vector": false, "threads": "static", "memory": "prefetch", "keep": true, "blocked": true, "own_attention": true, "own_windows": true, "own_scans": true}, "origin": {"own_products": true, "staged": false, "vector": true, "threads": "static", "memory": "prefetch", "keep": true, "blocked": true, "own_attention": true, "own_windows": true, "own_scans": true}, "choice": "vector", "move": "vector: True -> False"}');
CREATE TABLE "tensors" (
   "name" TEXT PRIMARY KEY,
   "dtype" TEXT,
   "shape" TEXT,
   "data" BLOB
);
INSERT INTO "tensors" VALUES('weights/weight','float32','[8]',X'0000803F0000803F0000803F0000803F0000803F0000803F0000803F0000803F');
INSERT INTO "tensors" VALUES('weights/bias','float32','[8]',X'0000000000000000000000000000000000000000000000000000000000000000');
CREATE INDEX "idx_candidates_digest"
    ON "candidates" ("digest");
CREATE INDEX "idx_evaluations_candidate"
    ON "evaluations" ("candidate");
COMMIT;
