"""A process that holds a private Ray. When its stdin closes, however the driver ended, it takes all of Ray with it."""

import contextlib
import json
import os
import shutil
import signal
import sys
import threading
import traceback
from pathlib import Path
from typing import NoReturn

OBJECT_STORE_BYTES = 512 << 20  # Only builds pass through it. Ray would set aside a third of the machine's memory.


def _end(home: str) -> NoReturn:
    """Ray's workers leave its process group, but not this session. Fork servers do, and clean up after themselves."""
    while others := [pid for pid in _session() if pid != os.getpid()]:
        for pid in others:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
    shutil.rmtree(home, ignore_errors=True)
    os._exit(0)


def _session() -> list[int]:
    found = []
    for file in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, _, _, session, *_ = file.read_bytes().rpartition(b")")[2].split()
            if int(session) == os.getpid() and state != b"Z":
                found.append(int(file.parent.name))
    return found


def main(home: str, resources: str) -> NoReturn:
    watcher = threading.Thread(target=lambda: (os.read(0, 1), _end(home)))
    watcher.start()
    try:
        import ray

        settings = {"include_dashboard": False, "object_store_memory": OBJECT_STORE_BYTES, "log_to_driver": False}
        started = ray.init("local", _temp_dir=home, **settings, **json.loads(resources))
        print(started.address_info["gcs_address"], flush=True)  # pyright: ignore[reportAttributeAccessIssue]
        watcher.join()
    except BaseException:  # noqa: BLE001 - the driver shows it
        traceback.print_exc()
    _end(home)


if __name__ == "__main__":
    main(*sys.argv[1:])
