"""Picks the tests of a run, and the form that each runs in."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import get_args

from rollmark.errors import UsageError, did_you_mean
from rollmark.suite.entry import Frequency
from rollmark.suite.loader import Form, Suite, SuiteTest

FREQUENCIES = get_args(Frequency)


def select(
    suite: Suite, names: Sequence[str] = (), *, smoke: bool = False, frequency: str | None = None
) -> list[Form]:
    """In the suite's order. A name that matches nothing is an error. Commas join several frequencies."""
    frequencies = ["any"] if frequency is None else [one.strip() for one in frequency.split(",")]
    for one in frequencies:
        if one not in FREQUENCIES:
            hint = did_you_mean(one, FREQUENCIES) or f"; use one of {', '.join(FREQUENCIES)}"
            raise UsageError(f"unknown frequency {one!r}{hint}")
    known = [test.full.name for test in suite.tests]
    wanted = {name: _matches(name, known) for name in names}
    if unmatched := [name for name, found in wanted.items() if not found]:
        raise UsageError(
            *suite.problems,
            *(f"{suite.path}: no test matches {name!r}{did_you_mean(name, known)}" for name in unmatched),
        )
    chosen = set().union(*wanted.values()) if names else set(known)
    forms = (_form_of(test, smoke, frequencies) for test in suite.tests if test.full.name in chosen)
    return [form for form in forms if form]


def runnable(forms: Sequence[Form], names: Sequence[str]) -> list[Form]:
    """Without the disabled tests, except those that were asked for by their exact name."""
    return [form for form in forms if form.entry.frequency != "disabled" or form.name in names]


def _matches(pattern: str, names: list[str]) -> set[str]:
    return {pattern} if pattern in names else {name for name in names if fnmatchcase(name, pattern)}


def _form_of(test: SuiteTest, smoke: bool, frequencies: list[str]) -> Form | None:
    def is_due(form: Form) -> bool:
        return "any" in frequencies or form.entry.frequency in (*frequencies, "any")

    if is_due(test.full):
        return test.smoke if smoke else test.full
    return test.smoke if is_due(test.smoke) else None
