"""From overrides that list several values to one set of overrides for each run."""

import itertools
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from .compose import LIST_KEYS, TEXT_KEYS, for_hydra, items_in, key_of
from .errors import UsageError

MOST_RUNS = 2000
_SWEPT_TEXTS = ("task", "llm.model")  # In any other text, a comma is a comma.


def expand(overrides: Sequence[str], tasks_in: Callable[[str], list[str]]) -> tuple[list[str], list[list[str]]]:
    """The overrides that all runs share, and each run's own. Raises UsageError."""
    values = {override: _values(override, tasks_in) for override in overrides}
    if empty := [override for override, each in values.items() if not each]:
        raise UsageError(f"{empty[0]} has no values.")
    swept = {override: each for override, each in values.items() if len(each) > 1 or key_of(override) == "task"}
    for key in map(key_of, swept):
        if key.partition(".")[0] == "cluster":
            raise UsageError(f"A sweep runs on one pool, so {key} takes one value.")
    if math.prod(map(len, swept.values())) > MOST_RUNS:
        raise UsageError(f"A sweep may have up to {MOST_RUNS:,} runs.")
    own = [[f"{key_of(override)}={value}" for value in each] for override, each in swept.items()]
    shared = [f"{key_of(override)}={each[0]}" for override, each in values.items() if override not in swept]
    return shared, list(map(list, itertools.product(*own)))


def _values(override: str, tasks_in: Callable[[str], list[str]]) -> list[str]:
    key, value = key_of(override), override.partition("=")[2]
    if key in _SWEPT_TEXTS:
        items = [value] if Path(value).is_file() else items_in(f"[{value}]")
        return list(dict.fromkeys(file for item in items for file in (tasks_in(item) if key == "task" else [item])))
    if key in (*TEXT_KEYS, *LIST_KEYS) or not re.search(r"[,(]", value):
        return [value]
    argument = for_hydra(override) if key.startswith("sizes.") else override
    try:
        parsed = OverridesParser.create().parse_override(argument)
        found = (
            itertools.islice(parsed.sweep_string_iterator(), MOST_RUNS + 1) if parsed.is_sweep_override() else [value]
        )
        return list(dict.fromkeys(found))
    except HydraException as error:
        raise UsageError(f"Bad option {override}: {str(error).splitlines()[0]}") from None
