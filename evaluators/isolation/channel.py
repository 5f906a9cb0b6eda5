"""The worker's end of its socket to the evaluator.

The evaluator sends pickles, and the worker answers in JSON: nothing that a worker says is ever unpickled.
"""

import pickle
import socket
import struct
from typing import Any

from ..protocol.codec import encode
from ..protocol.messages import BuildNeeded, Failure, Result

HEADER = struct.Struct("I")


def framed(body: bytes) -> bytes:
    return HEADER.pack(len(body)) + body


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._reader = connection.makefile("rb")

    def receive(self) -> Any:
        """Raises EOFError when the evaluator has gone."""
        if len(header := self._reader.read(HEADER.size)) < HEADER.size:
            raise EOFError
        return pickle.loads(self._reader.read(HEADER.unpack(header)[0]))

    def send(self, reply: Result | Failure | BuildNeeded) -> None:
        self._socket.sendall(framed(encode(reply)))
