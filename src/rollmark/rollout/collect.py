"""`rollmark rollout`: a policy's episodes, from the actors into Parquet."""

import inspect
import secrets
from collections.abc import Collection
from pathlib import Path

from rollmark.envs.hosts.placement import check_placement
from rollmark.envs.spec import EnvSpec, Placement
from rollmark.errors import UsageError
from rollmark.rollout.actors.pool import SLOTS_PER_ACTOR, actors_for, check_counts, run_episodes, start_once
from rollmark.rollout.env_player import check_seed, fit_to_url
from rollmark.rollout.policies import CodePolicy, FilePolicy, Policy, pickled
from rollmark.rollout.progress import progress_bar
from rollmark.rollout.resume.files import Folders, texts_in
from rollmark.rollout.resume.fingerprint import Fingerprint
from rollmark.rollout.resume.player import Provenance, SourcedBatch, WatchedPlayer
from rollmark.rollout.resume.sources import KEY, Sources
from rollmark.rollout.shipping import Shipping
from rollmark.system.notes import note
from rollmark.trajectories.manifest import claim_folder, recorded
from rollmark.trajectories.writer import Summary, TrajectoryWriter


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
    check_counts(episodes=episodes, concurrency=concurrency, actors=actors)
    check_seed(seed)
    fingerprint, texts = _look_into(policy)
    folders = Folders(spec.path, str(policy.path.parent) if isinstance(policy, FilePolicy) else None)
    settings = {"env": spec.identity(), "policy": policy.identity, "seed": seed}
    with claim_folder(out, settings), TrajectoryWriter(out) as writer:
        missing, done = writer.missing(episodes), writer.so_far().episodes
        if done and isinstance(policy, CodePolicy) and recorded(out, KEY) is None:
            _refuse_unless_named(policy, out)
        sources = Sources(writer, spec, folders, fingerprint)
        provenance = Provenance(folders, texts, sources.earlier)
        player = WatchedPlayer(spec, policy, placement, seed, provenance)
        if done == episodes:
            if sources.earlier and (sources.earlier.elsewhere or isinstance(policy, FilePolicy)):
                start_once(player)  # only an actor can tell whether the episodes are this policy's
            return writer.summary()
        if spec.url:
            concurrency, actors = fit_to_url(
                spec, min(concurrency or SLOTS_PER_ACTOR, episodes - done), actors
            )
        actors = actors or actors_for(player, concurrency)
        player.shipping = Shipping(writer.run, min(actors, concurrency or actors, episodes - done))
        with progress_bar(episodes, done) as advance:

            def sink(played: SourcedBatch) -> None:
                sources.add(played.readings)
                count = writer.write(played.batch)
                if writer.so_far().episodes == episodes:
                    writer.flush()  # now, and not after the envs have been closed
                advance(count, _progress_note(writer.so_far()))

            run_episodes(
                player, missing, sink, concurrency=concurrency, actors=actors, on_start=writer.start_clock
            )
            return writer.summary()


def _look_into(policy: Policy) -> tuple[str | None, Collection[str]]:
    """What tells a callable from others of its name, and the texts in a policy that may name its weights."""
    if isinstance(policy, FilePolicy):
        return None, texts_in(policy.source)
    if not isinstance(policy, CodePolicy):
        return None, ()
    pickled(policy)
    try:
        found = Fingerprint(policy.code)
    except Exception as error:  # it holds some value that only its own pickler can take apart
        note(f"this run cannot be resumed, since its policy cannot be compared with another: {error}")
        return secrets.token_hex(8), ()
    return found.digest, found.texts


def _refuse_unless_named(policy: CodePolicy, out: Path) -> None:
    """Release 0.1.0 recorded a callable's name alone."""
    if "<" in policy.identity or not (inspect.isfunction(policy.code) or inspect.isclass(policy.code)):
        raise UsageError(
            f"{out} knows its policy only as {policy.identity!r}, which any number of policies are called; "
            "choose another --out"
        )


def _progress_note(summary: Summary) -> str:
    faults = summary.episodes - summary.scored
    return f"{summary.steps_per_s or 0:,.0f} steps/s" + (f", {faults:,} not scored" if faults else "")
