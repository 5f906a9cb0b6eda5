"""`submit`: one kernel file into a run, live or stopped."""

import json
import uuid
from argparse import Namespace
from pathlib import Path

from ..archive import Store
from ..archive.inbox import Request
from ..conf import UsageError, read_python
from ..search.agent.client import call_tool
from .check import print_verdict
from .progress import StagesOnly
from .status import stage
from .terminal import console, stdout_to_stderr


def submit(args: Namespace) -> int:
    folder, file = Path(args.run).expanduser(), Path(args.kernel)
    Store.open(folder).close()
    arguments = json.dumps({"source": read_python(file, "kernel file"), "report": file.name})

    def serve() -> None:
        stage("Loading PyTorch")
        from ..search import run

        run.serve(folder, StagesOnly())

    stage("Waiting for the run's evaluator")
    with stdout_to_stderr():
        result = call_tool(folder, Request("submit", uuid.uuid4().hex, "submit_kernel", arguments), serve)
    if not result.candidate:
        raise UsageError(f"{file} cannot be submitted. {result.text.removeprefix('Error: ')}")
    with Store.open(folder) as store:
        candidate = store.candidate(result.candidate)
    assert candidate.evaluation
    status = print_verdict(candidate.evaluation, args.json, candidate=candidate.id)
    console(stderr=args.json).print(f"It is candidate {candidate.id} of the run.")
    return status
