import asyncio
import os
import time

import pytest

from rollmark.errors import UsageError
from rollmark.rollout.actors.player import AttemptResult, Player
from rollmark.rollout.actors.pool import run_episodes

pytestmark = pytest.mark.usefixtures("cluster")


def results_of(player, episodes, **options):
    results = []
    run_episodes(player, episodes, results.extend, **options)
    return sorted(results)


def test_concurrency_is_an_exact_cap_across_actors_and_faults_are_retried(tmp_path):
    class Waiting(Player):
        cpus = 0

        async def play(self, episode, attempt):
            began = time.time()
            (tmp_path / str(episode)).touch()
            while len(os.listdir(tmp_path)) < 5:  # until both actors are full
                await asyncio.sleep(0.02)
            await asyncio.sleep(0.05)
            return AttemptResult(
                (episode, attempt, began, time.time()), retry=episode == 7 or episode + attempt == 9
            )

    results = results_of(Waiting(), range(30), concurrency=5, actors=2)
    assert [result[:2] for result in results] == [(n, {7: 3, 8: 2}.get(n, 1)) for n in range(30)]
    assert max(sum(began <= moment < end for *_, began, end in results) for *_, moment, _ in results) == 5


def test_only_the_episode_that_kills_its_actors_is_lost():
    class Deadly(Player):
        def play(self, episode, attempt):
            return AttemptResult((episode, "played")) if episode != 150 else os._exit(1)

        def give_up(self, episode, attempts, end, cause):
            return episode, end

    assert results_of(Deadly(), range(200)) == [(n, "lost" if n == 150 else "played") for n in range(200)]


def test_an_actor_that_mostly_waits_opens_more_slots(tmp_path):
    class Meeting(Player):
        def useful_slots(self):
            return 8

        def play(self, episode, attempt):
            (tmp_path / str(episode)).touch()
            deadline = time.monotonic() + 60
            while len(os.listdir(tmp_path)) < 8 and time.monotonic() < deadline:
                time.sleep(0.05)
            return AttemptResult(len(os.listdir(tmp_path)))

    assert results_of(Meeting(), range(8), actors=1) == [8] * 8


def test_a_players_error_ends_the_run_with_its_own_message():
    class Refusing(Player):
        def open(self):
            raise UsageError("no such dataset")

    with pytest.raises(UsageError, match=r"^no such dataset$"):
        results_of(Refusing(), range(3))


def test_the_last_episodes_are_not_fetched_one_by_one():
    class Staggered(Player):
        def play(self, episode, attempt):
            time.sleep(0.02 * episode)
            return AttemptResult(episode)

    batches = []
    run_episodes(Staggered(), range(40), batches.append, concurrency=40, actors=1)
    assert sorted(episode for batch in batches for episode in batch) == list(range(40))
    assert sum(map(bool, batches)) < 10
