"""What runs in a side's process: it records episodes, and plays them while it measures."""

import cProfile
import gc
import itertools
import pstats
import random
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rollmark.cost.memory import Memory, held_memory
from rollmark.cost.meter import Meter
from rollmark.cost.reach import LineTracer
from rollmark.envs.episode import Episode
from rollmark.envs.exact_json import dumps_any
from rollmark.envs.hosts.host import EnvHost
from rollmark.envs.session import Fault, Reply, Session, encode
from rollmark.envs.spec import Json
from rollmark.rollout.policies import Policy
from rollmark.system.deadline import Deadline

MAX_RECORDED = 2000
MIN_RECORDED = 4
RECORDING_SECONDS = 0.3  # on the meter, so that a loaded machine records as much
MAX_RECORDING_SECONDS = 3
OBSERVING_SECONDS = 1  # in one call, so that many slow episodes are not taken for a hang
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

    @property
    def seconds(self) -> float:
        return self.cpu + max(0.0, self.waiting)


class Observed(NamedTuple):
    timing: Timing
    replies: bytes  # as a JSON list


class ScriptPlayer:
    def __init__(self, host: EnvHost, root: Path, meter: Meter, tracer: LineTracer) -> None:
        """The meter and the tracer have run since before the env was imported."""
        self._host, self._spec, self._root = host, host.spec, root
        self._meter, self._tracer = meter, tracer
        self.session = Session(host.connect)
        self._profile: cProfile.Profile | None = None

    def record(self, policy: Policy) -> tuple[list[Script], str | None]:
        """The policy's episodes, each up to its fault, and the first of those faults."""
        start = policy.load(self._spec, self._host.schema())
        scripts: list[Script] = []
        first_fault = None
        tasks = self.count_tasks()
        for played, number in enumerate(_episode_numbers(tasks), start=1):
            script = Script(self._spec.reset_arguments(number, 0), [])
            try:
                act = start(number, self._spec.task(number))
                _seed_generators(script)
                episode = self._reset(script)
                scripts.append(script)
                while not episode.end:
                    decided = act(episode.observation)
                    action = decided if isinstance(decided, bytes) else encode(decided)
                    episode.advance(self.session.step(action))
                    script.actions.append(action)
            except Fault as fault:
                first_fault = first_fault or fault.cause
            if played == 1:  # which may have started a server
                self._meter = Meter()
            limit = RECORDING_SECONDS if played >= tasks else MAX_RECORDING_SECONDS
            if played >= MIN_RECORDED and sum(self._meter.elapsed()) > limit:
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

    def is_embedded(self) -> bool:
        return self._host.placement == "embedded" and not getattr(self._host, "needs_server", "")

    def lines_run(self) -> dict[Path, set[int]]:
        return self._tracer.stop()

    def warm_up(self, scripts: Sequence[Script], core: int) -> float:
        """Returns the seconds that the env took to start: its imports, its constructor, and cold caches."""
        imports = sum(self._meter.elapsed())
        cold, warm = (sum(timing.seconds for timing in self.play(scripts)) for _ in range(2))
        gc.collect()
        self._meter = Meter()
        self._meter.keep_on(core)
        return imports + max(0.0, cold - warm)

    def play(self, scripts: Sequence[Script]) -> list[Timing]:
        return [self._timed(script, None) for script in scripts]

    def background_cpu(self) -> float:
        return self._meter.background_cpu()

    def observe(self, scripts: Sequence[Script]) -> list[Observed]:
        """The first of the scripts, and as many more as fit in the time."""
        observed = []
        deadline = Deadline(OBSERVING_SECONDS)
        for script in scripts:
            replies: list[Reply] = []
            timing = self._timed(script, replies)
            # The two copies lie in different folders, which is no change.
            observed.append(Observed(timing, dumps_any(replies).replace(bytes(self._root), b"")))
            if deadline.passed:
                break
        return observed

    def memory_after(self, scripts: Sequence[Script]) -> Memory:
        self.play(scripts)
        return held_memory()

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

    def _timed(self, script: Script, replies: list[Reply] | None) -> Timing:
        steps, is_done, cause = 0, False, None
        _seed_generators(script)
        self._meter.start()
        try:
            episode = self._reset(script)
            for action in script.actions:
                if episode.end:
                    break
                if replies is not None:
                    replies.append(episode.reply)
                episode.advance(self.session.step(action))
                steps += 1
            if replies is not None:
                replies.append(episode.reply)
            is_done = episode.reply["done"]
        except Fault as fault:
            cause = fault.cause
        return Timing(*self._meter.stop(), steps, is_done, cause)

    def _reset(self, script: Script) -> Episode:
        return Episode(self._spec, self.session.reset(script.reset), scored=False)


def _episode_numbers(tasks: int) -> Iterator[int]:
    """Every task comes once before any comes again. They are shuffled, since time may run out before that."""
    first_round = random.Random(0).sample(range(tasks), min(tasks, MAX_RECORDED))
    return itertools.chain(first_round, range(tasks, MAX_RECORDED))


def _seed_generators(script: Script) -> None:
    """So that an env which ignores its seed, and draws from the global generators, still repeats."""
    random.seed(repr(script.reset))
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed(random.getrandbits(32))
