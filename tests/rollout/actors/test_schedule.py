from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from rollmark.rollout.actors.schedule import SHARED_DEATHS, Schedule


@given(st.integers(0, 40), st.integers(1, 9), st.sets(st.integers(0, 40)), st.sets(st.integers(0, 40)))
def test_each_episode_ends_once_and_only_those_that_kill_their_actor_are_given_up(
    total, room, deadly, faulty
):
    schedule, ends, tries = Schedule(range(total), attempts=3), [], Counter()
    while held := schedule.take(room, {}):
        tries.update(held.keys())
        if held.keys() & deadly:
            ends += [(episode, "lost") for episode in schedule.after_death(held)]
            continue
        for episode, attempt in held.items():
            assert attempt.number == tries[episode]
            if episode in faulty and attempt.retries_left:
                schedule.retry(episode, attempt)
            else:
                ends.append((episode, "played"))
    assert sorted(ends) == [(number, "lost" if number in deadly else "played") for number in range(total)]
    assert max(tries.values(), default=0) <= 3 + SHARED_DEATHS


def test_episodes_are_read_only_as_they_are_needed():
    assert list(Schedule(range(10**15), 3).take(2, {})) == [0, 1]
