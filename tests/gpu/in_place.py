"""Run Python commands, separated by `--`, with this checkout importable as kernelqd and nothing installed.

Each is told in KERNELQD_BEGAN when the first began, so that they can share a time limit. All run, even if one fails.
"""

import itertools
import os
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def stage(folder):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    (package := folder / "kernelqd").mkdir()
    (package / "__init__.py").touch()
    for name in project["tool"]["setuptools"]["package-dir"].values():
        (package / name).symlink_to(ROOT / name)
    (about := folder / "kernelqd-0.dist-info").mkdir()
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: kernelqd\nVersion: 0\n")
    backends = project["project"]["entry-points"]["kernelqd.backends"]
    (about / "entry_points.txt").write_text(
        "[kernelqd.backends]\n" + "".join(f"{k} = {v}\n" for k, v in backends.items())
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        stage(Path(folder))
        path = os.pathsep.join(filter(None, [folder, str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))
        environment = os.environ | {"PYTHONPATH": path, "KERNELQD_BEGAN": str(time.time())}
        commands = [list(words) for is_gap, words in itertools.groupby(sys.argv[1:], "--".__eq__) if not is_gap]
        statuses = [
            subprocess.run([sys.executable, *words], env=environment, cwd=ROOT).returncode for words in commands
        ]
    sys.exit(any(statuses))
