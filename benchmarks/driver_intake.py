"""How many steps a second one driver can schedule and store, from actors that replay ready-made episodes.

The actors run at the lowest priority, so that the driver has a core to itself, as it has on a head node.
"""

import os
import random
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from targets import Targets

from rollmark import ray_driver
from rollmark.envs.ends import End
from rollmark.envs.exact_json import dumps
from rollmark.rollout.actors.player import AttemptResult, Player
from rollmark.rollout.actors.pool import run_episodes
from rollmark.rollout.shipping import Shipping
from rollmark.trajectories.batch import BatchTotals
from rollmark.trajectories.encoding import EncodedPart
from rollmark.trajectories.manifest import claim_folder
from rollmark.trajectories.trajectory import Trajectory
from rollmark.trajectories.writer import TrajectoryWriter

ACTORS = 2
CLUSTER_ACTORS = 544  # the stress template's, which sets how large a batch must be for its actor to encode it
STEPS = 8_000_000
ROUNDS = 3
COUNTED = ["episode", "steps", "score", "end", "error", "score_found"]
SHORT, LONG = 22, 500  # CartPole's episodes under a random policy and under a trained one


def ready_made(steps):
    def observation():
        return dumps({"metadata": {}, "values": [float(np.float32(random.gauss(0, 0.5))) for _ in range(4)]})

    *observations, last = (observation().decode() for _ in range(steps + 1))
    actions = [f'{{"push":{random.randrange(2)}}}' for _ in range(steps)]
    return Trajectory(
        episode=0,
        task={},
        seed=0,
        end=End.DONE,
        score=float(steps),
        score_found=True,
        observations=observations,
        actions=actions,
        rewards=[1.0] * steps,
        env_rewards=[1.0] * steps,
        final_observation=last,
        reset_s=1e-4,
        step_s=1e-3,
        policy_s=1e-5,
    )


class Replayer(Player):
    """Encodes as a rollout's actor does. No page holds an episode twice, which would compress too well."""

    def __init__(self, steps, run):
        self.steps, self.shipping = steps, Shipping(run, CLUSTER_ACTORS)

    def load(self):
        self.episodes = [ready_made(self.steps) for _ in range(20_000 // self.steps)]
        os.nice(19)  # of this thread, and of the slots that it starts

    def play(self, episode, attempt):
        return AttemptResult(replace(self.episodes[episode % len(self.episodes)], episode=episode))

    def pack(self, results):
        return [self.shipping.pack(results)]


class PartReplayer(Player):
    """Sends an earlier run's parts, each with its first episode: two cores cannot encode fast enough."""

    def __init__(self, folder):
        self.folder = folder

    def load(self):
        self.parts = {}
        for path in self.folder.glob("episodes/part-*"):
            rows, totals = pq.read_table(path, columns=COUNTED).to_pylist(), BatchTotals()
            for row in rows:
                totals.count(**row)
            files = [np.fromfile(one, np.uint8) for one in (self.folder / "steps" / path.name, path)]
            self.parts[rows[0]["episode"]] = EncodedPart(*files, totals)

    def play(self, episode, attempt):
        return AttemptResult(self.parts.get(episode))

    def pack(self, results):
        return list(filter(None, results))


def take_in(out, episodes, player_for):
    """Steps a second by the clock, and by the time that the driver worked or waited for its disk."""
    began, stalled = [], 0.0
    with claim_folder(out, {}), TrajectoryWriter(out) as writer:

        def sink(batches):
            nonlocal stalled, ended
            clock, cpu = time.perf_counter(), time.thread_time()
            for batch in batches:
                writer.write(batch)
            if writer.so_far().episodes == episodes:
                writer.flush()
            stalled += time.perf_counter() - clock - (time.thread_time() - cpu)
            ended = now()

        ended = now()
        run_episodes(
            player_for(writer.run), range(episodes), sink, actors=ACTORS, on_start=lambda: began.append(now())
        )
        summary = writer.summary()
    stored = sum(pq.read_metadata(path).num_rows for path in out.glob("steps/part-*"))
    if (summary.episodes, summary.steps) != (episodes, stored):
        raise RuntimeError(f"{stored} steps were stored of {summary}")
    seconds, cpu_seconds = ended - began[0]
    return stored / seconds, stored / (cpu_seconds + stalled)


def now():
    return np.array([time.perf_counter(), time.process_time()])


def disk_rate(folder, scratch):
    """Steps a second that a bare loop reaches, which writes and syncs the same files."""
    files, began = [path.read_bytes() for path in folder.glob("*/part-*")], time.perf_counter()
    for number, data in enumerate(files):
        with (scratch / str(number)).open("wb") as file:
            file.write(data)
            os.fsync(file.fileno())
    return STEPS / (time.perf_counter() - began)


def in_scratch(measure):
    with tempfile.TemporaryDirectory() as folder:
        return measure(Path(folder))


def main():
    with Targets() as targets, ray_driver(), tempfile.TemporaryDirectory() as folder:
        _, by_work = in_scratch(lambda out: take_in(out, STEPS // SHORT, lambda run: Replayer(SHORT, run)))
        targets.at_least("short_episodes/per_busy_second", by_work, 8e6, "steps/s")
        take_in(made := Path(folder), STEPS // LONG, lambda run: Replayer(LONG, run))
        ours, disk = [], []
        for _ in targets.rounds(ROUNDS):
            ours.append(in_scratch(lambda out: take_in(out, STEPS // LONG, lambda _: PartReplayer(made))[0]))
            disk.append(in_scratch(lambda out: disk_rate(made, out)))
        targets.at_least("long_episodes/by_the_clock", statistics.median(ours), 8e6, "steps/s")
        targets.show("disk_alone", statistics.median(disk), "steps/s")
        targets.show(
            "stored", sum(path.stat().st_size for path in made.glob("*/part-*")) / STEPS, "bytes/step"
        )


if __name__ == "__main__":
    main()
