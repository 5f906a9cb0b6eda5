"""The `kernelqd` command. Each command imports what it needs when it runs, so that `--help` is quick."""

from .main import main

__all__ = ["main"]
