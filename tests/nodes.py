"""A Ray cluster whose nodes each have a network, processes and files of their own. Use it under ISOLATED alone."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from helpers import eventually

# With no route to anywhere. When its first process ends, so does every other.
ISOLATED = ["unshare", "--user", "--map-root-user", "--net", "--mount", "--pid", "--mount-proc", "--kill-child"]
NODE = ["unshare", "--net", "--mount", "--pid", "--mount-proc", "--kill-child"]
RAY, ADDRESS = Path(sys.executable).with_name("ray"), "10.77.0.1:6379"
HOME = Path("/tmp/kqd-node")  # Each node mounts an empty file system here.
SMALL = ["--object-store-memory=80000000", "--disable-usage-stats"]
PREPARE = f"mkdir -p {HOME} && mount -t tmpfs none {HOME} && ip link set lo up"
PREPARE += f" && echo {{}} > {HOME}/ray_bootstrap_config.yaml"  # Or Ray would look for metadata services.


def why_not():
    links = "ip link add hub type bridge && ip link add one type veth peer name two"
    trial = f"{PREPARE} && {links} && {shlex.join(NODE)} true"
    try:
        done = subprocess.run([*ISOLATED, "sh", "-c", trial], capture_output=True, text=True)
    except OSError as error:
        return f"namespaces cannot be made here: {error}"
    return done.returncode and f"namespaces cannot be made here: {done.stderr.strip()}"


def start_head():
    """It has no cores to give, so it runs the driver and nothing else."""
    assert os.getpid() == 1
    own = {"HOME": HOME, "TMPDIR": HOME, "KERNELQD_CACHE": HOME / "cache", "XDG_DATA_HOME": HOME}
    os.environ.update({name: str(path) for name, path in own.items()}, RAY_AUTH_MODE="token", RAY_AUTH_TOKEN="made-up")
    hub = "ip link add hub type bridge && ip address add 10.77.0.1/24 dev hub && ip link set hub up"
    subprocess.run(f"{PREPARE} && {hub}", shell=True, check=True)
    quick = '--system-config={"health_check_period_ms": 1000, "health_check_timeout_ms": 2000}'
    head = [RAY, "start", "--head", "--node-ip-address=10.77.0.1", "--num-cpus=0", "--include-dashboard=false", quick]
    subprocess.run([*head, *SMALL], check=True, stdout=subprocess.DEVNULL)


def start_node(number, *options):
    """Killing the process that this gives is like pulling the node's plug."""
    link = f"until ip address add 10.77.0.{number}/24 dev wire 2>&-; do sleep 0.05; done; ip link set wire up"
    join = [str(RAY), "start", f"--address={ADDRESS}", f"--node-ip-address=10.77.0.{number}", "--block", *SMALL]
    script = f"{PREPARE} && {link} && exec {shlex.join([*join, *(options or ['--num-cpus=1'])])}"
    node = subprocess.Popen([*NODE, "sh", "-c", script], stdout=subprocess.DEVNULL, cwd="/")
    assert eventually(lambda: Path(f"/proc/{node.pid}/ns/net").readlink() != Path("/proc/self/ns/net").readlink())
    wire = f"ip link add to{number} master hub up type veth peer name wire netns {node.pid}"
    subprocess.run(wire.split(), check=True)
    return node
