"""What ran: a kernel, or the reference and why."""

import logging
from collections import Counter
from dataclasses import dataclass, field

MOST_REASONS = 256
OTHER_REASONS = "further reasons"

_LOGGED: set[tuple[str, str]] = set()


class FallbackError(RuntimeError):
    """No kernel takes the call. It reaches the caller only in strict mode."""


@dataclass
class Usage:
    """One model's. Inside torch.compile, a fallback is counted when it is compiled, and not at every call.

    Attributes:
        calls: How many calls a kernel has served.
        fallbacks: How many the reference has, by reason.
        strict: Set it to have a call raise FallbackError where the reference would run.
    """

    calls: int = 0
    fallbacks: Counter[str] = field(default_factory=Counter)
    strict: bool = False

    def __str__(self) -> str:
        reasons = (f"  {count}: {reason}" for reason, count in self.fallbacks.most_common())
        return "\n".join([f"Calls of a kernel: {self.calls}. Of the reference: {self.fallbacks.total()}.", *reasons])


def record_fallback(usage: Usage, name: str, package: str, reason: str) -> None:
    """A reason is logged once for each package, since a silent fallback looks like a kernel that gains nothing."""
    if usage.strict:
        raise FallbackError(f"{name} would run the PyTorch reference: {reason}.")
    reason = reason if reason in usage.fallbacks or len(usage.fallbacks) < MOST_REASONS else OTHER_REASONS
    usage.fallbacks[reason] += 1
    if (kind := (package, reason.partition("[")[0])) not in _LOGGED:  # Whatever the shapes that follow.
        _LOGGED.add(kind)
        logging.getLogger(package).warning("%s runs the PyTorch reference here: %s.", name, reason)
