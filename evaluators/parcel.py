"""What a candidate's processes have left in their workshop, as bytes for another machine."""

import os
import stat
from collections.abc import Mapping
from pathlib import Path

_HERE = b"<workshop>"  # Triton's cache names its own files by their whole paths.


def read_workshop(workshop: Path) -> dict[str, bytes]:
    """Plain files only: the candidate may have left a link to a secret. None of its processes may be running."""
    files = [Path(parent, name) for parent, _, names in os.walk(workshop) for name in names]
    plain = [file for file in files if stat.S_ISREG(mode := file.lstat().st_mode) and mode & stat.S_IRUSR]
    return {str(file.relative_to(workshop)): _moved(file, file.read_bytes(), bytes(workshop), _HERE) for file in plain}


def write_workshop(workshop: Path, files: Mapping[str, bytes]) -> None:
    for name, data in files.items():
        (file := workshop / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(_moved(file, data, _HERE, bytes(workshop)))


def _moved(file: Path, data: bytes, old: bytes, new: bytes) -> bytes:
    return data.replace(old, new) if file.suffix == ".json" else data
