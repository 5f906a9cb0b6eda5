"""Timing a kernel and its baselines in turns."""

import itertools
import math
import random
import statistics
import time
from collections.abc import Mapping, Sequence
from typing import Any

from ..correctness.checker import blaming
from ..correctness.compare import compare, fetch_results, is_near_reference
from ..correctness.oracle import Target
from ..remote import Remote, RemoteModel, as_machine_fault, distrusting, read_result
from ..results import Ratio, Refusal
from ..tensors import Writer
from ..workload import Workload
from .feed import CPU_STEP, GPU_STEP, Feed, SeparateFeed, SlidingFeed
from .roofline import Peaks

KERNEL = "kernel"
MOST_CALLS = 4096
SEPARATE_BYTES = 256 << 20
ROUND_TRIP = 600e-6  # Seconds that waking a process and hearing from it can take.
KEEPING, KEEPING_APART = 10e-6, 60e-6  # Seconds that keeping and reporting one result can take; on a GPU.
AUDIT_CALLS, AUDIT_SAMPLES, AUDIT_TRIES = 64, 8, 12
AUDIT_PATIENCE = 3.0  # Seconds. The tries of a small kernel all fit into one burst of other programs' work.
AUDIT_MARGIN, COLD_MARGIN = 1.3, 3

Times = dict[str, list[float]]  # By side: a call's seconds in each round.

_secret = random.SystemRandom()


