"""Triton's interpreter, patched where it is known to be wrong. What it still cannot do is never the kernel's fault.

It keeps bfloat16 as 16-bit integers, which it adds and multiplies as such, and it rounds to bfloat16 by cutting. It
has no libdevice. Version 3.6 cannot loop to a bound that is an argument under NumPy 2.4. Its 8-bit floats round
unlike a GPU's, which is not patched.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ..interface import DeviceRequired

_LIBDEVICE = {"rcp_rn": "reciprocal", "rint": "round", "nearbyint": "round", "fast_dividef": "div", "div_rn": "div"}
_LIBDEVICE |= {"sqrt_rn": "sqrt", "fast_expf": "exp", "fast_logf": "log", "fast_tanhf": "tanh", "fast_powf": "pow"}
_SAME_NAME = (
    "abs acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf erfc erfinv exp exp2 expm1 floor fmod hypot "
    "lgamma log log10 log1p log2 pow rsqrt sin sinh sqrt tan tanh trunc"
)


def patch_interpreter() -> None:
    import triton.language as tl
    from triton.language.extra import libdevice
    from triton.language.extra.cuda import libdevice as cuda_libdevice
    from triton.runtime import interpreter

    module: Any = interpreter
    builder, handle = module.InterpreterBuilder, module.TensorHandle

    def is_narrow(x: Any) -> bool:
        return isinstance(x, handle) and x.dtype.scalar == tl.bfloat16

    def widened(x: Any) -> Any:
        return handle((x.data.astype(np.uint32) << 16).view(np.float32), tl.float32) if is_narrow(x) else x

    def narrowed(data: np.ndarray) -> Any:
        return handle(torch.from_numpy(np.array(data, np.float32)).bfloat16().view(torch.uint16).numpy(), tl.bfloat16)

    def in_float32(real: Any, self: Any, *args: Any) -> Any:
        result = real(self, *map(widened, args))
        if not any(map(is_narrow, args)):
            return result
        return narrowed(result.data) if result.data.dtype == np.float32 else result

    def cast(real: Any, self: Any, source: Any, to: Any, *rounding: Any) -> Any:
        if source.dtype.scalar.is_fp8() or to.scalar.is_fp8():
            raise NotImplementedError("8-bit floats")
        if to.scalar == tl.bfloat16:
            return narrowed(widened(source).data)
        return plain_cast(self, widened(source), to) if is_narrow(source) else real(self, source, to, *rounding)

    def reduction(real: Any, self: Any, inputs: Any) -> Any:
        if not any(value.dtype == tl.bfloat16 for value in inputs):
            return real(self, inputs)
        if len(inputs) > 1:
            raise NotImplementedError("a reduction of several values in bfloat16")
        result = real(self, (inputs[0].to(tl.float32),))
        return (result[0] if isinstance(result, tuple | list) else result).to(tl.bfloat16)

    def patch_tensor(real: Any, tensor: Any, scope: Any) -> None:
        real(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    def run(real: Any, *args: Any, **kwargs: Any) -> Any:
        """Its own copies of the arguments are neither the kernel's PyTorch calls nor on a GPU.

        The function stands for the compiled kernel that a launch returns, from which a launcher can be made.
        """
        try:
            with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), np.errstate(all="ignore"):
                real(*args, **kwargs)
            return args[0]
        except module.InterpreterError as error:
            while error.__cause__:
                error = error.__cause__
            raise DeviceRequired(f"Triton's interpreter cannot run it ({type(error).__name__}: {error})") from None

    def by_pytorch(name: str, *args: Any) -> Any:
        like: Any = next(value for value in args if isinstance(value, tl.tensor))
        values = [np.array(value.handle.data if isinstance(value, tl.tensor) else value) for value in args]
        exact = getattr(torch, name)(*(torch.from_numpy(value).double() for value in values)).numpy()
        kind = tl.block_type(like.dtype, list(exact.shape)) if like.type.is_block() else like.dtype
        return tl.tensor(handle(exact.astype(like.handle.data.dtype), like.dtype), kind)

    plain_cast = builder.cast_impl
    for name in ("binary_op", "unary_op", "ternary_op", "create_fma"):
        _wrap(builder, name, in_float32)
    for name in ("cast_impl", "create_fp_to_fp"):
        _wrap(builder, name, cast)
    _wrap(builder, "create_dot", lambda real, self, a, b, *rest: real(self, widened(a), widened(b), *rest))
    builder.get_bf16 = lambda self, value: narrowed(np.array([value]))
    for kind in (module.ReduceOps, module.ScanOps):
        _wrap(kind, "apply_impl", reduction)
    _wrap(module, "_patch_lang_tensor", patch_tensor)
    _wrap(module.InterpretedFunction, "run", run)
    for name, own in (_LIBDEVICE | {name: name for name in _SAME_NAME.split()}).items():
        for library in (libdevice, cuda_libdevice):
            setattr(library, name, functools.partial(by_pytorch, own))


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    real = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: wrapper(real, *args, **kwargs))
