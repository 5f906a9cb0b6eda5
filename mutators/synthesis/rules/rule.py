"""The form of a rule."""

from collections.abc import Callable
from typing import Any

from ..emitter import Emitter

# A rule takes an operator's first argument, and all of them by name. Among these are also its "call", its first
# result's "shape" and "type", all its results' "shapes", and the positions of those that are "used". An
# operator "is_internal" if it continues a decomposition, so that the reference does not spell it out.
Arguments = dict[str, Any]
Rule = Callable[[Emitter, Any, Arguments], Any]
