"""`rollmark rollout`: a policy's episodes, from the actors into Parquet."""

from collections.abc import Callable
from pathlib import Path

from rollmark.envs.ends import End
from rollmark.envs.hosts.placement import check_placement
from rollmark.envs.spec import EnvSpec, Placement
from rollmark.phrasing import count
from rollmark.rollout.actors.pool import SLOTS_PER_ACTOR, actors_for, check_counts, run_episodes
from rollmark.rollout.env_player import check_seed, fit_to_url
from rollmark.rollout.folder import open_folder
from rollmark.rollout.policies import CodePolicy, Policy, pickled
from rollmark.rollout.progress import progress_bar
from rollmark.rollout.recorder import RecordingPlayer
from rollmark.rollout.shipping import Shipping
from rollmark.rollout.sources import policy_files
from rollmark.system.notes import note
from rollmark.trajectories.batch import Batch
from rollmark.trajectories.encoding import EncodedPart
from rollmark.trajectories.writer import Summary


def collect(
    spec: EnvSpec,
    *,
    policy: Policy,
    episodes: int,
    out: Path,
    resume: bool = False,
    first_episode: int = 0,
    seed: int = 0,
    placement: Placement | None = None,
    concurrency: int | None = None,
    actors: int | None = None,
    connect: Callable[[], object] = lambda: None,
) -> Summary:
    """With `resume`, it plays those of the episodes that `out` does not hold yet.

    If there are any, it calls `connect`, after which this process must be a Ray driver.
    """
    check_placement(spec, placement)
    check_counts(episodes=episodes, concurrency=concurrency, actors=actors)
    check_seed(seed)
    if isinstance(policy, CodePolicy):
        pickled(policy)  # for the error, before a folder is made
    numbers = range(first_episode, first_episode + episodes)
    settings = {"policy": policy.identity, "seed": seed}
    with open_folder(
        out, spec, settings, numbers, resume=resume, policy_files=policy_files(policy)
    ) as writer:
        done = writer.so_far().episodes
        if done and isinstance(policy, CodePolicy):
            note(f"the values that {policy.identity} holds, such as weights, are taken to be as they were")
        if done == episodes:
            return writer.summary()
        connect()
        if spec.url:
            wanted = min(concurrency or SLOTS_PER_ACTOR, episodes - done)
            concurrency, actors = fit_to_url(spec, wanted, actors)
        actors = actors or actors_for(RecordingPlayer.cpus, concurrency)
        shipping = Shipping(writer.run, min(actors, concurrency or actors, episodes - done))
        player = RecordingPlayer(spec, policy, placement, seed, shipping)
        with progress_bar(episodes, done) as advance:

            def sink(batch: Batch | EncodedPart) -> None:
                written = writer.write(batch)
                if writer.so_far().episodes == episodes:
                    writer.flush()  # now, and not after the envs have been closed
                advance(written, _progress_note(writer.so_far()))

            run_episodes(
                player,
                writer.missing(numbers),
                sink,
                concurrency=concurrency,
                actors=actors,
                on_start=writer.start_clock,
                on_faults=writer.write_faults,
            )
            return writer.summary()


def _progress_note(summary: Summary) -> str:
    parts = [f"{summary.steps_per_s or 0:,.0f} steps/s"]
    if faults := sum(summary.faults.values()):
        parts.append(count(faults, "fault"))
    if refused := summary.ends.get(End.INVALID_ACTION):
        parts.append(f"{refused:,} refused")
    return ", ".join(parts)
