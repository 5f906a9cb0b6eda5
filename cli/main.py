"""Arguments, exit statuses and signals."""

import argparse
import importlib
import os
import signal
import sqlite3
import sys
from collections.abc import Sequence
from typing import NoReturn

from ..conf import RunError, UsageError

INTERRUPTED = 130

_OVERRIDES = "options as key=value, such as sizes.rows=128, dtype=bfloat16 or budget.evaluations=200"


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="kernelqd", description="Find a faster kernel for a PyTorch operator.")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, example: str, *, json: bool = False) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, epilog=f"example: kernelqd {example}")
        if json:
            sub.add_argument("--json", action="store_true", help="print JSON, and nothing else, on stdout")
        return sub

    def with_overrides(sub: argparse.ArgumentParser) -> None:
        sub.add_argument("overrides", nargs="*", default=[], metavar="OPTION", help=_OVERRIDES)

    with_overrides(command("search", "search for a faster kernel", "search task=my_layer.py budget.minutes=10"))

    resume = command("resume", "continue a run", "resume runs/softmax budget.evaluations=200")
    resume.add_argument("run", metavar="RUN", help="a run folder")
    with_overrides(resume)

    check = command("check", "check and time one kernel file", "check softmax my_kernel.py", json=True)
    check.add_argument("task", metavar="TASK", help="a built-in task's name, or a task file")
    check.add_argument("kernel", metavar="KERNEL", help="a kernel file")
    with_overrides(check)

    inspect = command(
        "inspect", "show a run, its candidates, its plan or its prompts", "inspect runs/softmax candidates", json=True
    )
    inspect.add_argument("run", metavar="RUN", help="a run folder")
    inspect.add_argument("what", nargs="?", metavar="candidates|plan|prompts|ID", help="default: a summary")

    export = command("export", "write a kernel as a package", "export runs/softmax --to out --name fast_softmax")
    export.add_argument("run", metavar="RUN", help="a run folder")
    export.add_argument("--to", required=True, metavar="DIR", help="a new or empty folder")
    export.add_argument("--name", required=True, help="the name to import the package by")
    export.add_argument("--candidate", type=int, metavar="ID", help="default: the best")

    memory = command("memory", "show which strategies paid in earlier runs", "memory --add team.sqlite", json=True)
    memory.add_argument("--file", help="default: the one that runs use by default")
    change = memory.add_mutually_exclusive_group()
    change.add_argument("--add", metavar="FILE", help="take in the lessons of another memory file")
    change.add_argument("--reset", action="store_true", help="forget every lesson")

    command("tasks", "list the built-in tasks", "tasks", json=True)
    with_overrides(command("doctor", "say what works on this machine", "doctor"))
    return top


def run(argv: Sequence[str]) -> int:
    """The exit status: 0 done, 1 refused or could not go on, 2 bad input, 130 interrupted."""
    top = parser()
    args, rest = top.parse_known_args(argv)
    if rest and "overrides" in args and not any(each.startswith("-") for each in rest):
        args.overrides += rest  # argparse gives up on positionals that follow a flag.
    elif len(rest) == 1 and args.command == "inspect" and args.what is None and not rest[0].startswith("-"):
        args.what = rest[0]
    elif rest:
        top.error(f"unrecognized arguments: {' '.join(rest)}")
    from .terminal import complain

    try:
        module = "search" if args.command == "resume" else args.command
        return getattr(importlib.import_module(f".{module}", __package__), args.command)(args)
    except UsageError as error:
        complain(str(error))
        return 2
    except RunError as error:
        complain(str(error))
        return 1
    except sqlite3.DatabaseError as error:
        is_damage = not isinstance(error, sqlite3.OperationalError)
        complain(f"The run's store {'is damaged' if is_damage else 'cannot be used'}: {error}.")
        return 2 if is_damage else 1
    except BrokenPipeError:
        return 0
    except OSError as error:
        complain(f"Cannot go on: {error}")
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED


def main() -> NoReturn:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    status = run(sys.argv[1:])
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except BrokenPipeError:
            continue
    os._exit(status)  # All is stored and every child has ended; a thread inside PyTorch or a request cannot be joined.
