import math

import pytest

from rollmark.rounding import is_alike, is_below


@pytest.mark.parametrize(
    ("value", "bound", "below"),
    [
        (math.nextafter(1, 0), 1, False),
        (0.3 - 0.1 - 0.2, 0, False),
        (0.999999, 1, True),
        (-1e-9, 0, True),
        (10**12 - 1, 10**12, True),
        (-math.inf, 0, True),
    ],
)
def test_only_rounding_is_allowed_below_a_bound(value, bound, below):
    assert is_below(value, bound) == below


def test_values_are_alike_but_for_rounding():
    assert is_alike({"a": [0.1 + 0.2, math.nan, 1]}, {"a": [0.3, math.nan, 1.0]})
    for one, other in [(1, True), (0, None), ([1], [1, 2]), ({"a": 1}, {"b": 1}), (math.nan, 0.5), (1, "1")]:
        assert not is_alike(one, other)
