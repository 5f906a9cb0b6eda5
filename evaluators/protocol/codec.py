"""A worker's replies as JSON. They are never unpickled, and are checked against their types as they are read."""

import dataclasses
import functools
import json
import types
import typing
from typing import Any, Literal

import torch


def encode(reply: Any) -> bytes:
    return json.dumps(reply, default=_as_json).encode()


def decode(kind: Any, value: Any) -> Any:
    """Parsed JSON as a `kind`. Raises ValueError if it is none."""
    origin, parts = typing.get_origin(kind) or kind, typing.get_args(kind)
    if kind is Any or (origin is Literal and value in parts):
        return value
    if origin in (types.UnionType, typing.Union):
        for option in parts:
            if type(value) is option or (type(value) is dict and value.get("type") == option.__name__):
                return decode(option, value)
    elif type(value) is dict and origin is dict:
        return {key: decode(parts[1], item) for key, item in value.items()}
    elif type(value) is dict and dataclasses.is_dataclass(kind):
        return kind(**{name: decode(field, value.get(name)) for name, field in _fields(kind).items()})  # pyright: ignore
    elif type(value) is list and origin in (list, tuple):
        return origin(decode(parts[0], item) for item in value)
    elif type(value) is str and kind is torch.dtype and isinstance(dtype := vars(torch).get(value), torch.dtype):
        return dtype
    elif type(value) is kind:
        return value
    raise ValueError(f"not a {kind}")


def _as_json(value: Any) -> Any:
    if isinstance(value, torch.dtype):
        return str(value).removeprefix("torch.")
    if not dataclasses.is_dataclass(value):
        raise TypeError(f"a {type(value).__name__} is not JSON")
    return {"type": type(value).__name__, **vars(value)}


_fields = functools.cache(typing.get_type_hints)
