"""A service in a process that sees one GPU. A device that hangs or fails then takes neither the driver nor another."""

import os
import pickle
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping
from typing import TypeVar

from ...conf import RunError, UsageError
from .dispatcher import ServiceDied
from .requests import Request
from .service import Service

T = TypeVar("T")


class ServiceProcess:
    """It takes one request at a time, and ends when the driver does."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self._connection = ours.makefile("rwb")
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                env={**os.environ, **environment},
                stdin=subprocess.PIPE,
                stdout=2,  # A task may print.
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is the driver's to handle.
            )

    def handle(self, request: Request[T]) -> T:
        try:
            pickle.dump(request, self._connection)
            self._connection.flush()
            result, error = pickle.load(self._connection)
        except (EOFError, ConnectionError, pickle.UnpicklingError):
            raise ServiceDied(f"Its process ended with status {self._process.wait()}.") from None
        if error:
            raise error
        return result

    def close(self) -> None:
        """Its workers' fork server cleans up after it."""
        self._process.kill()
        threading.Thread(target=self._process.communicate, daemon=True).start()  # One that hangs in the driver lingers.


def _serve(connection: socket.socket) -> None:
    threading.Thread(target=lambda: (os.read(0, 1), os._exit(1)), daemon=True).start()
    service, stream = Service(), connection.makefile("rwb")
    while True:
        request = pickle.load(stream)
        try:
            reply = service.handle(request), None
        except (UsageError, RunError, OSError) as error:
            reply = None, error
        pickle.dump(reply, stream)
        stream.flush()


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
