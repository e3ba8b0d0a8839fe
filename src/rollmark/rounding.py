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
