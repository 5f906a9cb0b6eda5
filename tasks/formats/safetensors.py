"""One tensor of a safetensors file, as bytes. The library would need PyTorch, or read the whole file."""

import json
import math
from pathlib import Path

from ...conf import UsageError, nearest
from ..stored import Stored

MAX_HEADER_BYTES = 16 << 20
LFS_POINTER = b"version https://git-lfs"

# PyTorch's name for each type, its name in the file, and its bytes.
DTYPES = {
    "float64": ("F64", 8),
    "float32": ("F32", 4),
    "float16": ("F16", 2),
    "bfloat16": ("BF16", 2),
    "float8_e4m3fn": ("F8_E4M3", 1),
    "float8_e5m2": ("F8_E5M2", 1),
    "float4_e2m1fn_x2": ("F4", 1),
    "int64": ("I64", 8),
    "int32": ("I32", 4),
    "int16": ("I16", 2),
    "int8": ("I8", 1),
    "uint8": ("U8", 1),
    "bool": ("BOOL", 1),
}


def read_tensor(path: Path, key: str, dtype: str, shape: tuple[int, ...]) -> Stored:
    """Raises UsageError unless the file has it with that type and shape."""
    code, size = DTYPES[dtype][0], DTYPES[dtype][1] * math.prod(shape)
    counted = [*shape[:-1], *(n * (2 if code == "F4" else 1) for n in shape[-1:])]  # The file counts values, not pairs.
    try:
        with path.open("rb") as file:
            if (first := file.read(len(LFS_POINTER))) == LFS_POINTER:
                raise UsageError(f"{path} is a Git LFS pointer, not the data. Run `git lfs pull` in its repository.")
            length = int.from_bytes(first[:8], "little")
            file.seek(8)
            header = dict(json.loads(file.read(min(length, MAX_HEADER_BYTES))))
            if key not in header:
                raise UsageError(f"{path} has no tensor {key!r}. {nearest(key, map(repr, list(header)[:20]))}")
            entry = header[key]
            if (entry["dtype"], entry["shape"]) != (code, counted):
                found = f"{entry['dtype']!r} {entry['shape']!r}"
                raise UsageError(f"{key!r} in {path} is {found}, but its workload needs {code!r} {counted}.")
            start, end = entry["data_offsets"]
            file.seek(8 + length + start)
            if start < 0 or end - start != size or len(data := file.read(size)) != size:
                raise ValueError
    except OSError as error:
        raise UsageError(f"Cannot read the tensor file {path}: {error.strerror}.") from None
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        raise UsageError(f"{path} is not a safetensors file, or it is cut short.") from None
    return Stored(dtype, shape, data)
