-- A real run of format 2, with a scripted model: sqlite3 store.sqlite .dump. Never edit it.
PRAGMA application_id = 1802593329;
PRAGMA user_version = 2;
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
INSERT INTO "calls" VALUES(1,'plan','command','{"open": [], "closed": [], "children": 0, "left": 4, "is_second": false}',3909,108,NULL,0,1,NULL,'Use PyTorch''s own call.
```python
import torch

PARAMS = {"COPIES": 0}
CHOICES = {"COPIES": [0, 1, 2]}


class ModelNew(torch.nn.LayerNorm):
    def __init__(self):
        super().__init__(8)

    def forward(self, x):
        for _ in range(PARAMS["COPIES"]):
            x = x.clone()
        return super().forward(x)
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
        torch.randn(size0, 8).mul(0.654).add(0.223836),
    ]
```

It runs on: AMD EPYC, AVX-512, 2 threads. Core: znver3. Caches: L1 32K, L2 1024K, L3 32768K. Extensions: fma avx f16c avx2 avx512f avx512dq avx512ifma avx512cd avx512bw avx512vl avx512_bf16 avx512vbmi avx512_vbmi2 avx512_vnni avx512_bitalg avx512_vpopcntdq. Compiler: g++ (Debian 12.2.0-14+deb12u1) 12.2.0. Measured peaks of all threads together: 214 GFLOP/s in float32, 35 GB/s from memory.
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

# Candidate 2, the best so far

```python
"""The reference, unchanged."""

import torch


class ModelNew(torch.nn.LayerNorm):
    def __init__(self):
        torch.nn.Module.__init__(self)
        self.normalized_shape = (8,)
        self.eps = 1e-05
        self.elementwise_affine = True
        self.weight = torch.nn.Parameter(torch.zeros((8,), dtype=torch.float32))
        self.bias = torch.nn.Parameter(torch.zeros((8,), dtype=torch.float32))
```

Its cell is scalar/library/serial.
At size0=5 a call takes 43.8 us, 10.42x the speed of PyTorch eager.
Reading the inputs, writing the outputs and doing the reference''s matrix products at the machine''s peaks would take 0% of that time.
It has no kernel of its own.
It makes 1 PyTorch calls: native_layer_norm.
Its error may be about 4e-06 of (|element| + the mean |element|) on the task''s inputs.

# The best of other cells

- Candidate 1, vector/fused/static, 2.03x: fused, vector, static threads, prefetch

Empty or weak cells next to the best: scalar/mixed/serial (empty), scalar/staged/serial (empty), scalar/fused/serial (empty).
They may suggest a strategy. Filling one is worth nothing unless it can lead to a faster kernel.

# Your reply

This time you are the planner, and write no code. The plan is a tree of strategies. At the top stand design families,
which differ in their algorithm or layout. Below each stand refinements, which start from their parent''s best kernel once
it has closed. Every strategy, a family too, is carried out as one working kernel, by an engineer who sees the task, the
rules, the kernel to start from, the best so far, and the intents of that strategy and its ancestors, but nothing else of this page. It gets
attempts and repairs until it stops gaining. A step that is slower, but makes a faster one possible, is welcome: give it
its true, low prediction and put the faster one below it.

Build the plan: two to four families, and the refinements that you can already foresee.
4 evaluations are left, and a strategy takes about 6. The most promising are worked on first.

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
INSERT INTO "calls" VALUES(2,'judge','command','{"order": {"kind": "rewrite", "model": "command", "parents": [2], "base": 10.417578698747212, "island": 0, "contrast": [1], "target": null, "hints": [], "strategy": null, "steps": [], "attempts": []}, "prompt": 1}',3250,108,NULL,0,1,NULL,'Use PyTorch''s own call.
```python
import torch

PARAMS = {"COPIES": 0}
CHOICES = {"COPIES": [0, 1, 2]}


class ModelNew(torch.nn.LayerNorm):
    def __init__(self):
        super().__init__(8)

    def forward(self, x):
        for _ in range(PARAMS["COPIES"]):
            x = x.clone()
        return super().forward(x)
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
        torch.randn(size0, 8).mul(0.654).add(0.223836),
    ]
```

It runs on: AMD EPYC, AVX-512, 2 threads. Core: znver3. Caches: L1 32K, L2 1024K, L3 32768K. Extensions: fma avx f16c avx2 avx512f avx512dq avx512ifma avx512cd avx512bw avx512vl avx512_bf16 avx512vbmi avx512_vbmi2 avx512_vnni avx512_bitalg avx512_vpopcntdq. Compiler: g++ (Debian 12.2.0-14+deb12u1) 12.2.0. Measured peaks of all threads together: 214 GFLOP/s in float32, 35 GB/s from memory.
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

# Advice: analysis

Estimate the bytes that must move and the vector instructions for each element, and compare both with the measured
time. Near the machine''s bound, only less work helps. Far below it, look for scalar code, a chain of dependent
instructions, idle threads, or time spent in PyTorch calls.

# Candidate 2

```python
"""The reference, unchanged."""

import torch


class ModelNew(torch.nn.LayerNorm):
    def __init__(self):
        torch.nn.Module.__init__(self)
        self.normalized_shape = (8,)
        self.eps = 1e-05
        self.elementwise_affine = True
        self.weight = torch.nn.Parameter(torch.zeros((8,), dtype=torch.float32))
        self.bias = torch.nn.Parameter(torch.zeros((8,), dtype=torch.float32))
```

It is right. Its cell is scalar/library/serial.
At size0=5 a call takes 43.8 us, 10.42x the speed of PyTorch eager.
Reading the inputs, writing the outputs and doing the reference''s matrix products at the machine''s peaks would take 0% of that time.
It has no kernel of its own.
It makes 1 PyTorch calls: native_layer_norm.
Its error may be about 4e-06 of (|element| + the mean |element|) on the task''s inputs.

# Your reply

This time you are the reviewer, and write no code. Work out what limits candidate 2, and the one change that would gain
most and has not been tried. Another engineer will make it. Reply with exactly these two parts:

BOTTLENECK: its name, and the evidence, in one sentence
SUGGESTION: the change, concretely, in at most 120 words');
INSERT INTO "calls" VALUES(3,'mutate','command','{"order": {"kind": "write", "model": "command", "parents": [], "base": 10.417578698747212, "island": 0, "contrast": [2, 1], "target": null, "hints": [], "strategy": null, "steps": [], "attempts": []}, "prompt": 1}',3858,108,NULL,0,1,NULL,'Use PyTorch''s own call.
```python
import torch

PARAMS = {"COPIES": 0}
CHOICES = {"COPIES": [0, 1, 2]}


class ModelNew(torch.nn.LayerNorm):
    def __init__(self):
        super().__init__(8)

    def forward(self, x):
        for _ in range(PARAMS["COPIES"]):
            x = x.clone()
        return super().forward(x)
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
        torch.randn(size0, 8).mul(0.654).add(0.223836),
    ]
```

It runs on: AMD EPYC, AVX-512, 2 threads. Core: znver3. Caches: L1 32K, L2 1024K, L3 32768K. Extensions: fma avx f16c avx2 avx512f avx512dq avx512ifma avx512cd avx512bw avx512vl avx512_bf16 avx512vbmi avx512_vbmi2 avx512_vnni avx512_bitalg avx512_vpopcntdq. Compiler: g++ (Debian 12.2.0-14+deb12u1) 12.2.0. Measured peaks of all threads together: 214 GFLOP/s in float32, 35 GB/s from memory.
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

# Candidate 2, the best of another cell

the reference itself

```python
"""The reference, unchanged."""

import torch


class ModelNew(torch.nn.LayerNorm):
    def __init__(self):
        torch.nn.Module.__init__(self)
        self.normalized_shape = (8,)
        self.eps = 1e-05
        self.elementwise_affine = True
        self.weight = torch.nn.Parameter(torch.zeros((8,), dtype=torch.float32))
        self.bias = torch.nn.Parameter(torch.zeros((8,), dtype=torch.float32))
```

Its cell is scalar/library/serial.
At size0=5 a call takes 43.8 us, 10.42x the speed of PyTorch eager.
Reading the inputs, writing the outputs and doing the reference''s matrix products at the machine''s peaks would take 0% of that time.
It has no kernel of its own.
It makes 1 PyTorch calls: native_layer_norm.
Its error may be about 4e-06 of (|element| + the mean |element|) on the task''s inputs.

# Candidate 1, the best of another cell

fused, vector, static threads, prefetch

Its cell is vector/fused/static.
At size0=5 a call takes 12.2 us, 2.03x the speed of PyTorch eager.
Reading the inputs, writing the outputs and doing the reference''s matrix products at the machine''s peaks would take 0% of that time.
Its own functions (fused_rows; 1 launched in a call) take 14% of the time.
Its error may be about 4e-06 of (|element| + the mean |element|) on the task''s inputs.

# Already tried

- Candidate 4, from 2: Use PyTorch''s own call.
  Result: rejected. It is the same as candidate 3.

# Your reply

Write a kernel of a new design, starting from the task. The best so far runs at 10.42x the speed of PyTorch eager.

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
INSERT INTO "candidates" VALUES(2,'reference','[]','the reference itself','{}','3db165e48cc56b8cf256453dfdf259b0','"""The reference, unchanged."""

import torch


class ModelNew(torch.nn.LayerNorm):
    def __init__(self):
        torch.nn.Module.__init__(self)
        self.normalized_shape = (8,)
        self.eps = 1e-05
        self.elementwise_affine = True
        self.weight = torch.nn.Parameter(torch.zeros((8,), dtype=torch.float32))
        self.bias = torch.nn.Parameter(torch.zeros((8,), dtype=torch.float32))
');
INSERT INTO "candidates" VALUES(3,'llm_write','[]','Use PyTorch''s own call.','{"call": 1, "model": "command", "prompt": 1, "usd": 0.0, "base": 10.417578698747212, "island": 0}','bd17e2a5c91fe2c84e9aac3efa3ea201','import torch

PARAMS = {"COPIES": 0}
CHOICES = {"COPIES": [0, 1, 2]}


class ModelNew(torch.nn.LayerNorm):
    def __init__(self):
        super().__init__(8)

    def forward(self, x):
        for _ in range(PARAMS["COPIES"]):
            x = x.clone()
        return super().forward(x)
');
INSERT INTO "candidates" VALUES(4,'llm_rewrite','[2]','Use PyTorch''s own call.','{"call": 2, "model": "command", "prompt": 1, "usd": 0.0, "base": 10.417578698747212, "island": 0}','bd17e2a5c91fe2c84e9aac3efa3ea201','import torch

PARAMS = {"COPIES": 0}
CHOICES = {"COPIES": [0, 1, 2]}


class ModelNew(torch.nn.LayerNorm):
    def __init__(self):
        super().__init__(8)

    def forward(self, x):
        for _ in range(PARAMS["COPIES"]):
            x = x.clone()
        return super().forward(x)
');
INSERT INTO "candidates" VALUES(5,'llm_write','[]','Use PyTorch''s own call.','{"call": 3, "model": "command", "prompt": 1, "usd": 0.0, "base": 10.417578698747212, "island": 0}','bd17e2a5c91fe2c84e9aac3efa3ea201','import torch

PARAMS = {"COPIES": 0}
CHOICES = {"COPIES": [0, 1, 2]}


class ModelNew(torch.nn.LayerNorm):
    def __init__(self):
        super().__init__(8)

    def forward(self, x):
        for _ in range(PARAMS["COPIES"]):
            x = x.clone()
        return super().forward(x)
');
INSERT INTO "candidates" VALUES(6,'synthesis','[]','fused, vector, one thread, prefetch','{"schedule": {"own_products": true, "staged": false, "vector": true, "threads": "serial", "memory": "prefetch", "keep": true, "blocked": true, "own_attention": true, "own_windows": true, "own_scans": true}}','deb55881751cec97d29c9d17e9cc313a','import torch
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
INSERT INTO "candidates" VALUES(7,'synthesis','[]','fused, vector, dynamic threads, prefetch','{"schedule": {"own_products": true, "staged": false, "vector": true, "threads": "dynamic", "memory": "prefetch", "keep": true, "blocked": true, "own_attention": true, "own_windows": true, "own_scans": true}}','b04b33aa6e934aadd9341c53ff09cf73','import torch
from kernelqd.runtime import cpp

PARAMS = {"GRAIN": 16}
CHOICES = {
    "GRAIN": [1, 4, 16, 64],
}
SOURCE = r"""
#include "simd.h"
using namespace simd;

extern "C" void fused_rows(const float* all_input, const float* weight, const float* bias, float* all_out,
                           long rows) {
    constexpr long cols = 8;
    #pragma omp parallel for schedule(dynamic, GRAIN) if (rows * cols > 10000)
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
INSERT INTO "candidates" VALUES(8,'synthesis','[]','fused, vector, cooperative threads, prefetch','{"schedule": {"own_products": true, "staged": false, "vector": true, "threads": "cooperative", "memory": "prefetch", "keep": true, "blocked": true, "own_attention": true, "own_windows": true, "own_scans": true}}','b4415f16aecdc5aefcf721bb033156cf','import torch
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
    Team team;
    #pragma omp parallel if (rows * cols > 10000)
    {
        long begin = team.begin(cols), end = team.end(cols);
        for (long i = 0; i < rows; i++) {
            const float* input = all_input + i * cols;
            float* out = all_out + i * cols;

            Sum<> running_sum;
            each(begin, end, [&](auto j) { running_sum.add(load(input, j), j); });
            vec row_sum = team.result(running_sum);
            vec t = row_sum * (1.0f / 8.0f);

            Sum<> running_sum1;
            each(begin, end, [&](auto j) {
                vec t1 = load(input, j) - t;
                running_sum1.add(t1 * t1, j);
            });
            vec row_sum1 = team.result(running_sum1);
            vec t2 = rsqrt(row_sum1 * (1.0f / 8.0f) + 1e-05f);

            each(begin, end, [&](auto j) {
                vec t3 = (load(input, j) - t) * t2 * load(weight, j) + load(bias, j);
                store(out, j, t3);
            });
        }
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
INSERT INTO "candidates" VALUES(9,'synthesis','[]','fused, vector, static threads, stream','{"schedule": {"own_products": true, "staged": false, "vector": true, "threads": "static", "memory": "stream", "keep": true, "blocked": true, "own_attention": true, "own_windows": true, "own_scans": true}}','3f97c2abe6748004fbbb21a41e7389e7','import torch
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
    #pragma omp parallel if (rows * cols > 10000)
    {
        #pragma omp for schedule(static) nowait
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
                stream(out, j, t3);
            });
        }
        fence();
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
INSERT INTO "candidates" VALUES(10,'synthesis','[]','staged, vector, static threads, prefetch','{"schedule": {"own_products": true, "staged": true, "vector": true, "threads": "static", "memory": "prefetch", "keep": true, "blocked": true, "own_attention": true, "own_windows": true, "own_scans": true}}','80251e55f6f3c3b9d3d49a700b31dc43','import torch
from kernelqd.runtime import cpp

PARAMS = {"CHUNK": 8192, "AHEAD": 512}
CHOICES = {
    "CHUNK": [1024, 4096, 8192, 32768],
    "AHEAD": [128, 256, 512, 1024, 2048],
}
SOURCE = r"""
#include "simd.h"
using namespace simd;

extern "C" void fused_rows(const float* all_input, float* all_out, long rows) {
    constexpr long cols = 8;
    #pragma omp parallel for schedule(static) if (rows * cols > 40000)
    for (long i = 0; i < rows; i++) {
        const float* input = all_input + i * cols;
        float* out = all_out + i;

        Sum<> running_sum;
        each(cols, [&](auto j) { running_sum.add(load(input, j), j); });
        vec row_sum = running_sum.result();
        store_one(out, row_sum);
    }
}

extern "C" void fused_rows1(const float* all_input, const float* all_sum, float* all_out, long rows) {
    constexpr long cols = 8;
    #pragma omp parallel for schedule(static) if (rows * cols > 20000)
    for (long i = 0; i < rows; i++) {
        const float* input = all_input + i * cols;
        const float* sum = all_sum + i;
        float* out = all_out + i;
        vec t = broadcast(sum) * (1.0f / 8.0f);

        Sum<> running_sum;
        each(cols, [&](auto j) {
            vec t1 = load(input, j) - t;
            running_sum.add(t1 * t1, j);
        });
        vec row_sum = running_sum.result();
        store_one(out, row_sum);
    }
}

extern "C" void fused_pointwise(const float* all_input, const float* all_sum, const float* all_sum1,
                                const float* weight, const float* bias, float* all_out, long rows) {
    constexpr long cols = 8;
    #pragma omp parallel for collapse(2) schedule(static) if (rows * cols > 10000)
    for (long i = 0; i < rows; i++)
        for (long begin = 0; begin < cols; begin += CHUNK) {
            long end = min(begin + CHUNK, cols);
            const float* input = all_input + i * cols;
            const float* sum = all_sum + i;
            const float* sum1 = all_sum1 + i;
            float* out = all_out + i * cols;
            float t = 1.0f / 8.0f;
            vec t1 = broadcast(sum) * t;
            vec t2 = rsqrt(broadcast(sum1) * t + 1e-05f);
            each(begin, end, [&](auto j) {
                prefetch(input + AHEAD, j);
                prefetch(out + AHEAD, j);
                vec t3 = (load(input, j) - t1) * t2 * load(weight, j) + load(bias, j);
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
        sum1 = input.new_empty((size0, 1))
        kernels.fused_rows(input, sum1, size0)
        sum2 = torch.empty_like(sum1)
        kernels.fused_rows1(input, sum1, sum2, size0)
        out = torch.empty_like(input)
        kernels.fused_pointwise(input, sum1, sum2, weight, bias, out, size0)
        return out
');
INSERT INTO "candidates" VALUES(11,'synthesis','[]','fused, scalar, static threads, prefetch','{"schedule": {"own_products": true, "staged": false, "vector": false, "threads": "static", "memory": "prefetch", "keep": true, "blocked": true, "own_attention": true, "own_windows": true, "own_scans": true}}','7fbbd0e3fba9231aa20c47a2e0d68031','import torch
from kernelqd.runtime import cpp

PARAMS = {}
CHOICES = {
}
SOURCE = r"""
#define SIMD_LANES 1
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
INSERT INTO "candidates" VALUES(12,'tuner','[7]','GRAIN=1','{"schedule": {"own_products": true, "staged": false, "vector": true, "threads": "dynamic", "memory": "prefetch", "keep": true, "blocked": true, "own_attention": true, "own_windows": true, "own_scans": true}, "island": 1, "swept": 3}','62960c7ebe0993254c0cdea33d735941','import torch
from kernelqd.runtime import cpp

PARAMS = {"GRAIN": 1}
CHOICES = {
    "GRAIN": [1, 4, 16, 64],
}
SOURCE = r"""
#include "simd.h"
using namespace simd;

extern "C" void fused_rows(const float* all_input, const float* weight, const float* bias, float* all_out,
                           long rows) {
    constexpr long cols = 8;
    #pragma omp parallel for schedule(dynamic, GRAIN) if (rows * cols > 10000)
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
INSERT INTO "evaluations" VALUES(1,2,'search',2.85701202599989301234e+00,'[0, 0, 0]',1.04175786987472118738e+01,'AMD EPYC, AVX-512, 2 threads','6c0c049b09ef7d987e27835b380077f6','{"status": "ok", "reason": "", "cell": [0, 0, 0], "timings": [{"workload": "size0=5", "seconds": {"kernel": 4.3814764706653744e-05, "eager": 0.00021611500000062733}, "speedup": {"eager": {"median": 10.417578698747212, "low": 1.783445041438668, "high": 24.05937831840412}}, "rounds": 7, "caches": "warm", "bound_share": 4.193917149700689e-05, "bottleneck": "PyTorch calls"}], "profile": {"launches": [], "torch_ops": ["native_layer_norm"], "own_share": 0.0, "feedback": []}, "coverage": {"calls": 44, "unseen_shapes": 4, "declined": [], "tolerance": 3.814697265625e-06, "reduced_to": ""}, "notes": [], "hardware": "AMD EPYC, AVX-512, 2 threads", "program": "6c0c049b09ef7d987e27835b380077f6", "twin": null, "kind": "cpu"}');
INSERT INTO "evaluations" VALUES(2,1,'search',3.54909744499991575139e+00,'[1, 3, 1]',2.02737014905176415879e+00,'AMD EPYC, AVX-512, 2 threads','2eba72231d53740719e50dd9a2a0c5d1','{"status": "ok", "reason": "", "cell": [1, 3, 1], "timings": [{"workload": "size0=5", "seconds": {"kernel": 1.2182658346291973e-05, "eager": 1.831481092397423e-05}, "speedup": {"eager": {"median": 2.027370149051764, "low": 0.9330372424681984, "high": 3.749015383656298}}, "rounds": 7, "caches": "warm", "bound_share": 0.00015083365870574968, "bottleneck": "call overhead"}], "profile": {"launches": ["fused_rows"], "torch_ops": [], "own_share": 0.14144665917063962, "feedback": []}, "coverage": {"calls": 44, "unseen_shapes": 4, "declined": [], "tolerance": 3.814697265625e-06, "reduced_to": ""}, "notes": [], "hardware": "AMD EPYC, AVX-512, 2 threads", "program": "2eba72231d53740719e50dd9a2a0c5d1", "twin": null, "kind": "cpu"}');
INSERT INTO "evaluations" VALUES(3,4,'duplicate',3.6689920679998522246e+00,NULL,0.0,'','','{"status": "rejected", "reason": "It is the same as candidate 3.", "cell": null, "timings": [], "profile": null, "coverage": null, "notes": [], "hardware": "", "program": "", "twin": 3, "kind": "cpu"}');
INSERT INTO "evaluations" VALUES(4,5,'duplicate',3.70178167399990343255e+00,NULL,0.0,'','','{"status": "rejected", "reason": "It is the same as candidate 3.", "cell": null, "timings": [], "profile": null, "coverage": null, "notes": [], "hardware": "", "program": "", "twin": 3, "kind": "cpu"}');
INSERT INTO "evaluations" VALUES(5,3,'search',4.47619285699988722626e+00,'[0, 0, 0]',6.8670930352898862381e-01,'AMD EPYC, AVX-512, 2 threads','2223a6824724d8ac3400ea5e494a1bfc','{"status": "ok", "reason": "", "cell": [0, 0, 0], "timings": [{"workload": "size0=5", "seconds": {"kernel": 3.64022761903557e-05, "eager": 2.050396234338158e-05}, "speedup": {"eager": {"median": 0.6867093035289886, "low": 0.35107245521965796, "high": 1.0223461518383192}}, "rounds": 2, "caches": "warm", "bound_share": 5.047912173195894e-05, "bottleneck": "PyTorch calls"}], "profile": {"launches": [], "torch_ops": ["native_layer_norm"], "own_share": 0.0, "feedback": []}, "coverage": {"calls": 44, "unseen_shapes": 4, "declined": [], "tolerance": 3.814697265625e-06, "reduced_to": ""}, "notes": [], "hardware": "AMD EPYC, AVX-512, 2 threads", "program": "2223a6824724d8ac3400ea5e494a1bfc", "twin": null, "kind": "cpu"}');
INSERT INTO "evaluations" VALUES(6,2,'confirm',1.07455139979999785286e+01,'[0, 0, 0]',1.23789981529958881267e+00,'AMD EPYC, AVX-512, 2 threads','6c0c049b09ef7d987e27835b380077f6','{"status": "ok", "reason": "", "cell": [0, 0, 0], "timings": [{"workload": "size0=5", "seconds": {"kernel": 3.739018047862088e-05, "eager": 4.2824794801228225e-05}, "speedup": {"eager": {"median": 1.2378998152995888, "low": 1.1096575770369435, "high": 1.6529782421501553}}, "rounds": 48, "caches": "warm", "bound_share": 4.9145388110229675e-05, "bottleneck": "PyTorch calls"}], "profile": {"launches": [], "torch_ops": ["native_layer_norm"], "own_share": 0.0, "feedback": []}, "coverage": {"calls": 116, "unseen_shapes": 4, "declined": [], "tolerance": 3.814697265625e-06, "reduced_to": ""}, "notes": ["Other programs were using this machine''s cores, which can make threaded code many times slower. These figures may be far off: measure again later."], "hardware": "AMD EPYC, AVX-512, 2 threads", "program": "6c0c049b09ef7d987e27835b380077f6", "twin": null, "kind": "cpu"}');
INSERT INTO "evaluations" VALUES(7,7,'search',1.37842077690002042802e+01,'[1, 3, 2]',4.10212664218072617936e+01,'AMD EPYC, AVX-512, 2 threads','e13465d7397ac962e38989c0ba034189','{"status": "ok", "reason": "", "cell": [1, 3, 2], "timings": [{"workload": "size0=5", "seconds": {"kernel": 8.457367187527812e-06, "eager": 0.0003609746000620362}, "speedup": {"eager": {"median": 41.02126642180726, "low": 12.423037295840414, "high": 109.04128341984715}}, "rounds": 7, "caches": "warm", "bound_share": 0.0002172726914166884, "bottleneck": "call overhead"}], "profile": {"launches": ["fused_rows"], "torch_ops": [], "own_share": 0.15289518509642586, "feedback": []}, "coverage": {"calls": 44, "unseen_shapes": 4, "declined": [], "tolerance": 3.814697265625e-06, "reduced_to": ""}, "notes": [], "hardware": "AMD EPYC, AVX-512, 2 threads", "program": "e13465d7397ac962e38989c0ba034189", "twin": null, "kind": "cpu"}');
INSERT INTO "evaluations" VALUES(8,6,'search',1.44796337940001649258e+01,'[1, 3, 0]',2.83183149472744144503e+00,'AMD EPYC, AVX-512, 2 threads','92a1fbe90372751629b08a2762402cce','{"status": "ok", "reason": "", "cell": [1, 3, 0], "timings": [{"workload": "size0=5", "seconds": {"kernel": 7.466146248939017e-06, "eager": 2.8351906977580137e-05}, "speedup": {"eager": {"median": 2.8318314947274414, "low": 2.5054656044125605, "high": 19.885280119787456}}, "rounds": 7, "caches": "warm", "bound_share": 0.0002461182609963585, "bottleneck": "call overhead"}], "profile": {"launches": ["fused_rows"], "torch_ops": [], "own_share": 0.09640154813365792, "feedback": []}, "coverage": {"calls": 44, "unseen_shapes": 4, "declined": [], "tolerance": 3.814697265625e-06, "reduced_to": ""}, "notes": [], "hardware": "AMD EPYC, AVX-512, 2 threads", "program": "92a1fbe90372751629b08a2762402cce", "twin": null, "kind": "cpu"}');
INSERT INTO "evaluations" VALUES(9,9,'search',1.60207880770003612273e+01,'[1, 3, 1]',4.24509803666629714768e+00,'AMD EPYC, AVX-512, 2 threads','3c48f7b1e9e1c7f5987f220814ab937e','{"status": "ok", "reason": "", "cell": [1, 3, 1], "timings": [{"workload": "size0=5", "seconds": {"kernel": 7.827605394460214e-06, "eager": 3.293717283814198e-05}, "speedup": {"eager": {"median": 4.245098036666297, "low": 1.75553343298393, "high": 5.206543030317921}}, "rounds": 7, "caches": "warm", "bound_share": 0.00023475313822460164, "bottleneck": "call overhead"}], "profile": {"launches": ["fused_rows"], "torch_ops": [], "own_share": 0.15226337523432315, "feedback": []}, "coverage": {"calls": 44, "unseen_shapes": 4, "declined": [], "tolerance": 3.814697265625e-06, "reduced_to": ""}, "notes": [], "hardware": "AMD EPYC, AVX-512, 2 threads", "program": "3c48f7b1e9e1c7f5987f220814ab937e", "twin": null, "kind": "cpu"}');
INSERT INTO "evaluations" VALUES(10,8,'search',1.64792779510003128962e+01,'[1, 3, 3]',1.00684406337720022683e+00,'AMD EPYC, AVX-512, 2 threads','859212f76d0bd473c4022cd49485165f','{"status": "ok", "reason": "", "cell": [1, 3, 3], "timings": [{"workload": "size0=5", "seconds": {"kernel": 1.7249540838992576e-05, "eager": 1.7165217687285067e-05}, "speedup": {"eager": {"median": 1.0068440633772002, "low": 0.8583923400848995, "high": 2.681050167381731}}, "rounds": 7, "caches": "warm", "bound_share": 0.00010652775910298809, "bottleneck": "call overhead"}], "profile": {"launches": ["fused_rows"], "torch_ops": [], "own_share": 0.4656041380462164, "feedback": []}, "coverage": {"calls": 44, "unseen_shapes": 4, "declined": [], "tolerance": 3.814697265625e-06, "reduced_to": ""}, "notes": [], "hardware": "AMD EPYC, AVX-512, 2 threads", "program": "859212f76d0bd473c4022cd49485165f", "twin": null, "kind": "cpu"}');
INSERT INTO "evaluations" VALUES(11,11,'search',1.80251548780001940031e+01,'[0, 3, 1]',2.50339653343360568626e+00,'AMD EPYC, AVX-512, 2 threads','db5b6244d63e9f8e52c825749a86db1e','{"status": "ok", "reason": "", "cell": [0, 3, 1], "timings": [{"workload": "size0=5", "seconds": {"kernel": 8.24212200188737e-06, "eager": 2.0164765102292477e-05}, "speedup": {"eager": {"median": 2.5033965334336057, "low": 2.1998699976332574, "high": 11.68021272103779}}, "rounds": 7, "caches": "warm", "bound_share": 0.00022294682494539307, "bottleneck": "call overhead"}], "profile": {"launches": ["fused_rows"], "torch_ops": [], "own_share": 0.1288346311201003, "feedback": []}, "coverage": {"calls": 44, "unseen_shapes": 4, "declined": [], "tolerance": 3.814697265625e-06, "reduced_to": ""}, "notes": [], "hardware": "AMD EPYC, AVX-512, 2 threads", "program": "db5b6244d63e9f8e52c825749a86db1e", "twin": null, "kind": "cpu"}');
INSERT INTO "evaluations" VALUES(12,10,'search',1.85398089210002581239e+01,'[2, 2, 1]',1.11880548263418222454e+00,'AMD EPYC, AVX-512, 2 threads','9ec4659fe4f3792bae22cf0f58f15a13','{"status": "ok", "reason": "", "cell": [2, 2, 1], "timings": [{"workload": "size0=5", "seconds": {"kernel": 1.858783443661559e-05, "eager": 2.072547887267964e-05}, "speedup": {"eager": {"median": 1.1188054826341822, "low": 0.5035745537368189, "high": 2.2822174866476326}}, "rounds": 7, "caches": "warm", "bound_share": 9.885793514028802e-05, "bottleneck": "call overhead"}], "profile": {"launches": ["fused_rows", "fused_rows1", "fused_pointwise"], "torch_ops": [], "own_share": 0.20131971538523025, "feedback": []}, "coverage": {"calls": 44, "unseen_shapes": 4, "declined": [], "tolerance": 3.814697265625e-06, "reduced_to": ""}, "notes": [], "hardware": "AMD EPYC, AVX-512, 2 threads", "program": "9ec4659fe4f3792bae22cf0f58f15a13", "twin": null, "kind": "cpu"}');
INSERT INTO "evaluations" VALUES(13,12,'search',2.06814080740000463256e+01,'[1, 3, 2]',3.10944244294340510492e+00,'AMD EPYC, AVX-512, 2 threads','fcaaad0a6a675bb083d845c854699870','{"status": "ok", "reason": "", "cell": [1, 3, 2], "timings": [{"workload": "size0=5", "seconds": {"kernel": 8.182411485590248e-06, "eager": 2.5294131067585996e-05}, "speedup": {"eager": {"median": 3.109442442943405, "low": 1.9654114512926282, "high": 4.253473434594182}}, "rounds": 2, "caches": "warm", "bound_share": 0.00022457376219338373, "bottleneck": "call overhead"}], "profile": {"launches": ["fused_rows"], "torch_ops": [], "own_share": 0.15289238819190704, "feedback": []}, "coverage": {"calls": 44, "unseen_shapes": 4, "declined": [], "tolerance": 3.814697265625e-06, "reduced_to": ""}, "notes": [], "hardware": "AMD EPYC, AVX-512, 2 threads", "program": "fcaaad0a6a675bb083d845c854699870", "twin": null, "kind": "cpu"}');
INSERT INTO "evaluations" VALUES(14,7,'confirm',2.7367424919000313821e+01,'[1, 3, 2]',5.36041441759430092872e+00,'AMD EPYC, AVX-512, 2 threads','e13465d7397ac962e38989c0ba034189','{"status": "ok", "reason": "", "cell": [1, 3, 2], "timings": [{"workload": "size0=5", "seconds": {"kernel": 7.910448171390143e-06, "eager": 4.198788466103287e-05}, "speedup": {"eager": {"median": 5.360414417594301, "low": 4.9756685684277615, "high": 5.781744850731513}}, "rounds": 48, "caches": "warm", "bound_share": 0.00023229466792782654, "bottleneck": "call overhead"}], "profile": {"launches": ["fused_rows"], "torch_ops": [], "own_share": 0.15358401020890508, "feedback": []}, "coverage": {"calls": 116, "unseen_shapes": 4, "declined": [], "tolerance": 3.814697265625e-06, "reduced_to": ""}, "notes": [], "hardware": "AMD EPYC, AVX-512, 2 threads", "program": "e13465d7397ac962e38989c0ba034189", "twin": null, "kind": "cpu"}');
CREATE TABLE "facts" (
   "name" TEXT PRIMARY KEY,
   "value" TEXT
);
INSERT INTO "facts" VALUES('config','{"task": null, "sizes": {}, "dtype": null, "backend": "cpp", "arch": null, "start_from": [], "run_dir": "run", "seed": 0, "budget": {"evaluations": 10, "minutes": null, "usd": null, "calls": 9}, "eval": {"baselines": ["eager"], "timeout": null, "memory_gb": null, "tolerance": null, "tf32": false, "allow_constant_output": false, "cuda_graphs": false, "nsight": true, "confine": true, "against": null}, "llm": {"model": null, "api_base": null, "models": [], "command": null, "price": null, "concurrency": 1, "temperature": null, "max_tokens": null, "context": null, "timeout": 600.0, "patience": 120.0, "judge": true, "evolve_every": 8, "prompts_from": null}, "search": {"islands": 2, "migrate_every": 12, "settings_per_idea": 8, "plan_share": 0.0, "strategies": 3, "patience": 4, "surrogate": true, "settings_per_sweep": 3}, "memory": {"enabled": false, "file": null}, "cluster": {"kind": "local", "builders": null, "gpus": null, "address": null, "hardware": null, "devices": null, "patience": 120.0}}');
INSERT INTO "facts" VALUES('task','{"name": "LayerNorm", "source": "import torch\n\n\nclass Model(torch.nn.LayerNorm):\n    def __init__(self):\n        torch.nn.Module.__init__(self)\n        self.normalized_shape = (8,)\n        self.eps = 1e-05\n        self.elementwise_affine = True\n        self.weight = torch.nn.Parameter(torch.zeros((8,), dtype=torch.float32))\n        self.bias = torch.nn.Parameter(torch.zeros((8,), dtype=torch.float32))\n\n\nsize0 = 5\n\n\ndef get_inputs():\n    return [\n        torch.randn(size0, 8).mul(0.654).add(0.223836),\n    ]\n", "sizes": {}, "dtype": null, "helpers": {}, "tensors": {}, "origin": {}, "expert_file": null, "expert_source": ""}');
INSERT INTO "facts" VALUES('hardware','"AMD EPYC, AVX-512, 2 threads"');
INSERT INTO "facts" VALUES('seconds','20.700388020000446');
INSERT INTO "facts" VALUES('finished','"budget.evaluations"');
CREATE TABLE "prompts" (
   "id" INTEGER PRIMARY KEY,
   "parent" INTEGER,
   "note" TEXT,
   "sections" TEXT
);
INSERT INTO "prompts" VALUES(1,NULL,'built in','{"philosophy": "First remove work, then move less memory, then keep the vector units full. One large, well-founded change beats several\nsmall ones; differences under 3% are lost in the noise. Keep the file short enough to review.", "strategies": "- Simplify the mathematics: fold constants and weights in `prepare`, skip what the output does not need, and do not\n  compute a value twice.\n- Read each input once. Keep intermediate results in registers or in a buffer that fits L1, never in a new tensor.\n- For matrix products, pack weights into panels and keep a tile of sums in registers.\n- Use several independent accumulators, or work on several rows at once, where one result waits for the last.\n- While a row is worked on in cache, prefetch the next.\n- Give each thread one large share of the work, in a single parallel region. Below about 10 us, use one thread and keep\n  the Python in `forward` to a minimum.", "pitfalls": "- Tails: sizes are not multiples of the vector width or the tile, and may be 1.\n- Subtract the maximum before `exp`. Do not take a variance as the mean of squares less the squared mean.\n- An integer index times a stride can pass 2^31: use `long`.\n- Stores that go past the caches are slower unless the output is larger than the last cache.", "analysis": "Estimate the bytes that must move and the vector instructions for each element, and compare both with the measured\ntime. Near the machine''s bound, only less work helps. Far below it, look for scalar code, a chain of dependent\ninstructions, idle threads, or time spent in PyTorch calls."}');
CREATE TABLE "settings" (
   "id" INTEGER PRIMARY KEY,
   "parent" INTEGER REFERENCES "candidates"("id"),
   "fitness" REAL,
   "family" TEXT,
   "params" TEXT,
   "hardware" TEXT,
   "result" TEXT
);
INSERT INTO "settings" VALUES(1,7,3.05359098176176813055e+00,'0df43ffc9254027f','{"GRAIN": 4}','AMD EPYC, AVX-512, 2 threads','{"status": "ok", "reason": "", "speedups": {"size0=5": 3.053590981761768}}');
INSERT INTO "settings" VALUES(2,7,1.88861989215983117063e+00,'0df43ffc9254027f','{"GRAIN": 64}','AMD EPYC, AVX-512, 2 threads','{"status": "ok", "reason": "", "speedups": {"size0=5": 1.8886198921598312}}');
INSERT INTO "settings" VALUES(3,7,4.37401551131023,'0df43ffc9254027f','{"GRAIN": 1}','AMD EPYC, AVX-512, 2 threads','{"status": "ok", "reason": "", "speedups": {"size0=5": 4.37401551131023}}');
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
INSERT INTO "strategies" VALUES(1,NULL,1,1,0,2.08911276209240792667e+00,1.04175786987472118738e+01,0.5,'rules','open','Tune candidate 1','fused, vector, static threads, prefetch','[1, 3, 1]','','{"schedule": {"own_products": true, "staged": false, "vector": true, "threads": "static", "memory": "prefetch", "keep": true, "blocked": true, "own_attention": true, "own_windows": true, "own_scans": true}}');
INSERT INTO "strategies" VALUES(2,1,1,1,0,2.47623549186341929129e+00,1.04175786987472118738e+01,0.5,'rules','open','Use one thread','fused, vector, one thread, prefetch','[1, 3, 0]','','{"schedule": {"own_products": true, "staged": false, "vector": true, "threads": "serial", "memory": "prefetch", "keep": true, "blocked": true, "own_attention": true, "own_windows": true, "own_scans": true}, "origin": {"own_products": true, "staged": false, "vector": true, "threads": "static", "memory": "prefetch", "keep": true, "blocked": true, "own_attention": true, "own_windows": true, "own_scans": true}, "choice": "threads", "move": "threads: static -> serial"}');
INSERT INTO "strategies" VALUES(3,1,1,1,0,1.74497365845491181346e+00,1.04175786987472118738e+01,0.5,'rules','open','Let threads take work as they go','fused, vector, dynamic threads, prefetch','[1, 3, 2]','','{"schedule": {"own_products": true, "staged": false, "vector": true, "threads": "dynamic", "memory": "prefetch", "keep": true, "blocked": true, "own_attention": true, "own_windows": true, "own_scans": true}, "origin": {"own_products": true, "staged": false, "vector": true, "threads": "static", "memory": "prefetch", "keep": true, "blocked": true, "own_attention": true, "own_windows": true, "own_scans": true}, "choice": "threads", "move": "threads: static -> dynamic"}');
INSERT INTO "strategies" VALUES(4,1,1,1,0,1.11264432846928884579e+00,1.04175786987472118738e+01,0.5,'rules','open','Have all threads work on each row','fused, vector, cooperative threads, prefetch','[1, 3, 3]','','{"schedule": {"own_products": true, "staged": false, "vector": true, "threads": "cooperative", "memory": "prefetch", "keep": true, "blocked": true, "own_attention": true, "own_windows": true, "own_scans": true}, "origin": {"own_products": true, "staged": false, "vector": true, "threads": "static", "memory": "prefetch", "keep": true, "blocked": true, "own_attention": true, "own_windows": true, "own_scans": true}, "choice": "threads", "move": "threads: static -> cooperative"}');
INSERT INTO "strategies" VALUES(5,1,1,1,0,1.57891745965710472709e+00,1.04175786987472118738e+01,0.5,'rules','open','Write past the caches','fused, vector, static threads, stream','[2, 3, 1]','','{"schedule": {"own_products": true, "staged": false, "vector": true, "threads": "static", "memory": "stream", "keep": true, "blocked": true, "own_attention": true, "own_windows": true, "own_scans": true}, "origin": {"own_products": true, "staged": false, "vector": true, "threads": "static", "memory": "prefetch", "keep": true, "blocked": true, "own_attention": true, "own_windows": true, "own_scans": true}, "choice": "memory", "move": "memory: prefetch -> stream"}');
INSERT INTO "strategies" VALUES(6,NULL,1,1,0,1.42866359748803106732e+00,1.04175786987472118738e+01,0.5,'rules','open','Give each stage a kernel of its own','staged, vector, static threads, prefetch','[1, 2, 1]','','{"schedule": {"own_products": true, "staged": true, "vector": true, "threads": "static", "memory": "prefetch", "keep": true, "blocked": true, "own_attention": true, "own_windows": true, "own_scans": true}, "origin": {"own_products": true, "staged": false, "vector": true, "threads": "static", "memory": "prefetch", "keep": true, "blocked": true, "own_attention": true, "own_windows": true, "own_scans": true}, "choice": "staged", "move": "staged: False -> True"}');
INSERT INTO "strategies" VALUES(7,1,1,1,0,4.52367426038066178239e-01,1.04175786987472118738e+01,0.5,'rules','open','Use scalar code','fused, scalar, static threads, prefetch','[0, 3, 1]','','{"schedule": {"own_products": true, "staged": false, "vector": false, "threads": "static", "memory": "prefetch", "keep": true, "blocked": true, "own_attention": true, "own_windows": true, "own_scans": true}, "origin": {"own_products": true, "staged": false, "vector": true, "threads": "static", "memory": "prefetch", "keep": true, "blocked": true, "own_attention": true, "own_windows": true, "own_scans": true}, "choice": "vector", "move": "vector: True -> False"}');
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
CREATE INDEX "idx_settings_family"
    ON "settings" ("family");
COMMIT;
ALTER TABLE "calls" ADD COLUMN "cached_tokens" INTEGER;
ALTER TABLE "calls" ADD COLUMN "message" TEXT;
CREATE TABLE "episodes" ("id" INTEGER PRIMARY KEY, "base" INTEGER, "charged" INTEGER, "mutator" TEXT, "about" TEXT, "summary" TEXT, "candidates" TEXT, "turns" TEXT, "ending" TEXT, "report" TEXT, "source" TEXT);
INSERT INTO "episodes" VALUES(1,NULL,0,'mcp','{"session": "a"}','','[]','[]','nothing is left to gain','Nothing to add.','');
CREATE TABLE "tool_calls" ("id" INTEGER PRIMARY KEY, "episode" INTEGER REFERENCES "episodes"("id"), "turn" INTEGER, "candidate" INTEGER, "is_error" INTEGER, "key" TEXT, "name" TEXT, "arguments" TEXT, "result" TEXT);
INSERT INTO "tool_calls" VALUES(1,1,NULL,NULL,1,'b','time_kernel','{}','Error: The working file is empty.');
INSERT INTO "tool_calls" VALUES(2,1,NULL,NULL,0,'c','finish','{"report": "Nothing to add."}','The episode has ended.');
CREATE INDEX "idx_tool_calls_episode" ON "tool_calls" ("episode");
