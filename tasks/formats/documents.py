"""JSON, JSON Lines and YAML files, held to a schema."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from ...conf import UsageError
from ...conf.files import read_text

MAX_LINES_BYTES = 32 << 20

Scalar = bool | int | float | str | None
Setting = Scalar | list[Scalar | list[Scalar]]
Schema = TypeVar("Schema", bound=BaseModel)


def read_document(path: Path, what: str, schema: type[Schema]) -> Schema:
    load = json.loads if path.suffix.lower() == ".json" else yaml.safe_load
    return _parsed(read_text(path, what), load, schema, f"The {what} {path}")


def read_lines(path: Path, what: str, schema: type[Schema]) -> list[Schema]:
    lines = enumerate(read_text(path, what, MAX_LINES_BYTES).split("\n"), 1)
    return [_parsed(line, json.loads, schema, f"Line {i} of the {what} {path}") for i, line in lines if line.strip()]


def _parsed(text: str, load: Callable[[str], Any], schema: type[Schema], subject: str) -> Schema:
    try:
        return schema.model_validate(load(text))
    except ValidationError as error:
        fault = error.errors()[0]
        place = repr(".".join(map(str, fault["loc"]))) if fault["loc"] else "its top level"
        raise UsageError(f"{subject} is not valid at {place}: {fault['msg'].split(' or instance of')[0]}.") from None
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise UsageError(f"{subject} cannot be parsed: {' '.join(str(error).split())}") from None
