"""One run of a sweep, in a process of its own: `kernelqd resume`, which tells the sweep why it could not go on."""

import json
import os
import sys
from dataclasses import asdict, dataclass

from . import errors
from .main import exit_after, run


@dataclass(frozen=True)
class RunFailure:
    message: str
    had_no_device: bool = False


def _resume(folder: str, pipe: str) -> int:
    status = run(["resume", folder])
    for error in errors.reported[-1:]:
        from ..evaluators.cluster.wait_limit import NoDevice  # It imports PyTorch.

        failure = RunFailure(str(error)[:4000], isinstance(error, NoDevice))
        os.write(int(pipe), json.dumps(asdict(failure)).encode())
    return status


if __name__ == "__main__":
    exit_after(lambda: _resume(*sys.argv[1:]))