class Race:
    """Each side has its own process, and all but the one being timed are suspended.

    A round gives every side one batch of about `batch_seconds`, in random order, on the same new inputs. One of
    the kernel's results, chosen in secret, is then checked.
    """

    def __init__(self, workload: Workload, sides: Mapping[str, RemoteModel], batch_seconds: float) -> None:
        self._workload, self._sides = workload, sides
        self._cores = {name: side.process.cores() for name, side in sides.items() if name != KERNEL}
        self._counts = dict.fromkeys(sides, 1)
        self._calibrate(batch_seconds)

    def run(self, rounds: int) -> Times:
        times: Times = {name: [] for name in self._sides}
        for _ in range(rounds):
            self._feed.refresh()
            for name in _secret.sample(list(self._sides), len(self._sides)):
                times[name].append(self._batch(name, self._feed, self._counts[name], samples=1))
        if any(len(self._sides[name].process.cores()) < len(cores) for name, cores in self._cores.items()):
            raise Refusal("rejected", "The kernel took cores away from a baseline.")
        return times

    def audit(self, seconds: float, peaks: Peaks) -> None:
        """Refuse a time of `seconds` a call that the kernel cannot repeat when it has no way to cheat.

        In a round, a kernel that searched its own process could learn which result is kept. Here all are kept,
        the inputs have nothing in common, and the sample is chosen afterwards. That makes the caches cold, so
        the time to fetch everything from memory is allowed on top.
        """
        calls = max(2, min(self._counts[KERNEL], AUDIT_CALLS, self._most_separate_calls() // 4))
        keeping = KEEPING_APART if self._sides[KERNEL].is_apart else KEEPING
        cold = COLD_MARGIN * self._workload.bytes / peaks.bandwidth[-1] + keeping + ROUND_TRIP / calls
        feed, best = SeparateFeed(self._workload.draws, calls), math.inf
        self._batch(KERNEL, feed, calls, samples=0, keep_all=True)  # The first one pays for new pages.
        tries, deadline = 0, time.monotonic() + AUDIT_PATIENCE
        while (tries := tries + 1) <= AUDIT_TRIES or time.monotonic() < deadline:
            feed.refresh()
            best = min(best, self._batch(KERNEL, feed, calls, AUDIT_SAMPLES, keep_all=True))
            if best <= AUDIT_MARGIN * seconds + cold:
                return
        raise Refusal(
            "rejected",
            f"A call took {seconds * 1e6:.0f} us when timed, but {best * 1e6:.0f} us on unrelated inputs with "
            "every result kept, which cold caches do not explain.",
        )

    def _calibrate(self, batch_seconds: float) -> None:
        """Warm every side up, and find how many of its calls fill a batch."""
        slides, draws = self._workload.slides, self._workload.draws
        most = MOST_CALLS if slides else self._most_separate_calls()
        step = GPU_STEP if self._sides[KERNEL].is_apart else CPU_STEP
        self._feed: Feed = SlidingFeed(draws, 128, step) if slides else SeparateFeed(draws, 1)
        for attempt in range(5):
            settled = attempt > 0
            for name, count in self._counts.items():
                seconds = self._batch(name, self._feed, count, samples=0)
                self._counts[name] = min(most, math.ceil(batch_seconds / seconds))
                settled &= self._counts[name] <= 1.5 * count
            if (calls := max(self._counts.values())) > self._feed.calls:
                self._feed = SlidingFeed(draws, min(most, 2 * calls), step) if slides else SeparateFeed(draws, calls)
            elif settled:
                break

    def _most_separate_calls(self) -> int:
        most = SEPARATE_BYTES * (4 if self._sides[KERNEL].is_apart and not self._workload.slides else 1)
        return max(1, min(MOST_CALLS, most // max(1, self._workload.bytes)))

    def _batch(self, name: str, feed: Feed, count: int, samples: int, keep_all: bool = False) -> float:
        side, oracle = self._sides[name], self._workload.oracle
        keep = list(range(count)) if keep_all else [_secret.randrange(count)]
        inputs = f"a timed batch of new inputs ({self._workload.task.label})"
        with blaming(inputs) if name == KERNEL else as_machine_fault():
            side.adopt(oracle)
            if side.feed is not feed:
                side.request("arm", feed.places(), bool(oracle.changed_weights), self._workload.output_bytes)
                side.feed = feed
            feed.write(writer := Writer(side.process.arena))  # The last thing before the clock starts.
            if side.is_apart:
                side.request("stage", count, set(keep))
            described, seconds = side.timed_request("batch", count, set(keep))
            if name != KERNEL:
                return seconds / count
            if samples and side.is_apart:
                side.request("download")
            if samples and not (writer.guards_are_intact and (oracle.changed_inputs or not writer.changed())):
                raise Refusal("wrong", "It wrote to its inputs, or next to them.")
            with distrusting():
                results = {call: read_result(each, "output") for call, each in zip(keep, described, strict=True)}
            self._require_separate_memory(list(results.values()))
            for call in _secret.sample(keep, min(samples, len(keep))):
                self._check(results[call], feed, call)
        return seconds / count

    def _check(self, described: dict[str, Any], feed: Feed, call: int) -> None:
        oracle, inputs = self._workload.oracle, feed.inputs(call)
        like = {name: each for name, each in self._workload.trials[0].expected.items() if name.startswith("output")}
        earlier = [feed.inputs(i) for i in range(call)] if oracle.changed_weights else []
        own = oracle.outputs(inputs, earlier)
        results = fetch_results(self._sides[KERNEL], described, {name: Target(each) for name, each in own.items()})
        if own.keys() == like.keys() and all(is_near_reference(results[name], own[name], like[name]) for name in own):
            return
        expected = {name: each for name, each in oracle.expect(inputs, earlier).items() if name in own}
        pooled = {name: each.pooled([like[name]]) for name, each in expected.items() if each.is_small and name in like}
        compare(results, expected | pooled, oracle, inputs)

    def _require_separate_memory(self, results: list[dict[str, Any]]) -> None:
        for name in results[0].keys() - self._workload.oracle.views:
            tensors = sorted((r[name] for r in results if isinstance(r.get(name), Remote)), key=lambda t: t.address)
            if any(a.address == b.address and a.overlaps(b) for a, b in itertools.pairwise(tensors)):
                raise Refusal("wrong", f"{name} reuses the memory of a tensor that an earlier call returned.")


def joined(parts: Sequence[Times]) -> Times:
    return {name: [seconds for part in parts for seconds in part[name]] for name in parts[0]}


def speedup(times: Times, baseline: str) -> Ratio:
    return median_with_interval([b / k for b, k in zip(times[baseline], times[KERNEL], strict=True)])


def median_with_interval(values: Sequence[float]) -> Ratio:
    """The interval is the sign test's, which assumes nothing about the noise. Under six values it is the range."""
    ordered, n = sorted(values), len(values)
    outside = 0
    while sum(math.comb(n, i) for i in range(outside + 2)) <= 0.025 * 2**n:
        outside += 1
    return Ratio(statistics.median(ordered), ordered[outside], ordered[n - 1 - outside])
