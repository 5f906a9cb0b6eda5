"""From what a worker reported of a call to its Breakdown. None of it is trusted, and the result has a bounded size."""

import collections
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from ..backends.extension import is_extension
from ..backends.interface import Disassembler
from ..protocol.errors import Refusal, untrusted_data
from ..protocol.jobs import Launch, Trace, Unit
from ..protocol.profiles import CallProfile, OperatorTime
from ..protocol.results import Breakdown, Region
from .describe import facts_of
from .loops import SourceMap, find_loops, likely_hottest
from .sampled_regions import Binary, sampled_regions
from .workers import WorkerFactory

MOST_REGIONS, LEAST_SHARE = 15, 0.005
MOST_NAME, MOST_NOTE, MOST_CODE = 240, 400, 20_000  # Characters.
MOST_SAMPLES, MOST_DEPTH, MOST_BINARIES, MOST_LAUNCHES = 1 << 15, 32, 8, 64
OVERHEAD = "Python and call overhead"
NO_DEVICE = "There is no device, so nothing was timed."


@dataclass(frozen=True)
class _LaunchGroup:
    """The launches of one function with one shape."""

    launch: Launch
    region: Region


def of_baseline(profile: CallProfile) -> Breakdown:
    return Breakdown("ok", regions=_largest([], _operator_regions(profile.operators), profile.seconds))


def of_operators(operators: Iterable[OperatorTime]) -> Breakdown:
    """With no device."""
    return Breakdown("unmeasured", NO_DEVICE, regions=_untimed(_operator_regions(operators)))


def of_kernel(profile: CallProfile, source: str, jit_files: Mapping[str, bytes], workers: WorkerFactory) -> Breakdown:
    """Raises Refusal."""
    with untrusted_data():
        _require_sound(profile)
        groups, operators = _launch_groups(profile.launches, profile.units, workers), profile.operators
        found, sampled = Breakdown("ok"), set[int]()
        if profile.samples:
            found, sampled = _from_samples(profile, source, workers)
        elif groups and workers.backend.kind == "gpu":
            found = _with_likely_hottest(found, groups[0].launch, profile.units, source, jit_files, workers)
        timed = [group.region for group in groups if group.launch.unit not in sampled]
        regions = _largest(found.regions, [*timed, *_operator_regions(operators)], profile.seconds)
    return _bounded(replace(found, regions=regions))


def of_dry_run(trace: Trace, source: str, jit_files: Mapping[str, bytes], workers: WorkerFactory) -> Breakdown:
    """Raises Refusal. The launch that is disassembled is one that multiplies tiles, or else has the most threads."""

    def likely_work(launch: Launch) -> tuple[bool, int]:
        facts = facts_of(launch, trace.units, workers)
        threads = math.prod(map(int, [facts.get("threads", 0), *(facts.get("grid") or ())]))
        return bool({"tensor cores", "register tiles"} & set(facts.get("features", ()))), threads

    with untrusted_data():
        groups = _launch_groups(trace.launches, trace.units, workers)
        groups.sort(key=lambda group: likely_work(group.launch), reverse=True)
        operators = [
            OperatorTime(f"aten.{name}", 0.0, runs) for name, runs in collections.Counter(trace.operators).items()
        ]
        regions = _untimed([*(group.region for group in groups), *_operator_regions(operators)])
        found = Breakdown("unmeasured", f"{NO_DEVICE} The order of the regions is a guess.", regions=regions)
        if groups:
            found = _with_likely_hottest(found, groups[0].launch, trace.units, source, jit_files, workers)
    return _bounded(found)


def _require_sound(profile: CallProfile) -> None:
    """Raises ValueError."""
    times = [part.seconds for part in (profile, *profile.launches, *profile.operators)]
    if not profile.seconds or not all(0 <= seconds < 1e6 for seconds in times):
        raise ValueError("not a time")
    if len(profile.samples) > MOST_SAMPLES or sum(sample.share for sample in profile.samples) > 1.001:
        raise ValueError("too many samples")
    if not all(sample.share > 0 and len(sample.addresses) <= MOST_DEPTH for sample in profile.samples):
        raise ValueError("not a sample")


def _from_samples(profile: CallProfile, source: str, workers: WorkerFactory) -> tuple[Breakdown, set[int]]:
    """With the units that it covers. Any other's time is given by launch."""
    shares, binaries, reason = collections.defaultdict[int, float](float), dict[int, Binary](), ""
    for sample in profile.samples:
        shares[sample.unit] += sample.share
    for number in sorted(shares, key=shares.__getitem__, reverse=True)[:MOST_BINARIES]:
        unit = profile.units[number]
        addresses = {address for sample in profile.samples if sample.unit == number for address in sample.addresses}
        try:
            code = workers.compiler.binary(unit).code
            binaries[number] = Binary(workers.compiler.disassemble(unit, code, sorted(addresses)), source)
        except Refusal as refusal:
            reason = f"Its loops could not be told apart: {refusal}"
    found = sampled_regions((sample for sample in profile.samples if sample.unit in binaries), binaries)
    regions = tuple(Region(name, part.share * profile.seconds, None, part.note) for name, part in found.items())
    hot = max((name for name in found if found[name].loops), key=lambda name: found[name].share, default="")
    return Breakdown("ok", reason, "", regions, hot, found[hot].machine_code if hot else ""), set(binaries)


