"""Which of KernelBench's level 1 and 2 problems fit an 80 GB GPU, by the rule that a search refuses tasks with.

It needs no GPU: sizes come from meta tensors. Even-numbered problems are held back, and are never opened.
"""

import argparse
from pathlib import Path

from kernelqd.conf import UsageError
from kernelqd.evaluators.backends.gpu.device import CudaDevice
from kernelqd.evaluators.protocol.target import ARCHITECTURES, Gpu
from kernelqd.tasks import read_task
from kernelqd.tasks.memory import footprint, peak_bytes
from kernelqd.tasks.screen import require_room
from kernelqd.tasks.task import Task, TaskError

GIB = 1 << 30
NEAR = 0.9  # Of the limit.
HEADINGS = "Problem", "Inputs", "Weights", "Outputs", "To evaluate", "Temporaries", "Finding"


def odd_problems(level: Path) -> list[Path]:
    numbered = {int(file.name.partition("_")[0]): file for file in level.glob("[0-9]*_*.py")}
    return [file for number, file in sorted(numbered.items()) if number % 2]


def fits(file: Path, room: int) -> bool:
    """It prints a row for a problem that is refused, is near the limit, or could not be counted."""
    name = f"{file.parent.name}/{file.stem}"
    try:
        task = Task(read_task(str(file)), "meta")
    except UsageError as error:
        print(f"| {name} | | | | | | does not load: {error} |")
        return False
    size = footprint(task)
    temporaries = max(0, peak_bytes(task) - size.outputs)  # The rule leaves them out.
    try:
        require_room(task, room, "the GPU")
    except TaskError:
        has_room, finding = False, "refused"
    else:
        has_room, finding = True, ""
        if not size.outputs:
            finding = "passes, but its reference does not run on meta tensors, so not all of it was counted"
        elif size.to_evaluate + temporaries > NEAR * room:
            finding = f"passes; with temporaries, {(size.to_evaluate + temporaries) / room:.0%} of the limit"
    if finding:
        sizes = size.inputs, size.weights, size.outputs, size.to_evaluate, temporaries
        print(f"| {name} | {' | '.join(f'{count / GIB:.1f}' for count in sizes)} | {finding} |", flush=True)
    return has_room


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="it holds KernelBench/level1 and KernelBench/level2")
    parser.add_argument("--gib", type=float, default=79, help="the GPU's memory, as PyTorch reports it")
    args = parser.parse_args()
    levels = {name: odd_problems(args.checkout / "KernelBench" / name) for name in ("level1", "level2")}
    if not all(levels.values()):
        parser.error(f"{args.checkout} has no problems in KernelBench/level1 or in KernelBench/level2")
    room = CudaDevice(Gpu(0, "the GPU", "", ARCHITECTURES["sm_90"], 132, 50 << 20, int(args.gib * GIB))).memory_bytes
    print(f"An evaluation may use {room / GIB:.1f} GiB. All sizes are in GiB.\n")
    print(f"| {' | '.join(HEADINGS)} |\n|{'---|' * len(HEADINGS)}")
    counts = {name: sum(fits(file, room) for file in files) for name, files in levels.items()}
    print("\n" + "; ".join(f"{name}: {count} of {len(levels[name])} fit" for name, count in counts.items()))


if __name__ == "__main__":
    main()
