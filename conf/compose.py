"""From command-line overrides to a Config, through Hydra."""

import re
from collections.abc import Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, cast

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from .errors import UsageError, nearest
from .schema import GROUPS, Config

FOLDER = Path(__file__).parent
KEYS = [
    *(option.name for option in fields(Config) if option.name != "sizes"),
    *(f"{group}.{option.name}" for group, kind in GROUPS.items() for option in fields(kind)),
]
KEYS.remove("cluster.kind")  # It is chosen by its preset: cluster=ray.
LIST_KEYS = ("start_from", "eval.baselines", "llm.models")
TEXT_KEYS = (
    *("task", "run_dir", "llm.model", "llm.api_base", "llm.command", "llm.prompts_from", "memory.file"),
    *("cluster.address", "cluster.hardware", "eval.against"),
)


def compose(overrides: Sequence[str], base: Config | None = None) -> Config:
    """The defaults, or `base`, with `key=value` overrides applied. Raises UsageError for any that is wrong."""
    arguments = [for_hydra(override) for override in overrides]
    _register_schema()
    with hydra.initialize_config_dir(str(FOLDER), version_base="1.3"):
        try:
            values = _resolve(arguments)
        except (HydraException, OmegaConfBaseException):
            for override, argument in zip(overrides, arguments, strict=True):
                _blame(override, argument)
            raise
    if base is None:
        return Config.from_dict(values)
    merged = asdict(base)
    for group, _, name in (key_of(override).partition(".") for override in overrides):
        merged[group] = merged[group] | {name: values[group][name]} if name else values[group]
    return Config.from_dict(merged)


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+")


def to_yaml(config: Config) -> str:
    return yaml.safe_dump(asdict(config), sort_keys=False, allow_unicode=True)


def _register_schema() -> None:
    schema = OmegaConf.structured(Config)
    for node in (schema, *(schema[group] for group in GROUPS)):
        OmegaConf.set_readonly(node, False)  # The dataclasses are frozen; their nodes must take overrides.
    ConfigStore.instance().store("schema", schema)


def _resolve(arguments: list[str]) -> dict[str, Any]:
    return cast(dict[str, Any], OmegaConf.to_container(hydra.compose("config", arguments), resolve=True))


def _blame(override: str, argument: str) -> None:
    try:
        _resolve([argument])
    except (HydraException, OmegaConfBaseException) as error:
        cause = str(error.__cause__ or error).splitlines()[0]
        cause = "Several values need --multirun." if cause.startswith("Ambiguous value") else cause
        raise UsageError(f"Bad option {override}: {cause}") from None


def for_hydra(override: str) -> str:
    """Hydra's grammar refuses accents, brackets and new keys, so quote what is text and add the plus."""
    key, value = key_of(override), override.partition("=")[2]
    if "=" not in override:
        raise UsageError(f"Options are written key=value, as in task=softmax. This one is not: {override}")
    if key.startswith("sizes."):
        as_lists = value.replace("(", "[").replace(",)", "]").replace(")", "]")
        return f"++{key}={as_lists if value.startswith('(') else value}"
    if key not in KEYS:
        raise UsageError(f"There is no option {key}. {nearest(key, KEYS)}")
    if key in GROUPS and value not in (presets := sorted(file.stem for file in (FOLDER / key).glob("*.yaml"))):
        raise UsageError(f"There is no {key}={value}. {nearest(value, presets)}")
    if key in LIST_KEYS:
        return f"{key}=[{','.join(_quoted(item) for item in items_in(value))}]"
    if key in TEXT_KEYS and value != "null":
        return f"{key}={_quoted(_unquoted(value))}"
    return f"{key}={value}"


def items_in(value: str) -> list[str]:
    if not (value.startswith("[") and value.endswith("]")):
        return [_unquoted(value)]
    items = re.findall(r"""\s*('[^']*'|"[^"]*"|[^,]+)\s*(?:,|$)""", value[1:-1])
    return [_unquoted(item.strip()) for item in items]


def _unquoted(value: str) -> str:
    """Those who know Hydra quote values themselves."""
    return value[1:-1] if re.fullmatch(r"""'[^']*'|"[^"]*\"""", value) else value


def _quoted(text: str) -> str:
    text = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)  # Not an interpolation.
    text = re.sub(r"(\\*)'", r"\1\1\\'", text)
    return "'" + re.sub(r"(\\+)\Z", r"\1\1", text) + "'"
