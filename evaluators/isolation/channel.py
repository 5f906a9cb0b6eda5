"""The child's end of the line to the evaluator.

The evaluator sends pickles, and the child answers in JSON: nothing that a child says is ever unpickled.
"""

import json
import pickle
import socket
import struct
from typing import Any

HEADER = struct.Struct("I")


def framed(body: bytes) -> bytes:
    return HEADER.pack(len(body)) + body


class Channel:
    def __init__(self, line: socket.socket) -> None:
        self._line = line
        self._reader = line.makefile("rb")

    def receive(self) -> Any:
        """Raises EOFError when the evaluator has gone."""
        if len(header := self._reader.read(HEADER.size)) < HEADER.size:
            raise EOFError
        return pickle.loads(self._reader.read(HEADER.unpack(header)[0]))

    def send(self, message: dict[str, Any]) -> None:
        self._line.sendall(framed(json.dumps(message).encode()))
