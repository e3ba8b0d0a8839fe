"""What runs in a side's process: it records episodes, and plays them while it measures."""

import cProfile
import gc
import pstats
import random
import sys
import time
import tracemalloc
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rollmark.cost.meter import Meter
from rollmark.envs.episode import Episode
from rollmark.envs.hosts.host import EnvHost
from rollmark.envs.session import Fault, Session, encode
from rollmark.envs.spec import Json
from rollmark.rollout.policies import Policy

MAX_RECORDED = 2000
MIN_RECORDED = 4
RECORDING_SECONDS = 0.5  # of CPU time, so that a loaded machine records as much
MAX_RECORDING_SECONDS = 10
_NOT_THE_ENVS = {*sys.stdlib_module_names, "rollmark", "__main__", "__mp_main__"}


class Script(NamedTuple):
    """An episode to play again."""

    reset: Json
    actions: list[bytes]


class Timing(NamedTuple):
    """One play of a script."""

    cpu: float
    waiting: float
    steps: int
    is_done: bool
    fault: str | None


class Memory(NamedTuple):
    """In bytes. Only `resident` sees a server's memory, and what C code holds."""

    traced: int
    resident: int


class ScriptPlayer:
    def __init__(self, host: EnvHost, root: Path) -> None:
        self._host, self._spec, self._root = host, host.spec, root
        self.session = Session(host.connect)
        self._meter = Meter()
        self._profile: cProfile.Profile | None = None

    def record(self, policy: Policy) -> tuple[list[Script], str | None]:
        """The policy's episodes, each up to its fault, and the first of those faults."""
        start = policy.load(self._spec, self._host.schema())
        scripts: list[Script] = []
        first_fault = None
        began = time.monotonic()
        for number in range(MAX_RECORDED):
            script = Script(self._spec.reset_arguments(number, 0), [])
            try:
                act = start(number, self._spec.task(number))
                episode = self._reset(script)
                scripts.append(script)
                while not episode.end:
                    decided = act(episode.observation)
                    action = decided if isinstance(decided, bytes) else encode(decided)
                    episode.advance(self.session.step(action))
                    script.actions.append(action)
            except Fault as fault:
                first_fault = first_fault or fault.cause
            if number == 0:  # which may have started a server
                self._meter = Meter()
                began = time.monotonic()
            has_every_task = number + 1 >= len(self._spec.all_tasks)
            has_enough = has_every_task and sum(self._meter.used()) > RECORDING_SECONDS
            is_late = time.monotonic() - began > MAX_RECORDING_SECONDS
            if number + 1 >= MIN_RECORDED and (has_enough or is_late):
                break
        return scripts, first_fault

    def count_tasks(self) -> int:
        return len(self._spec.all_tasks)

    def installed_modules(self) -> set[str]:
        """What was imported from elsewhere than the commit's copy, each as `package/module.py`."""
        found = set()
        for name, module in list(sys.modules.items()):
            file = getattr(module, "__dict__", {}).get("__file__")
            if not isinstance(file, str) or name.partition(".")[0] in _NOT_THE_ENVS:
                continue
            if not Path(file).resolve().is_relative_to(self._root):
                depth = name.count(".") + (2 if file.endswith("__init__.py") else 1)
                found.add("/".join(Path(file).parts[-depth:]))
        return found

    def warm_up(self, scripts: Sequence[Script], core: int | None = None) -> bool:
        """Returns whether the env plays in this process."""
        self.play(scripts)
        self._meter = Meter()
        if core is not None:
            self._meter.keep_on(core)
        gc.collect()
        return self._host.placement == "embedded" and not getattr(self._host, "needs_server", "")

    def play(self, scripts: Sequence[Script]) -> list[Timing]:
        return [self._timed(script) for script in scripts]

    def memory_after(self, scripts: Sequence[Script]) -> Memory:
        tracemalloc.start()
        self.play(scripts)
        gc.collect()
        return Memory(tracemalloc.get_traced_memory()[0], self._meter.resident_bytes())

    def profile(self, scripts: Sequence[Script], with_waiting: bool) -> None:
        self._profile = self._profile or cProfile.Profile(
            time.perf_counter if with_waiting else time.thread_time
        )
        with self._profile:
            self.play(scripts)

    def seconds_by_function(self) -> Counter[str]:
        """Of the repository's functions. Each has the time of the libraries that it calls."""
        seconds = Counter[str]()
        for function, (*_, total, callers) in pstats.Stats(self._profile).stats.items():  # type: ignore[attr-defined]
            if name := self._own_name(function):
                seconds[name] += total
                for caller, (*_, called) in callers.items():
                    if caller != function and (caller_name := self._own_name(caller)):
                        seconds[caller_name] -= called
        return seconds

    def _own_name(self, function: tuple[str, int, str]) -> str | None:
        """None for a comprehension too, so that its time stays with the function around it."""
        file, _, name = function
        path = Path(file).resolve()
        if name.startswith("<") or not Path(file).is_absolute() or not path.is_relative_to(self._root):
            return None
        return f"{name} in {path.relative_to(self._root)}"

    def _timed(self, script: Script) -> Timing:
        steps, is_done, cause = 0, False, None
        _seed_generators(script)
        self._meter.start()
        try:
            episode = Episode(self._spec, self.session.reset(script.reset), scored=False)
            for action in script.actions:
                if episode.end:
                    break
                episode.advance(self.session.step(action))
            steps, is_done = episode.steps, episode.reply["done"]
        except Fault as fault:
            cause = fault.cause
        return Timing(*self._meter.used(), steps, is_done, cause)

    def _reset(self, script: Script) -> Episode:
        _seed_generators(script)
        return Episode(self._spec, self.session.reset(script.reset), scored=False)


def _seed_generators(script: Script) -> None:
    """So that an env which ignores its seed, and draws from the global generators, still repeats."""
    random.seed(repr(script.reset))
    with suppress(KeyError):
        sys.modules["numpy.random"].seed(random.getrandbits(32))
