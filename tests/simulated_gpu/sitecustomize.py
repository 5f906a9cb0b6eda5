"""A simulated GPU, for every Python process that has this file on its PYTHONPATH. `simulation.py` puts it there.

It stands in for the driver, below `torch.cuda`, Triton and CuPy, so kernelqd runs as it would on a GPU. Its tensors are
the CPU's, with a mark on their storage. An operator that mixes marked and plain tensors raises, as it does on a GPU,
and every byte that crosses between the two is counted. Triton kernels are compiled and then interpreted. CUDA kernels
are compiled by NVRTC for their facts, and by g++ to be run.

It has no streams, no limit on memory and none of a GPU's speed. Inside a dispatch mode, all tensors are plain.
"""

import contextlib
import ctypes
import functools
import importlib.abc
import importlib.util
import json
import mmap
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from types import SimpleNamespace

HERE = Path(__file__).parent
SETTINGS = json.loads((HERE / "settings.json").read_text())
HEADERS = {name: Path(SETTINGS["headers"], name).read_text() for name in ("cuda_fp16.h", "cuda_bf16.h")}
with (HERE / "counters").open("r+b") as file:
    COUNTERS = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
TO_DEVICE, TO_HOST = 0, 1
captures = []  # While a graph is captured, the list of what it replays.
queued = []  # Delays of the stream that nothing has waited for.


def visible():
    listed = os.environ.get("HIP_VISIBLE_DEVICES" if SETTINGS["amd"] else "CUDA_VISIBLE_DEVICES")
    return list(range(SETTINGS["gpus"])) if listed is None else [int(number) for number in listed.split(",") if number]


def launch(run):
    for replayed in captures:
        replayed.append(run)
    return run()


