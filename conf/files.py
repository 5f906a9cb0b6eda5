"""Reading the text files that users write."""

import codecs
import io
import re
import tokenize
from pathlib import Path

from .errors import UsageError

MAX_SOURCE_BYTES = 1 << 20


def read_python(path: Path, what: str) -> str:
    # The text is written as UTF-8 from here on, so an older declaration must not outlive the decoding.
    return re.sub(r"\A((?:#.*\n)?#.*?coding[:=][ \t]*)[-\w.]+", r"\1utf-8", read_text(path, what))


def read_text(path: Path, what: str, limit: int = MAX_SOURCE_BYTES) -> str:
    """The file's text with plain newlines and no byte-order mark, however an editor saved it."""
    try:
        with path.open("rb") as file:
            raw = file.read(limit + 1)
    except OSError as error:
        raise UsageError(f"Cannot read the {what} {path}: {error.strerror}.") from None
    if len(raw) > limit:
        raise UsageError(f"The {what} {path} is larger than the limit of {limit >> 20} MiB.")
    try:
        text = raw.decode(_encoding(raw))
    except UnicodeDecodeError:
        text = raw.decode("cp1252", errors="replace")  # What Windows editors write when they declare nothing.
    if "\0" in text:
        raise UsageError(f"The {what} {path} is not a text file.")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _encoding(raw: bytes) -> str:
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    try:
        return tokenize.detect_encoding(io.BytesIO(raw).readline)[0]
    except SyntaxError:
        return "utf-8"
