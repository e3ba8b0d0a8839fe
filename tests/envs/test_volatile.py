import time
import uuid
from datetime import datetime

import pytest

from rollmark.envs.volatile import VARIES, Varying, fits


def test_ids_are_masked_in_their_text_and_the_rest_still_counts():
    def text(cost=3):
        return f'{{"id":"{uuid.uuid4()}","cost":{cost}}} ticket-{uuid.uuid4().hex[:12]}0.'

    for _ in range(50):
        (varying := Varying()).learn(text(), text(), "text")
        masked = varying.masked(text(), "text")
        assert fits(masked, text())
        assert not fits(masked, text(cost=4))


@pytest.mark.parametrize(
    ("now", "then"),
    [
        (time.time, 1.5e9),
        (lambda: int(time.time() * 1000), 1_500_000_000_000),
        (lambda: f"at {datetime.now():%Y-%m-%d %H:%M}.", "at 2020-01-01 10:00."),
        (lambda: datetime.now().isoformat(), "2020-01-01T10:00:00"),
    ],
)
def test_the_present_is_a_clock_and_another_time_is_not(now, then):
    varying, shown = Varying(), now()
    varying.learn(shown, shown, "any")
    varying.learn(then, then, "timestamp")

    assert (list(varying.masks), varying.by_chance) == (["any"], set())
    assert varying.masked(shown, "any") == Varying(varying.masks).masked(then, "any")


def test_an_id_is_masked_also_when_it_draws_no_digit():
    (varying := Varying()).learn("job 1a2b of 77ab, cost 3", "job 9fcd of 0e11, cost 3", "text")
    assert varying.masked("job fade of abca, cost 4", "text") == "job <varies> of <varies>, cost 4"


def test_what_one_item_shows_holds_for_all():
    (varying := Varying()).learn([{"ms": 1, "a": 1}], [{"ms": 2, "a": 1}], "calls")
    assert varying.masked([{"ms": 0, "a": 1}] * 2, "calls") == [{"ms": VARIES, "a": 1}] * 2