def simulate_torch(torch):
    from torch.overrides import TorchFunctionMode
    from torch.utils import _device
    from torch.utils._pytree import tree_leaves

    tensor_class, gpu = torch.Tensor, torch.device("cuda", 0)
    answers = {"device": gpu, "is_cuda": True, "is_cpu": False}
    answers = {getattr(tensor_class, name).__get__: answer for name, answer in answers.items()}
    answers[tensor_class.get_device] = 0
    unchecked = {tensor_class.data.__set__, torch._has_compatible_shallow_copy_type}
    local = threading.local()

    def tensors(tree):
        found = (
            tree if type(tree) is tuple and all(type(x) not in (list, tuple, dict) for x in tree) else tree_leaves(tree)
        )
        return [x for x in found if type(x) in (tensor_class, torch.nn.Parameter) and not x.is_meta]

    def holder(tensor):
        return tensor.untyped_storage() if tensor.layout == torch.strided else tensor

    def is_marked(tensor):
        return hasattr(holder(tensor), "on_gpu")

    def marked(result):
        for tensor in tensors((result,) if isinstance(result, tensor_class) else result):
            holder(tensor).on_gpu = True
        return result

    def names_gpu(device):
        return type(device) is int or str(device).startswith("cuda")

    def count(source, to_gpu):
        if is_marked(source) != to_gpu and source.layout == torch.strided:
            COUNTERS[TO_DEVICE if to_gpu else TO_HOST] += source.nbytes

    def moved(tensor, to_gpu, dtype, copy=False):
        count(tensor, to_gpu)
        result = tensor.to(dtype or tensor.dtype, copy=copy or is_marked(tensor) != to_gpu)
        return marked(result) if to_gpu else result

    def to(tensor, *args, copy=False, **kwargs):
        if args and isinstance(args[0], tensor_class):
            return moved(tensor, is_marked(args[0]), args[0].dtype, copy)
        device, dtype, *_ = torch._C._nn._parse_to(*(gpu if type(x) is int else x for x in args), **kwargs)
        if device is None or device.type == "meta":
            result = tensor.to(*args, copy=copy, **kwargs)
            return marked(result) if is_marked(tensor) else result
        return moved(tensor, device.type == "cuda", dtype, copy)

    def call(func, args, kwargs):
        if not (given := tensors((*args, *kwargs.values()))) and "device" not in kwargs:
            return func(*args, **kwargs)
        if func in answers:
            return answers[func] if is_marked(args[0]) else func(*args)
        if func in (tensor_class.cuda, tensor_class.cpu):
            return moved(args[0], func is tensor_class.cuda, None)
        if func is tensor_class.to and given and given[0] is args[0]:
            return to(*args, **kwargs)
        if func in (tensor_class.copy_, tensor_class.__setitem__):
            if isinstance(args[-1], tensor_class):
                count(args[-1], is_marked(args[0]))
            return launch(lambda: func(*args, **kwargs))
        on_gpu = any(map(is_marked, given))
        if on_gpu and func in (tensor_class.numpy, tensor_class.__array__):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if on_gpu and func in (tensor_class.item, tensor_class.tolist, tensor_class.__float__, tensor_class.__bool__):
            assert not captures, "operation not permitted when stream is capturing"
            count(args[0], False)
        is_indexing = func is tensor_class.__getitem__ and is_marked(args[0])
        if on_gpu and func not in unchecked and not is_indexing and any(x.ndim and not is_marked(x) for x in given):
            raise RuntimeError("Expected all tensors to be on the same device, but found at least two: cuda:0 and cpu!")
        if kwargs.get("device") is not None and (on_gpu := names_gpu(kwargs["device"])):
            kwargs = kwargs | {"device": "cpu"}
        if on_gpu and (generator := kwargs.get("generator")) is not None and generator.device.type == "cpu":
            raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
        if on_gpu and func is torch.empty and getattr(local, "pool", None):
            return marked(shared(args[0]))
        result = func(*args, **kwargs)
        if captures and isinstance(result, tensor_class) and "empty" not in func.__name__ and not result._is_view():
            captures[0].append(lambda: result.copy_(func(*args, **kwargs)))
        return marked(result) if on_gpu and func not in unchecked else result

    def set_(tensor, *args, real=tensor_class.set_):
        """Modes do not see it."""
        with torch._C.DisableTorchFunction():
            return marked(real(tensor, *args)) if is_marked(tensor) else real(tensor, *args)

    class Simulation(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            return call(func, args, kwargs or {})

    def enter():
        """Modes belong to a thread."""
        if not hasattr(local, "mode"):
            local.mode = Simulation().__enter__()

    def with_default_device(self, func, types, args=(), kwargs=None, real=_device.DeviceContext.__torch_function__):
        if self.device.type == "cuda" and func in _device._device_constructors() and not (kwargs or {}).get("device"):
            return call(func, args, (kwargs or {}) | {"device": gpu})
        return real(self, func, types, args, kwargs)

    def init():
        time.sleep(SETTINGS["seconds_to_start"])
        enter()
        threading.setprofile(lambda *_: (sys.setprofile(None), enter()))

    def shared(size):
        handle, path = tempfile.mkstemp(prefix=f"{SETTINGS['name']}-", dir="/dev/shm")
        os.close(handle)
        (memory := torch.from_file(path, shared=True, size=size, dtype=torch.uint8)).untyped_storage().path = path
        return memory

    @contextlib.contextmanager
    def use_mem_pool(pool):
        local.pool = pool
        yield
        local.pool = None

    def properties(number):
        facts = {"name": "Simulated GPU", "uuid": f"{SETTINGS['name']}-{visible()[number]}", "major": 9, "minor": 0}
        facts |= {"gcnArchName": "gfx942:xnack-", "warp_size": 32, "max_threads_per_multi_processor": 2048}
        facts |= {"multi_processor_count": 8, "L2_cache_size": SETTINGS["cache"], "total_memory": SETTINGS["memory"]}
        return SimpleNamespace(**facts, shared_memory_per_block_optin=227 << 10)

    class Event:
        def __init__(self, enable_timing):
            self.synchronize = lambda: None

        def record(self, stream):
            self.time = time.perf_counter()

        def elapsed_time(self, end):
            return 1000 * (end.time - self.time)

    class Graph(list):
        def replay(self):
            with torch._C.DisableTorchFunction():
                for step in self:
                    step()

    @contextlib.contextmanager
    def capturing(graph, stream):
        captures.append(graph)
        try:
            yield
        finally:
            captures.clear()

    def nothing():
        return lambda *_, **__: None  # A new one each time, since dynamo keeps a rule for each function.

    idle = "set_device empty_cache _lazy_init Stream current_stream set_rng_state"
    replaced = {name: nothing() for name in idle.split()}
    replaced |= {
        "init": init,
        "_sleep": lambda cycles: queued.append(cycles),
        "synchronize": lambda *_: queued.clear(),
        "is_available": lambda: bool(visible()),
        "device_count": lambda: len(visible()),
        "current_device": lambda: 0,
        "get_device_properties": lambda number=0: properties(number if type(number) is int else 0),
        "get_device_capability": lambda *_: (9, 0),
        "manual_seed": nothing(),  # Its tensors are drawn by the CPU's generator.
        "MemPool": type("MemPool", (), {}),
        "use_mem_pool": use_mem_pool,
        "Event": Event,
        "CUDAGraph": Graph,
        "graph": capturing,
        "stream": lambda stream: contextlib.nullcontext(),
        "is_current_stream_capturing": lambda: bool(captures),
        "get_rng_state": lambda *_: torch.get_rng_state(),
    }
    vars(torch.cuda).update(replaced)
    torch.cuda.profiler.profile, torch._C._cuda_getCurrentRawStream = contextlib.nullcontext, lambda device: 0
    torch.version.hip = "7.0" if SETTINGS["amd"] else None
    tensor_class.set_, storage_class = set_, torch.UntypedStorage
    storage_class._share_cuda_ = lambda self: (0, self.path, self.nbytes(), 0, b"", 0, b"", True)
    storage_class._release_ipc_counter_cuda = nothing()
    storage_class._new_shared_cuda = lambda device, path, size, *_: storage_class.from_file(path, True, size)
    _device.DeviceContext.__torch_function__ = with_default_device
    os.register_at_fork(after_in_child=lambda: visible() and enter())


def simulate_triton(triton):
    from triton.backends.compiler import GPUTarget
    from triton.runtime import interpreter, jit

    if not visible():
        return
    target = GPUTarget("hip", "gfx942", 64) if SETTINGS["amd"] else GPUTarget("cuda", 90, 32)
    answers = {"get_current_target": target, "get_current_device": 0, "get_current_stream": 0}
    driver = SimpleNamespace(**{name: lambda *_, answer=answer: answer for name, answer in answers.items()})
    triton.runtime.driver.set_active(driver)

    @functools.cache
    def interpreted(function):
        patch_interpreter()
        return interpreter.InterpretedFunction(function)

    @functools.cache
    def patch_interpreter():
        if "kernelqd.evaluators.devices" in sys.modules:  # The release that benchmarks compare with.
            importlib.import_module("kernelqd.evaluators.backends.gpu.interpreter").mend_interpreter()
        else:
            importlib.import_module("kernelqd.evaluators.backends.triton.interpreter").patch_interpreter()

    def run(kernel, x, y, z, *given):
        args = given[6:]  # After the stream, the handle, metadata and hooks.
        if any(getattr(arg, "is_cpu", False) for arg in args):
            raise ValueError("Pointer argument cannot be accessed from Triton (cpu tensor?)")
        launch(lambda: interpreted(kernel.src.fn.fn).run(*args, grid=(x, y, z), warmup=False))

    def call(self, *args, **kwargs):
        """The interpreter's own leaves Triton's language patched, after which nothing compiles."""
        scope = interpreter._patch_lang(self.fn)
        try:
            return interpreted(self.fn).rewrite()(*args, **kwargs)
        finally:
            scope.restore()

    jit.JITFunction.__call__ = call
    triton.compiler.CompiledKernel._init_handles = lambda self: None
    triton.compiler.CompiledKernel.run = property(lambda kernel: functools.partial(run, kernel))


def simulate_nvrtc(nvrtc):
    """A shared library takes the cubin's place."""

    def compile_unit(unit, real=nvrtc.compile_unit):
        compiled, text = real(unit), unit.source
        for name, listed in re.findall(r"__global__ void (?:__launch_bounds__\(\w+\)\s*)?(\w+)\(([^)]*)\)", text):
            kinds = [parameter.strip().rpartition(" ")[0] for parameter in listed.split(",")]
            given = ", ".join(f"*({kind}*)values[{i}]" for i, kind in enumerate(kinds))
            text += f'extern "C" bool launch_{name}(unsigned x, unsigned y, unsigned threads, void** values) {{'
            text += f"return host::launch({{x, y, 1}}, threads, [=] {{ {name}({given}); }}); }}\n"
        with tempfile.TemporaryDirectory() as folder:
            for name, header in HEADERS.items():
                Path(folder, name).write_text(header)
            flags = [
                "-std=c++17",
                "-O1",
                "-shared",
                "-fPIC",
                "-w",
                f"-I{nvrtc.INCLUDE}",
                "-I.",
                "-include",
                "cuda_fp16.h",
            ]
            command = ["g++", *flags, *(f"-D{n}={value}" for n, value in unit.defines), "-xc++", "-", "-o", "kernel.so"]
            subprocess.run(command, input=text, text=True, cwd=folder, check=True)
            library = Path(folder, "kernel.so").read_bytes()
        return nvrtc.Compiled(compiled.binary.partition(b"\n")[0] + b"\n" + library, compiled.ptx, compiled.log)

    nvrtc.compile_unit = compile_unit


def simulate_cupy(cuda):
    class Module:
        def load(self, binary):
            with tempfile.NamedTemporaryFile(prefix=f"{time.time_ns()}-") as file:
                Path(file.name).write_bytes(binary)
                self._library = ctypes.CDLL(file.name)

        def get_function(self, name):
            function = getattr(self._library, f"launch_{name}")
            function.restype = ctypes.c_bool

            def run(grid, block, values):
                buffers = [ctypes.create_string_buffer(value.tobytes()) for value in values]
                pointers = (ctypes.c_void_p * len(buffers))(*map(ctypes.addressof, buffers))
                assert function(*(*grid, 1)[:2], block[0], pointers), "a barrier is not reached by all threads"

            def call(grid, block, values, shared, stream):
                launch(lambda: run(grid, block, values))

            call.ptr = 0
            return call

    cuda.Device, cuda.function = contextlib.nullcontext, SimpleNamespace(Module=Module)
    cuda.driver = SimpleNamespace(funcSetAttribute=lambda *_: None, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES=8)


def require_idle_stream(worker):
    """On a GPU, work that is queued when a worker answers would go on to write to the arena."""

    def send(self, reply, real=worker.Channel.send):
        assert not queued or type(reply).__name__ == "BuildNeeded", "the worker answered with work still queued"
        real(self, reply)

    worker.Channel.send = send


def shrink_peaks(device):
    device.COPIED_BYTES, device.MATMUL_SIZE = 4 << 20, 128


def fix_peaks(devices):
    """For the release that benchmarks compare with."""
    devices.Cuda.peaks = lambda self, dtype: devices.Peaks(1e11, [4e10] * len(devices.WORKING_SETS))


class AfterImport(importlib.abc.MetaPathFinder):
    def __init__(self, hooks):
        self._hooks = hooks

    def find_spec(self, name, path, target=None):
        if not (hook := self._hooks.pop(name, None)) or not (spec := importlib.util.find_spec(name)):
            return None
        real = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (real(module), hook(module))
        return spec


HOOKS = {"torch": simulate_torch, "triton": simulate_triton, "cupy.cuda": simulate_cupy}
HOOKS |= {"kernelqd.runtime.nvrtc": simulate_nvrtc, "kernelqd.evaluators.backends.gpu.device": shrink_peaks}
HOOKS |= {"kernelqd.evaluators.worker.worker": require_idle_stream}
sys.meta_path.insert(0, AfterImport(HOOKS | {"kernelqd.evaluators.devices": fix_peaks}))
