"""Loading and screening a task. `TaskSpec` is text and needs no PyTorch; `task.Task` is that text, run."""

from .reading import builtin_tasks, read_task
from .spec import TaskSpec

__all__ = ["TaskSpec", "builtin_tasks", "read_task"]
