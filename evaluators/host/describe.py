"""A kernel's cell and profile, from what one call launched."""

from ..backends.extension import ANY_FUNCTION
from ..protocol.errors import untrusted_data
from ..protocol.jobs import Behaviour
from ..protocol.messages import Trace
from ..protocol.results import Profile
from .workers import WorkerFactory

MOST_FEEDBACK = 8  # Lines, one for each distinct launch.


def describe(trace: Trace, workers: WorkerFactory) -> Behaviour:
    """Raises Refusal if one of the launches cannot be made."""
    with untrusted_data():
        launches = []
        for launch in trace.launches:
            built = {} if launch.unit is None else workers.compiler.facts(trace.units[launch.unit])
            launches.append((launch.name, (built.get(launch.name) or built.get(ANY_FUNCTION) or {}) | launch.facts))
        found = workers.backend.describe(launches)
    compute = 0 if not launches else 1 if trace.operators else 2 if len(launches) > 1 else 3
    feedback = tuple(dict.fromkeys(line[:400] for line in found.feedback))[:MOST_FEEDBACK]
    profile = Profile(tuple(name for name, _ in launches), tuple(trace.operators), min(1.0, trace.own_share), feedback)
    return Behaviour((found.memory, compute, found.parallelism), profile, found.uses_tf32)
