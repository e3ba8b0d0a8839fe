"""Compares sums of floats, whose last digits depend on the order in which they were added."""

import math

RELATIVE = 1e-9
ABSOLUTE = 1e-12  # what is left of a sum that should cancel


def is_close(one: float, other: float) -> bool:
    """Whole numbers are counts, and have no rounding."""
    if one % 1 == 0 and other % 1 == 0:
        return one == other
    return math.isclose(one, other, rel_tol=RELATIVE, abs_tol=ABSOLUTE)


def is_below(value: float, bound: float) -> bool:
    """By more than rounding."""
    return value < bound and not is_close(value, bound)


def is_alike(one: object, other: object) -> bool:
    """Two JSON values that differ at most by the rounding of their floats."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(is_alike(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(is_alike, one, other))
    if isinstance(one, bool) or isinstance(other, bool):
        return one is other
    if isinstance(one, int | float) and isinstance(other, int | float):
        return is_close(one, other) or (one != one and other != other)  # NaN differs from itself
    return one == other
