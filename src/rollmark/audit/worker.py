"""A worker's process: `python -m rollmark.audit.worker LINK_FD JOURNAL_FD`. It runs jobs, one at a time."""

import os
import resource
import sys
import threading
import traceback
from multiprocessing.connection import Connection

from rollmark.audit.journal import StepJournal
from rollmark.audit.outcome import Answer, PlayTally
from rollmark.audit.player import PlanPlayer, Spent
from rollmark.errors import RollmarkError

MAX_FILE_BYTES = 2**30


def serve(link: Connection, journal: StepJournal) -> None:
    spec, rate = link.recv()
    player = None
    try:
        while job := link.recv():
            function, arguments, setting, allowance = job
            result, error, is_cut_short = None, None, False
            try:
                player = player or PlanPlayer(spec, journal, rate)
                player.begin(setting, allowance)
                result = function(player, *arguments)
            except Spent:
                is_cut_short = True
            except RollmarkError as problem:
                error = (problem.exit_code, str(problem))
            except Exception:
                error = (0, traceback.format_exc())
            link.send(Answer(result, player.take_tally() if player else PlayTally(), is_cut_short, error))
    finally:
        if player:
            player.close()


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    import rollmark.audit.run  # noqa: F401 (all jobs, so that none spends its time on imports)

    threading.Thread(target=_end_with_parent, daemon=True).start()
    sys.stdin = open(os.devnull)  # noqa: SIM115 (for the life of the process)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (MAX_FILE_BYTES, MAX_FILE_BYTES))
    descriptors = list(map(int, sys.argv[1:]))
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    serve(Connection(descriptors[0]), StepJournal(descriptors[1]))
    os._exit(0)  # the env's threads may never end
