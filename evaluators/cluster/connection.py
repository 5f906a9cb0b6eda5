"""Joining a Ray cluster, or starting a private one that listens and talks on loopback alone."""

import contextlib
import functools
import json
import logging
import os
import re
import secrets
import signal
import site
import socket
import subprocess
import sys
import tempfile
from collections.abc import Generator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ...conf import ClusterConfig, RunError, UsageError
from ...runtime.cache import cache_folder
from ..backends.gpu.discovery import chosen_gpus, visibility
from ..isolation.worker_pool import environment_without_secrets

PRIVATE_ADDRESS = "KERNELQD_PRIVATE_RAY"  # Set while a private Ray is up, so that a sweep's runs share it.
REACH_SECONDS = 5
_LONGEST_TEMPORARY_FOLDER = 20  # Ray puts sockets deep inside, and their paths may have only 107 bytes.
# Ray reads these as it is imported. Despite its name, the first is what keeps a node on 127.0.0.1.
_PRIVATE = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0", "RAY_AUTH_MODE": "token"}


@contextlib.contextmanager
def private_ray(gpus: list[int] | None = None, **resources: Any) -> Generator[str]:
    """Its address. This process and its children can join it, and nobody else: it has a token of its own."""
    if address := os.environ.get(PRIVATE_ADDRESS):
        yield address
        return
    if "ray" in sys.modules and sys.modules["ray"]._private.ray_constants.ENABLE_RAY_CLUSTER:
        raise UsageError("A private Ray cannot start once Ray has been imported. Set cluster.address instead.")
    is_short = len(tempfile.gettempdir()) <= _LONGEST_TEMPORARY_FOLDER
    home = Path(tempfile.mkdtemp(prefix="kqd-", dir=None if is_short else "/tmp"))
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # Without it, Ray asks the clouds' metadata services.
    shared = _PRIVATE | {"RAY_AUTH_TOKEN": _token()}
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.private_ray", home, json.dumps(_resources(gpus) | resources)],
            env=_node_environment(home, gpus) | shared,
            cwd=home,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            start_new_session=True,
        )
        with process:  # Leaving closes its stdin, and waits.
            assert process.stdout
            if not (address := next((line.strip() for line in process.stdout if line.startswith("127.")), None)):
                log.seek(0)
                raise RunError(f"A private Ray could not be started: {log.read()[-600:].strip()}")
            with _environment(shared | {PRIVATE_ADDRESS: address}):
                yield address


def with_address(config: ClusterConfig) -> ClusterConfig:
    """That of RAY_ADDRESS, unless the options name a cluster or this machine's GPUs. Raises UsageError."""
    if config.address or config.gpus or (address := os.environ.get("RAY_ADDRESS", "")) in ("", "local"):
        return config
    try:
        return replace(config, address=address)
    except UsageError as error:
        raise UsageError(f"RAY_ADDRESS is {address}, and stands for cluster.address. {error}") from None


@contextlib.contextmanager
def connected(config: ClusterConfig) -> Generator[None]:
    """Ray may be imported only inside. Raises UsageError and RunError."""
    config = with_address(config)
    with contextlib.ExitStack() as stack:
        if config.address:
            require_reachable(config.address)
        address = config.address or stack.enter_context(private_ray(config.gpus))
        # Or a call after the end would start Ray with its defaults.
        os.environ.setdefault("RAY_ENABLE_AUTO_CONNECT", "0")
        import ray
        from ray.exceptions import RayError

        if ray.is_initialized():  # By the program that called us, which then also ends it.
            yield
            return
        # Or a lost node would fill the terminal with its raylet's log. No option reaches these messages.
        vars(sys.modules["ray._private.worker"])["_worker_logs_enabled"] = False
        handler = signal.getsignal(signal.SIGTERM)
        try:
            with contextlib.chdir("/"):  # Ray puts the working folder on its workers' path, where it shadows modules.
                ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (OSError, ImportError, RuntimeError, ValueError, AssertionError, RayError) as error:
            raise UsageError(f"Cannot join the Ray cluster at {address}: {_advice(error)}") from None
        finally:
            with contextlib.suppress(ValueError):  # Off the main thread, Ray has left the handler alone.
                signal.signal(signal.SIGTERM, handler)
        stack.callback(ray.shutdown)
        yield


@functools.cache
def _token() -> str:
    """One for the process, since Ray reads it once."""
    return secrets.token_hex(32)


def _resources(gpus: list[int] | None) -> dict[str, Any]:
    return {"num_cpus": len(os.sched_getaffinity(0))} | ({} if gpus is None else {"num_gpus": len(set(gpus))})


def _node_environment(home: Path, gpus: list[int] | None) -> dict[str, str]:
    """No keys, and what a local run would have used, though the home folder is another."""
    own = {"HOME": str(home), "KERNELQD_CACHE": str(cache_folder()), "PYTHONUSERBASE": site.getuserbase()}
    own |= {"OMP_NUM_THREADS": str(torch.get_num_threads()), "TMPDIR": tempfile.gettempdir()}
    return environment_without_secrets() | own | visibility(chosen_gpus(gpus))


@contextlib.contextmanager
def _environment(values: Mapping[str, str]) -> Generator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(before)


def require_reachable(address: str) -> None:
    """Ray itself would keep trying for minutes."""
    if found := re.fullmatch(r"\[?([^\[\]/]+?)]?:(\d{1,5})", address.removeprefix("ray://")):
        try:
            socket.create_connection((found[1], int(found[2])), REACH_SECONDS).close()
        except (OSError, OverflowError, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or error
            way_out = "Give another cluster.address, or cluster=local."
            raise UsageError(f"No Ray cluster answers at {address}: {cause}. {way_out}") from None


def _advice(error: BaseException) -> str:
    said = " ".join(str(error.__cause__ or error).split())[:600]
    if "node" in said.lower() and "token" not in said.lower():
        join = "`ray start --address=... --num-cpus=0`"
        return f"{said} Use its ray://HOST:10001 address, or make this machine one of its nodes with {join}."
    return said
