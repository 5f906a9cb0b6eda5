"""Whose fault a failure is."""

import contextlib
from collections.abc import Generator

from ...conf import RunError
from .results import Status

MAX_REASON = 4000


class Refusal(Exception):
    """The candidate is at fault."""

    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(reason if len(reason) <= MAX_REASON else reason[:MAX_REASON] + " [cut]")
        self.status: Status = status


class Killed(Refusal):
    """Its process was ended by a signal that could have come from outside: a shutdown, or a machine out of memory."""


class Declined(Refusal):
    """The kernel raised NotImplementedError."""


class NeedsDevice(Refusal):
    """The call needs a GPU, and there is none. The kernel is not at fault, unless it says this on a GPU."""

    def __init__(self, reason: str) -> None:
        super().__init__("runtime_error", reason)


class ParentFailed(Exception):
    """The kernel that a candidate is timed beside was refused. That says nothing of the candidate."""


@contextlib.contextmanager
def on_inputs(name: str) -> Generator[None]:
    """Adds to a refusal which inputs it came from. The kernel may not decline them."""
    try:
        yield
    except NeedsDevice:
        raise
    except Declined as refusal:
        raise Refusal("rejected", f"On {name}, which it may not decline: {refusal}") from None
    except Refusal as refusal:
        if refusal.status == "compile_error":
            raise
        raise type(refusal)(refusal.status, f"On {name}: {refusal}") from None


@contextlib.contextmanager
def untrusted_data() -> Generator[None]:
    """Around code that takes a worker's reply apart: one of the wrong form is the candidate's doing."""
    try:
        yield
    except (ValueError, TypeError, LookupError, RecursionError, ArithmeticError):
        raise Refusal("rejected", "The kernel tampered with the evaluator's messages.") from None


@contextlib.contextmanager
def as_parent_fault() -> Generator[None]:
    try:
        yield
    except Refusal as refusal:
        raise ParentFailed(refusal.status) from None


@contextlib.contextmanager
def as_machine_fault(what: str = "The reference failed in its own process.") -> Generator[None]:
    """Around what runs no candidate code, and so is never the candidate's fault."""
    try:
        yield
    except Refusal as refusal:
        raise RunError(f"{what} {refusal}") from None
