"""How another process calls a run's tools. A store has one writer, so requests and results pass through its folder.

Files need no address and no key of their own: whoever may write to the folder may ask, from any host that mounts it.
A request stays until it is answered, so the next writer takes over what a killed one left.
"""

import contextlib
import json
import uuid
from collections.abc import Generator, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from ..conf import UsageError
from .folder import write_whole

_REQUEST, _RESULT = ".request", ".result"


@dataclass(frozen=True)
class Request:
    mutator: str  # What its candidates are listed as.
    session: str  # Requests of one session share a working file.
    name: str
    arguments: str
    stays: bool = False  # More will follow, so a process that only serves requests should not leave yet.


@dataclass(frozen=True)
class Result:
    text: str
    is_error: bool
    candidate: int | None


class Inbox:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @contextlib.contextmanager
    def posted(self, request: Request) -> Generator[str]:
        """Gives its key. It is withdrawn afterwards."""
        key = uuid.uuid4().hex
        try:
            write_whole(self._file(key, _REQUEST), json.dumps(asdict(request)))
        except OSError as error:
            raise UsageError(f"Cannot write to {self._folder}: {error.strerror}.") from None
        try:
            yield key
        finally:
            for suffix in (_REQUEST, _RESULT):
                self._file(key, suffix).unlink(missing_ok=True)

    def result(self, key: str) -> Result | None:
        file = self._file(key, _RESULT)
        return Result(**json.loads(file.read_bytes())) if file.exists() else None

    def requests(self) -> Iterator[tuple[str, Request]]:
        """With their keys. One may be withdrawn at any time, and another program's file may have the same suffix."""
        for file in self._folder.iterdir():
            if file.suffix == _REQUEST:
                with contextlib.suppress(OSError, ValueError, TypeError):
                    yield file.stem, Request(**json.loads(file.read_bytes()))

    def answer(self, key: str, result: Result) -> None:
        if (request := self._file(key, _REQUEST)).exists():
            write_whole(self._file(key, _RESULT), json.dumps(asdict(result)))
            request.unlink(missing_ok=True)

    def _file(self, key: str, suffix: str) -> Path:
        return self._folder / f"{key}{suffix}"
