"""How many processes hold the sessions."""

import math
from collections.abc import Sequence

from rollmark.envs.spec import Json
from rollmark.errors import UsageError
from rollmark.phrasing import count

MIN_PROCESSES = 8  # so that a crash ends few sessions. Each further one makes a step cost more CPU


def processes_for(sessions: int, asked: int | None, facts: Json, cpus: Sequence[float]) -> int:
    """`facts` are what the first worker said, and `cpus` those of each node."""
    usual = facts.get("processes_a_node", 0) * len(cpus) or max(MIN_PROCESSES, int(sum(cpus)))
    needed = math.ceil(sessions / facts.get("sessions", sessions))
    processes = min(sessions, max(needed, asked or usual))
    if facts["fit_in_memory"] is not None and processes > (fit := facts["fit_in_memory"] * len(cpus)):
        raise UsageError(
            f"{count(sessions, 'session')} would take {processes:,} processes of the env, and the free "
            f"memory holds {fit:,}. Lower {'--sessions' if needed > fit else '--processes'}"
        )
    return processes
