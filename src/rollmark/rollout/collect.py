"""`rollmark rollout`: a policy's episodes, from the actors into Parquet."""

import math
from pathlib import Path

from rollmark.envs.hosts.placement import check_placement
from rollmark.envs.hosts.url import UrlHost
from rollmark.envs.spec import EnvSpec, Placement
from rollmark.errors import UsageError
from rollmark.rollout.actors.pool import SLOTS_PER_ACTOR, run_episodes
from rollmark.rollout.env_player import EnvPlayer
from rollmark.rollout.policies import Policy
from rollmark.rollout.progress import progress_bar
from rollmark.trajectories.batch import Batch
from rollmark.trajectories.manifest import claim_folder
from rollmark.trajectories.writer import Summary, TrajectoryWriter

MAX_SEED = 2**62


def collect(
    spec: EnvSpec,
    *,
    policy: Policy,
    episodes: int,
    out: Path,
    seed: int = 0,
    placement: Placement | None = None,
    concurrency: int | None = None,
    actors: int | None = None,
) -> Summary:
    """Needs a Ray driver. Plays those of the episodes that `out` does not hold yet."""
    check_placement(spec, placement)
    if episodes < 1 or not 0 <= seed <= MAX_SEED:
        raise UsageError(f"episodes must be at least 1, and the seed from 0 to {MAX_SEED}")
    settings = {"env": spec.identity(), "policy": policy.identity, "seed": seed}
    with claim_folder(out, settings), TrajectoryWriter(out) as writer:
        missing, done = writer.missing(episodes), writer.so_far().episodes
        if spec.url and done < episodes:
            wanted = min(concurrency or SLOTS_PER_ACTOR, episodes - done)
            concurrency = max(1, UrlHost(spec).room(wanted))
            actors = actors or math.ceil(concurrency / SLOTS_PER_ACTOR)
        with progress_bar(episodes, done) as advance:

            def sink(batch: Batch) -> None:
                writer.write(batch)
                if writer.so_far().episodes == episodes:
                    writer.flush()  # now, and not after the envs have been closed
                advance(len(batch.episodes), _progress_note(writer.so_far()))

            player = EnvPlayer(spec, policy, placement, seed)
            run_episodes(player, missing, sink, concurrency=concurrency, actors=actors)
            return writer.summary()


def _progress_note(summary: Summary) -> str:
    faults = summary.episodes - summary.scored
    return f"{summary.steps_per_s or 0:,.0f} steps/s" + (f", {faults:,} not scored" if faults else "")