def _with_likely_hottest(
    found: Breakdown,
    launch: Launch,
    units: Sequence[Unit],
    source: str,
    jit_files: Mapping[str, bytes],
    workers: WorkerFactory,
) -> Breakdown:
    def saying(sentence: str) -> Breakdown:
        return replace(found, reason=f"{found.reason} {sentence}".strip())

    unit = None if launch.unit is None else units[launch.unit]
    code = jit_files.get(launch.jit_file) if unit is None else workers.compiler.binary(unit).code
    if not code or is_extension(unit) or not isinstance(workers.backend, Disassembler):
        return saying("There is no machine code to show for this kind of launch.")
    try:
        disassembly = workers.compiler.disassemble(unit, code)
    except Refusal as refusal:
        return saying(f"Its machine code could not be read: {refusal}")
    if not (loops := find_loops(disassembly.functions.get(launch.name, []))):
        return saying("Its machine code could not be read.")
    loop, lines = likely_hottest(loops), SourceMap(source, disassembly.source)
    found = saying("The hot loop is chosen from the code, by its nesting and its work, and not by measurement.")
    return replace(found, hot=f"{launch.name}: {lines.loop_name(loop)}", machine_code=lines.listing(loop, {}))


def _launch_groups(launches: Iterable[Launch], units: list[Unit], workers: WorkerFactory) -> list[_LaunchGroup]:
    """The longest first."""
    alike = collections.defaultdict[str, list[Launch]](list)
    for launch in launches:
        alike[json.dumps([launch.unit, launch.name, launch.facts, launch.jit_file])].append(launch)
    groups = []
    for same in sorted(alike.values(), key=lambda same: -sum(launch.seconds for launch in same))[:MOST_LAUNCHES]:
        name = same[0].name
        feedback = workers.backend.describe([(name, facts_of(same[0], units, workers))]).feedback
        notes = [f"{len(same)} launches"] if same[1:] else []
        notes += [line.removeprefix(f"{name}: ") for line in feedback]
        groups.append(_LaunchGroup(same[0], Region(name, sum(part.seconds for part in same), None, "; ".join(notes))))
    return groups


def _operator_regions(operators: Iterable[OperatorTime]) -> list[Region]:
    return [Region(op.name, op.seconds, None, f"{op.runs} calls" if op.runs > 1 else "") for op in operators]


def _largest(sampled: Sequence[Region], timed: Sequence[Region], seconds: float) -> tuple[Region, ...]:
    """They add up to a call's `seconds`. Timing a part alone makes it longer, so `timed` are scaled down to fit."""
    left = max(0.0, seconds - _total(sampled))
    scale = min(1.0, left / _total(timed)) if _total(timed) else 1.0
    regions = [*sampled, *(replace(region, seconds=_total([region]) * scale) for region in timed)]
    regions.append(Region(OVERHEAD, max(0.0, seconds - _total(regions)), None))
    regions.sort(key=lambda region: -_total([region]))
    shown = [region for region in regions[: MOST_REGIONS - 1] if _total([region]) >= LEAST_SHARE * seconds]
    if len(rest := [region for region in regions[len(shown) :] if _total([region]) > 1e-6 * seconds]) > 1:
        rest = [Region(f"{len(rest)} smaller regions", _total(rest), None)]
    regions = sorted([*shown, *rest], key=lambda region: -_total([region]))
    return tuple(replace(region, share=_total([region]) / seconds) for region in regions)


def _untimed(regions: Sequence[Region]) -> tuple[Region, ...]:
    shown = regions if len(regions) <= MOST_REGIONS else regions[: MOST_REGIONS - 1]
    rest = [Region(f"{len(regions) - len(shown)} more regions", None, None)] if len(shown) < len(regions) else []
    return (*(replace(region, seconds=None) for region in shown), *rest)


def _total(regions: Iterable[Region]) -> float:
    return sum(region.seconds or 0.0 for region in regions)


def _bounded(found: Breakdown) -> Breakdown:
    def cut(text: str, length: int) -> str:
        return text[:length].encode(errors="replace").decode()  # JSON can carry half of a surrogate pair.

    regions = tuple(replace(r, name=cut(r.name, MOST_NAME), note=cut(r.note, MOST_NOTE)) for r in found.regions)
    texts = cut(found.hot, MOST_NAME), cut(found.machine_code, MOST_CODE)
    return Breakdown(found.status, cut(found.reason, 2 * MOST_NOTE), found.workload, regions, *texts)
