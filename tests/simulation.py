"""Giving child processes a simulated GPU. simulated_gpu/sitecustomize.py says what it does."""

import json
import os
import secrets
import shutil
from array import array
from pathlib import Path

HERE = Path(__file__).parent


class SimulatedGpus:
    def __init__(self, folder, gpus=1, memory=8 << 30, cache=64 << 10, amd=False, seconds_to_start=0):
        self._folder, self._name = Path(folder, "simulated gpu"), f"kernelqd-simulated-{secrets.token_hex(4)}"
        shutil.copytree(HERE / "simulated_gpu", self._folder)
        settings = {"gpus": gpus, "memory": memory, "cache": cache, "amd": amd, "seconds_to_start": seconds_to_start}
        settings |= {"name": self._name, "headers": str(HERE / "cuda_on_host")}
        (self._folder / "settings.json").write_text(json.dumps(settings))
        (self._folder / "counters").write_bytes(bytes(16))
        self.environment = {
            "PYTHONPATH": os.pathsep.join(filter(None, [str(self._folder), os.environ.get("PYTHONPATH")])),
            "HIP_VISIBLE_DEVICES" if amd else "CUDA_VISIBLE_DEVICES": ",".join(map(str, range(gpus))),
            "KERNELQD_CACHE": str(Path(folder, "simulated cache")),  # Its CUDA binaries are for the host.
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for file in Path("/dev/shm").glob(f"{self._name}-*"):
            file.unlink()

    def bytes_moved(self):
        """To the device, and to the host, so far."""
        return tuple(array("q", (self._folder / "counters").read_bytes()))
