import re
from random import Random

import pytest

from rollmark.audit.templates import filled_in, form_of, matching, templates_in, with_other_value


@pytest.mark.parametrize(
    ("text", "template"),
    [
        ('JSON such as {"weights": [0.5, 0.5]}', '{"weights": [0.5, 0.5]}'),
        ("Call search(query) or stop.", "search(query)"),
        ("Commands: MOVE <direction>, and TAKE <item>.", "MOVE <direction>"),
        ("Reply with <answer>...</answer> only.", "<answer>...</answer>"),
        ("A move, e.g. e2-e4.", "e2-e4"),
    ],
)
def test_a_description_shows_how_an_action_is_written(text, template):
    assert template in templates_in(text)


def test_placeholders_are_filled_and_tags_are_kept():
    filled = filled_in("<a>...</a> GO <up|up> {name}", lambda: "x", Random(0))
    assert filled == "<a>x</a> GO up x"


@pytest.mark.parametrize(
    "pattern",
    [r"^(buy|sell)\s+(\d+)\s+of\s+(\w+)$", r"[A-H][1-8]-[A-H][1-8]", r"set\((.+?)\)", r"\[(-?\d{1,3})\]"],
)
def test_a_text_is_made_for_a_pattern(pattern):
    for seed in range(30):
        assert re.search(pattern, matching(pattern, lambda: "word", lambda: -12, Random(seed)))


def test_a_pattern_gives_the_form_of_an_answer_and_a_broken_one_gives_nothing():
    assert [form_of(one) for one in (r"GUESS:\s*(\w+)", r"(\d+)", r"GUESS: (")] == ["GUESS: {}", None, None]


def test_the_values_in_a_text_change_and_its_form_stays():
    random = Random(0)
    changed = {with_other_value('{"w": [0.5, 0.5]}', lambda: "w", lambda: 3, random) for _ in range(200)}
    assert {'{"w": [0, 0]}', '{"w": [3, 0.5]}', '{"w": [0.5]}'} <= changed
