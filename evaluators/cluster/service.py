"""What serves one device, or builds on spare cores: in the driver, in a process of its own, or as a Ray actor."""

import contextlib
import os
from typing import Any

import torch

from ..backends import choose_targets
from ..backends.gpu.discovery import busy_warning
from ..build.ast_lock import parse_in_turn
from ..host.builder import Builder
from ..host.evaluator import Evaluator
from ..isolation.sandbox import missing_protections
from ..protocol.jobs import Built, Job
from . import requests as r
from .interface import DeviceInfo


class Service:
    def __init__(self) -> None:
        parse_in_turn()
        self._evaluator: Evaluator | None = None
        self._stack = contextlib.ExitStack()

    def close(self) -> None:
        self._stack.close()

    def handle(self, request: r.Request[Any]) -> Any:
        """Raises UsageError and RunError."""
        match request:
            case r.GetNodeId():
                import ray

                return ray.get_runtime_context().get_node_id()
            case r.FindTarget(backend, arch, uses_gpu, least_threads):
                # Ray sets the variable to the cores that the actor has claimed, if nobody else has set it.
                torch.set_num_threads(max(least_threads, int(os.environ.get("OMP_NUM_THREADS", 1))))
                return choose_targets(backend, arch, [0] if uses_gpu else [])[0]
            case r.OpenBuilder(spec, config, target):
                self._builder, self._reference = Builder(spec, config, target), spec.as_kernel
                self._stack.callback(self._builder.close)
            case r.OpenEvaluator():
                return self._open_evaluator(request)
            case r.BuildSetting(source):
                return r.BuildResult(self._builder.build_setting(source))
            case r.Build(source, for_trials, with_search_space):
                built = self._builder.build(source, for_trials)
                has_space = with_search_space and isinstance(built, Built)
                return r.BuildResult(built, self._builder.search_space(source) if has_space else None)
            case r.GetSearchSpace(source):
                return self._builder.search_space(source)
            case r.Measure(job, built, parent) if self._evaluator:
                return self._evaluator.measure(job, built, parent)
            case r.ProfileKernel(source, built, workload) if self._evaluator:
                return self._evaluator.profile(source, built, workload)
            case r.ProfileBaselines() if self._evaluator:
                return self._evaluator.profile_baselines()
            case r.RunSweep(sweep, builds) if self._evaluator:
                return self._evaluator.sweep(sweep, builds)
            case r.SelfTest() if self._evaluator:
                self._evaluator.evaluate(Job(self._reference, "search"))
            case r.SelfTest():
                self._builder.build(self._reference)
            case _:
                raise TypeError(f"this service takes no {type(request).__name__}")
        return None

    def _open_evaluator(self, request: r.OpenEvaluator) -> r.Opened:
        target = request.target
        warnings = [*filter(None, [target.gpu and busy_warning(target.gpu)]), *missing_protections()]
        self._evaluator = evaluator = self._stack.enter_context(Evaluator(request.spec, request.config, target))
        self._builder, self._reference = evaluator.builder, request.spec.as_kernel
        facts = evaluator.hardware, evaluator.describe_hardware(), evaluator.rooflines(), evaluator.peaks
        evaluator.compile_when_idle()
        return r.Opened(DeviceInfo(target, *facts), warnings)
