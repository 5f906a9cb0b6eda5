"""What Triton compiled for a kernel file, kept from one process, machine and run to the next.

Triton compiles in the candidate's own process, so nothing that it leaves is trusted: it is kept under the digest
of that file's text, and given to no other. A process works on a copy, and only a dry run's copy is kept, which has seen
no secret input.
"""

import hashlib
import io
import os
import stat
import zipfile
from collections.abc import Mapping
from pathlib import Path

from ...runtime.cache import cache_folder, is_cached, publish

Files = Mapping[str, bytes]  # By their paths in a build folder.

_FOLDER = b"<build folder>"  # Triton's cache names its own files by their whole paths.


def read_folder(folder: Path) -> Files:
    """Plain files only: the candidate may have left a link to a secret. None of its processes may be running."""
    files = [Path(parent, name) for parent, _, names in os.walk(folder) for name in names]
    plain = [file for file in files if stat.S_ISREG(mode := file.lstat().st_mode) and mode & stat.S_IRUSR]
    return {str(file.relative_to(folder)): _moved(file, file.read_bytes(), bytes(folder), _FOLDER) for file in plain}


def fill_folder(folder: Path, files: Files) -> None:
    for name, data in files.items():
        (file := folder / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(_moved(file, data, _FOLDER, bytes(folder)))


class JitCache:
    def __init__(self, toolchain: str) -> None:
        """`toolchain` names the compiler and the architecture."""
        self._toolchain = toolchain

    def load(self, source: str) -> Files:
        if not is_cached(file := self._file(source)):
            return {}
        try:
            with zipfile.ZipFile(file) as archive:
                return {name: archive.read(name) for name in archive.namelist()}
        except (OSError, zipfile.BadZipFile):
            return {}

    def save(self, source: str, files: Files) -> None:
        with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, data in files.items():
                archive.writestr(name.encode(errors="replace").decode(), data)
        publish(buffer.getvalue(), self._file(source))

    def _file(self, source: str) -> Path:
        digest = hashlib.sha256(f"{self._toolchain}\n{source}".encode(errors="replace")).hexdigest()
        return cache_folder() / f"{digest[:32]}.jit.zip"


def _moved(file: Path, data: bytes, old: bytes, new: bytes) -> bytes:
    return data.replace(old, new) if file.suffix == ".json" else data
