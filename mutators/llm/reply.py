"""Finding the kernel file in a reply, however the model wrapped it."""

import re
import textwrap

_FENCED = re.compile(r"^[ \t]*(`{3,}|~{3,})[^\n`]*\n(.*?)(?:^[ \t]*\1[`~]*[ \t]*$|\Z)", re.MULTILINE | re.DOTALL)
_DEFINES = re.compile(r"^\s*(class\s+ModelNew\b|ModelNew\s*=)", re.MULTILINE)
MAX_SUMMARY = 200


def kernel_in(reply: str) -> str:
    """The last block that defines ModelNew, or else the longest. Empty if there is no code."""
    answer = _answer(reply)
    blocks = [textwrap.dedent(body) for _, body in _FENCED.findall(answer)]
    if whole := [block for block in blocks or [answer] if _DEFINES.search(block)]:
        return whole[-1].strip("\n") + "\n"
    return max(blocks, key=len, default="")


def summary_of(reply: str) -> str:
    """The start of what the model said around its code."""
    answer = _answer(reply)
    prose = _FENCED.sub("", answer)
    return "" if _DEFINES.search(prose) else " ".join(prose.split())[:MAX_SUMMARY]


def _answer(reply: str) -> str:
    """Without the reasoning, whose drafts are not the answer."""
    text = reply.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff")
    return text.rpartition("</think>")[2].replace("<think>", "")
