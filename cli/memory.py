"""`memory`: see, add to or reset what runs have learned."""

from argparse import Namespace
from collections import defaultdict
from dataclasses import asdict
from statistics import geometric_mean

from ..archive.memory import Lesson, Memory
from ..conf import UsageError
from .terminal import print_json, print_table, say


def memory(args: Namespace) -> int:
    own = Memory(args.file)
    if args.add:
        if not (other := Memory(args.add)).file.is_file():
            raise UsageError(f"There is no memory file {other.file}.")
        own.add(other.lessons())
        own.add_examples(reversed(other.examples()))
    elif args.reset:
        own.reset()
    lessons = own.lessons()
    if args.json:
        print_json([asdict(each) for each in lessons])
        return 0
    say(f"{own.file}: {len(lessons)} lessons from {len({each.run for each in lessons})} runs")
    if examples := own.examples():
        say(f"Kernels kept as examples: {len(examples)}, the latest for {examples[0].task}")
    groups: dict[tuple[str, ...], list[Lesson]] = defaultdict(list)
    for each in lessons:
        groups[each.hardware, each.backend, each.operator, each.bottleneck].append(each)
    for (hardware, backend, operator, bottleneck), group in sorted(groups.items()):
        say(f"\n{operator}, limited by {bottleneck}; {backend} on {hardware}", "bold")
        print_table(["gain", "tried", "strategy"], _rows(group))
    return 0


def _rows(lessons: list[Lesson]) -> list[list[str]]:
    gains: dict[str, list[float | None]] = defaultdict(list)
    for each in lessons:
        gains[f"{each.title} ({each.move or 'model-written'})"].append(each.gain)
    means = {name: geometric_mean(right) if (right := list(filter(None, each))) else 0 for name, each in gains.items()}
    ranked = sorted(means, key=lambda name: -means[name])
    return [[f"{means[name]:.2f}x" if means[name] else "failed", str(len(gains[name])), name] for name in ranked]
