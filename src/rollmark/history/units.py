"""Converts between units of time, of size, and their rates. Any other unit equals only itself."""

import re
from fractions import Fraction
from functools import lru_cache

_SECONDS: dict[str, Fraction | int] = {
    "ns nsec nanosecond": Fraction(1, 10**9),
    "us µs μs usec microsecond": Fraction(1, 10**6),
    "ms msec millisecond": Fraction(1, 10**3),
    "s sec second": 1,
    "min minute": 60,
    "h hr hour": 3600,
}
_TIMES = {name: Fraction(size) for names, size in _SECONDS.items() for name in names.split()}
# The case matters here: Mb is an eighth of MB.
_BYTES = {"B": 1, "byte": 1, "bytes": 1, "kB": 1000} | {
    f"{prefix}{infix}B": base**power
    for power, prefix in enumerate("KMGT", 1)
    for infix, base in (("", 1000), ("i", 1024))
}
_SHARES: dict[str, Fraction | int] = {
    "%": Fraction(1, 100),
    "percent": Fraction(1, 100),
    "share": 1,
    "fraction": 1,
}


@lru_cache(maxsize=1024)
def parse_unit(unit: str) -> tuple[tuple[str, ...], Fraction]:
    """What a unit measures and its size: `MB/min` is `("byte", "second")` and 1,000,000 / 60."""
    (kind, size), *divisors = map(_parse_word, re.split(r"/| per ", unit))
    for _, divisor in divisors:
        size /= divisor
    return (kind, *(name for name, _ in divisors)), size


def _parse_word(word: str) -> tuple[str, Fraction]:
    word = word.strip()
    lower = word.lower()
    singular = lower.removesuffix("s") if len(lower) > 2 else lower
    if word in _BYTES:
        return "byte", Fraction(_BYTES[word])
    if singular in _TIMES:
        return "second", _TIMES[singular]
    if lower in _SHARES:
        return "share", Fraction(_SHARES[lower])
    return word if re.fullmatch(r"(?i)[kmgt]?i?b(ps)?", word) else singular, Fraction(1)


def convert(value: float, unit: str | None, to: str | None) -> float | None:
    """The value in another unit, or None if the two measure different things. No unit fits any."""
    if unit == to or not unit or not to:
        return value
    (kind, size), (new_kind, new_size) = parse_unit(unit), parse_unit(to)
    if kind != new_kind:
        return None
    try:
        return float(Fraction(value) * size / new_size)
    except OverflowError:
        return None
