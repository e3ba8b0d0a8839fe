"""Numbers, names and commands as they stand in a message."""

import re
import shlex
from collections.abc import Iterable, Sequence

# Control codes, line breaks, lone surrogates, and the marks that turn the rest of a line around.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def count(number: float, noun: str) -> str:
    """`1 episode`, `1,000 episodes`."""
    digits = f"{number:,}" if isinstance(number, int) else f"{number:,.10g}"
    return f"{digits} {plural(number, noun)}"


def amount(value: float, unit: str | None = None) -> str:
    """A measured value: `0.4167`, `4,592,512 steps`."""
    digits = f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value + 0:.4g}"
    if unit in ("sessions", "steps", "episodes"):
        unit = plural(value, unit.removesuffix("s"))
    return f"{digits} {unit}" if unit else digits


def duration(seconds: float) -> str:
    """`45s`, `2m 5s`, `1h 20m`."""
    minutes, rest = divmod(round(seconds), 60)
    parts = ((minutes // 60, "h"), (minutes % 60, "m"), (rest if minutes < 60 else 0, "s"))
    return " ".join(f"{amount}{unit}" for amount, unit in parts if amount) or "0s"


def plural(number: float, noun: str) -> str:
    return noun if number == 1 or noun.endswith("series") else f"{noun}s"


def some(names: Sequence[str], separator: str = ", ", most: int = 10) -> str:
    """`a, b, and 12 more`."""
    shown = list(names[:most])
    if len(names) > most:
        shown.append(f"and {len(names) - most:,} more")
    return separator.join(shown)


def one_line(text: str) -> str:
    """With each control code spelt out, so that a name can neither steer the terminal nor forge a line."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def command_line(words: Iterable[str]) -> str:
    """One line to paste into bash, whatever the words hold."""

    def quoted(word: str) -> str:
        escaped = word.replace("\\", "\\\\").replace("'", "\\'")
        escaped = re.sub("[\x80-\x9f]", lambda found: f"\\u{ord(found[0]):04x}", escaped)
        return f"$'{one_line(escaped)}'" if _UNSAFE.search(word) else shlex.quote(word)

    return " ".join(map(quoted, words))
