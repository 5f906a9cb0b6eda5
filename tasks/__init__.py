"""Loading and screening a task. `TaskSpec` is text and needs no PyTorch; `task.Task` is that text, run."""

from .spec import TaskSpec, builtin_tasks, read_task

__all__ = ["TaskSpec", "builtin_tasks", "read_task"]
