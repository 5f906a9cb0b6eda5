"""An evaluator's children: candidates, baselines and builds, all for one target."""

import contextlib
import fcntl
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Generator, Sequence
from dataclasses import replace
from pathlib import Path

import torch

from ..conf import EvalConfig, RunError
from ..runtime.compiler import cache_folder, cpu_facts
from ..tasks import TaskSpec
from ..tasks.screen import machine_memory
from .backends import Role, Unit, load_backend
from .backends.extension import EVERY
from .backends.target import Target
from .builder import MAX_UNITS, Builder
from .correctness.checker import blaming
from .isolation.nursery import Nursery
from .isolation.process import Limits, Process
from .isolation.sandbox import MAX_FILE_BYTES
from .parcel import read_workshop, write_workshop
from .remote import RemoteModel, as_machine_fault, distrusting
from .results import Cell, Parcel, Profile, Refusal
from .worker import Conditions

MOST_FEEDBACK = 8  # Lines, one for each distinct launch.
LEAST_FREE_BYTES = 4 << 20


class Bench:
    def __init__(self, spec: TaskSpec, config: EvalConfig, target: Target, launcher: Sequence[str] = ()) -> None:
        """`launcher` is a program that all children run under."""
        self._spec, self._config, self.target = spec, config, target
        self.backend, self.precision = load_backend(target), "highest"
        self._maker = target.arch.name if target.arch else json.dumps(cpu_facts())
        visible = None if not target.arch else target.gpu.selector if target.gpu else ""
        self._nursery = Nursery(torch.get_num_threads(), visible, launcher)
        try:
            self._builder = Builder(target, self._nursery, machine_memory())
        except BaseException:
            self.close()
            raise
        self.build = self._builder.build

    def close(self, patience: float = 1) -> None:
        self._nursery.close(patience)

    def trusted(self) -> RemoteModel:
        """A process on the device that runs no candidate."""
        model = RemoteModel(Process(self._nursery, Limits(machine_memory())), self._builder)
        with as_machine_fault():
            model.is_apart = model.request("start", self._conditions("run", None), dict(os.environ))
        return model

    @contextlib.contextmanager
    def candidate(self, source: str, role: Role, limits: Limits) -> Generator[tuple[RemoteModel, list]]:
        """A confined process that has loaded the kernel file, and the units that the file declares."""
        (workshop := self._workshop(source)).mkdir(exist_ok=True)
        with Process(self._nursery, limits, workshop) as process:
            kernel = RemoteModel(process, self._builder, may_excuse=role != "run" and bool(self.target.arch))
            hint = " If the sandbox is in the GPU driver's way, set eval.confine=false." * bool(self.target.gpu)
            with as_machine_fault(f"A candidate's process could not be set up.{hint}"):
                kernel.is_apart = kernel.request("start", self._conditions(role, workshop), None)
            with blaming("loading the file"):
                units = kernel.request("load_kernel", source, replace(self._spec, tensors={}))
            if not isinstance(units, list) or len(units) > MAX_UNITS:
                raise Refusal("rejected", f"It asked for more than the limit of {MAX_UNITS} builds.")
            yield kernel, units

    def forget(self, source: str) -> None:
        shutil.rmtree(self._workshop(source), ignore_errors=True)

    def pack(self, source: str, units: Sequence[Unit]) -> Parcel:
        return Parcel(self._maker, list(map(self._builder.pack, units)), read_workshop(self._workshop(source)))

    def unpack(self, source: str, units: Sequence[Unit], parcel: Parcel) -> None:
        """What was built for another CPU is left out, and is then built here when it is needed."""
        if parcel.maker == self._maker:
            for unit, files in zip(units, parcel.binaries, strict=True):
                self._builder.unpack(unit, *files)
            write_workshop(self._workshop(source), parcel.workshop)

    def require_sound(self, refusal: Refusal) -> None:
        """Raises RunError if the failure may be the machine's: a disk is full, or the GPU no longer starts."""
        wanted = MAX_FILE_BYTES if re.search("No space left|quota exceeded", str(refusal)) else LEAST_FREE_BYTES
        for folder in (self._nursery.root, cache_folder()):
            try:
                with tempfile.TemporaryFile(dir=folder) as probe:  # Free space says nothing of a quota.
                    os.posix_fallocate(probe.fileno(), 0, wanted)
            except OSError as error:
                raise RunError(f"The disk that holds {folder} is full or unusable: {error.strerror}.") from None
        if refusal.status in ("runtime_error", "timeout") and self.target.gpu:
            with self.device_alone():
                self.trusted().process.close()

    def describe(self, seen: dict, operators: Sequence[str]) -> tuple[Cell, Profile]:
        """From a child's account of one call's launches. Raises Refusal if one of them cannot launch."""
        with distrusting():
            launches = []
            for unit, name, facts in seen["launches"]:
                built = {} if unit is None else self._builder.facts(seen["units"][unit])
                launches.append((str(name), (built.get(name) or built.get(EVERY) or {}) | facts))
            memory, parallelism, feedback = self.backend.describe(launches)
            lines = tuple(dict.fromkeys(line[:400] for line in feedback))[:MOST_FEEDBACK]
            names, share = tuple(name for name, _ in launches), min(1, float(seen["own_share"]))
        compute = 0 if not launches else 1 if operators else 2 if len(launches) > 1 else 3
        return (memory, compute, parallelism), Profile(names, tuple(operators), share, lines)

    @contextlib.contextmanager
    def device_alone(self) -> Generator[None]:
        """No other evaluator on this machine, of any run or user, uses the GPU meanwhile."""
        if not self.target.gpu:
            yield
            return
        file = Path(tempfile.gettempdir(), f"kernelqd-gpu-{self.target.gpu.uuid}.lock")
        handle = os.open(file, os.O_RDONLY | os.O_NOFOLLOW | (0 if file.exists() else os.O_CREAT), 0o444)
        try:
            fcntl.flock(handle, fcntl.LOCK_EX)
            yield
        finally:
            os.close(handle)

    def _workshop(self, source: str) -> Path:
        return self._nursery.root / f"workshop-{hashlib.sha256(source.encode(errors='replace')).hexdigest()[:16]}"

    def _conditions(self, role: Role, workshop: Path | None) -> Conditions:
        readable = self._builder.readable if workshop and self._config.confine else None
        return Conditions(self.target, role, self.precision, self._config.cuda_graphs, workshop, readable)
