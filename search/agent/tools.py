"""What an agent is told of each tool. A class's docstring is the description, and its fields are the arguments."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ...conf import nearest
from ...conf.files import MAX_SOURCE_BYTES

Summary = Annotated[str, Field(description="One sentence: what the kernel does differently, and why that is faster.")]
Report = Annotated[
    str, Field(description="What gained, what did not, and what limits the kernel now. Under 100 words.")
]


class ToolError(Exception):
    """A call that cannot be carried out. The message tells its caller what to do instead."""


class Tool(BaseModel):
    model_config = ConfigDict(extra="forbid", str_max_length=MAX_SOURCE_BYTES)


class ReadTask(Tool):
    """The task, the hardware, the rules, how to write a kernel file, and the baselines' times.

    It is long: skip it if your first message holds it.
    """


class ProfileBaselines(Tool):
    """Where PyTorch's time goes: eager's by operator, and torch.compile's by kernel."""


class ListElites(Tool):
    """The run's fastest right kernel of each cell."""


class ReadCandidate(Tool):
    """A candidate's file and its measurements."""

    candidate: int


class ReadPlan(Tool):
    """The strategies of the run's planner, with what was predicted, measured and learned."""


class ReadDocs(Tool):
    """A technique page with a checked example, or the signatures in a header. Without a name, a list of them."""

    name: str = ""


class WriteKernel(Tool):
    """Replace the working file. Nothing is built until you check or time it."""

    source: str = Field(description="The whole Python file, which defines ModelNew.")
    summary: Summary = ""


class Edit(Tool):
    old: str = Field(description="Whole lines that occur exactly once in the file.")
    new: str


class EditKernel(Tool):
    """Change the working file. The edits apply in order, and if one fails none does."""

    edits: list[Edit] = Field(min_length=1)
    summary: Summary = ""
    candidate: int | None = Field(None, description="Edit this candidate's file instead, and go on from it.")


class CheckKernel(Tool):
    """Build the working file and check its results, without timing it. It takes no evaluation."""


class TimeKernel(Tool):
    """Build, check and time the working file, beside the baselines and beside its parent. It joins the run."""


class SweepKernel(Tool):
    """Time the working file at other values of its CHOICES. If one is faster, its PARAMS are set to that."""


class ProfileKernel(Tool):
    """The time of each loop, launch and PyTorch call of the working file."""

    machine_code: bool = Field(False, description="Also show the hottest loop's machine code, with its spills.")
    size: int = Field(1, ge=1, description="Which of the timed sizes: 1, the default, is the first.")
    candidate: int | None = Field(None, description="Profile this candidate instead.")


class SubmitKernel(Tool):
    """Time the working file if that has not been done, and end the episode if it is right."""

    report: Report = ""
    source: str | None = Field(None, description="A whole file to submit in place of the working file.")


class Finish(Tool):
    """End the episode, since nothing is left to gain. The kernels that were timed stay in the run."""

    report: Report = ""


def by_name(tools: Iterable[type[Tool]]) -> dict[str, type[Tool]]:
    return {re.sub(r"\B([A-Z])", r"_\1", tool.__name__).lower(): tool for tool in tools}


TOOLS = by_name(
    [
        *(ReadTask, ProfileBaselines, ListElites, ReadCandidate, ReadPlan, ReadDocs),
        *(WriteKernel, EditKernel, CheckKernel, TimeKernel, SweepKernel, ProfileKernel, SubmitKernel, Finish),
    ]
)


def described(tools: Mapping[str, type[Tool]] = TOOLS) -> list[dict[str, Any]]:
    """Each one's name, description and parameters, as OpenAI's functions have them."""
    schemas = {name: _plain(schema := tool.model_json_schema(), schema) for name, tool in tools.items()}
    return [
        {"name": name, "description": " ".join(schema.pop("description").split()), "parameters": schema}
        for name, schema in schemas.items()
    ]


def parse(name: str, arguments: str, tools: Mapping[str, type[Tool]] = TOOLS) -> Tool:
    """Raises ToolError."""
    if name not in tools:
        raise ToolError(f"There is no tool {name[:80]!r}. {nearest(name[:80], tools)}")
    try:
        return tools[name].model_validate_json(arguments.strip().removeprefix("null") or "{}")
    except ValidationError as invalid:
        faults = (
            f"{'.'.join(map(str, fault['loc']))[:80] or 'arguments'}: {fault['msg']}" for fault in invalid.errors()[:5]
        )
        fields = [
            f"{key}{'' if field.is_required() else ' (optional)'}" for key, field in tools[name].model_fields.items()
        ]
        takes = f"a JSON object with {', '.join(fields)}" if fields else "no arguments: {}"
        raise ToolError(f"{'; '.join(faults)}. {name} takes {takes}. Call it again.") from None


def _plain(node: Any, root: dict[str, Any]) -> Any:
    """A JSON schema without references, unions with null and titles, which some providers refuse and all bill."""
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        return _plain(root["$defs"][node["$ref"].rpartition("/")[2]], root)
    kept = {key: value for key, value in node.items() if key not in ("title", "default", "$defs", "anyOf", "maxLength")}
    return (
        {key: _plain(value, root) for key, value in kept.items()} | _plain(node.get("anyOf", [{}])[0], root)
        if node
        else {}
    )
