"""Turns a suite's entries into tests: DEFAULTS, then variations or a matrix."""

import math
import re
from collections.abc import Iterator
from itertools import product
from typing import Any

from rollmark.errors import UsageError, did_you_mean
from rollmark.files.models import parse_model
from rollmark.files.text import MIB
from rollmark.files.yaml_file import MAX_CHARACTERS, PlacedDict, merge, without
from rollmark.suite.entry import Matrix

MAX_TESTS = 10_000
MAX_VALUES = 2_000_000  # in all tests together
_VARIABLE = re.compile(r"\{\{\s*([\w.-]+)\s*\}\}")


class _TooLarge(UsageError):
    pass


class _Budget:
    """DEFAULTS, variations and matrices copy what was written once, so a small file can stand for a lot."""

    def __init__(self) -> None:
        self.tests = self.values = self.characters = 0

    def spend(self, place: object, *, tests: int = 0, values: int = 0, characters: int = 0) -> None:
        self.tests += tests
        self.values += values
        self.characters += characters
        if self.tests > MAX_TESTS:
            raise _TooLarge(f"{place}: more than the limit of {MAX_TESTS:,} tests")
        if self.values > MAX_VALUES or self.characters > MAX_CHARACTERS:
            limits = f"{MAX_VALUES:,} values or {MAX_CHARACTERS // MIB} MiB of text"
            raise _TooLarge(f"{place}: the tests expand to more than the limit of {limits}")

    def spend_on(self, test: PlacedDict, copies: int) -> None:
        values, characters, pending = 0, 0, [test]
        while pending:
            value: Any = pending.pop()
            values += 1
            if isinstance(value, str):
                characters += len(value)
            elif isinstance(value, dict | list):
                pending += value.values() if isinstance(value, dict) else value
        self.spend(test.place, tests=copies, values=copies * values, characters=copies * characters)


def expand(entries: list[Any], file: str, problems: list[str]) -> list[PlacedDict]:
    """One mapping per test. An entry that cannot be expanded adds to `problems` and is passed over."""
    tests: list[PlacedDict] = []
    defaults, budget = None, _Budget()
    for number, entry in enumerate(entries, 1):
        if entry is None:
            continue
        if not isinstance(entry, PlacedDict):
            problems.append(f"{file}: entry {number} must be a mapping with a name, not {entry!r:.60}")
        elif entry.get("name") == "DEFAULTS":
            defaults = without(entry, "name")
        else:
            try:
                tests += _tests_of(merge(defaults, entry), budget)
            except _TooLarge as error:
                raise UsageError(*problems, *error.args) from None
            except UsageError as error:
                problems += error.args
    return tests


def _tests_of(entry: PlacedDict, budget: _Budget) -> Iterator[PlacedDict]:
    base = without(entry, "variations", "matrix")
    match entry.get("variations"), entry.get("matrix"):
        case None, None:
            budget.spend_on(base, 1)
            yield base
        case variations, None:
            for test in _variations(base, variations, entry.places["variations"]):
                budget.spend_on(test, 1)
                yield test
        case None, matrix:
            combinations = _combinations(matrix, entry.places["matrix"])
            budget.spend_on(base, len(combinations))
            for values in combinations:
                yield _substitute(base, values, base.place, budget)
        case _:
            raise UsageError(f"{entry.places['matrix']}: a test has 'variations' or 'matrix', never both")


def _variations(base: PlacedDict, variations: Any, place: object) -> Iterator[PlacedDict]:
    if not isinstance(variations, list) or not variations:
        raise UsageError(f"{place}: 'variations' must list at least one variation")
    for variation in variations:
        if not isinstance(variation, PlacedDict) or variation.get("__suffix__") is None:
            raise UsageError(f"{getattr(variation, 'place', place)}: a variation needs a '__suffix__'")
        test = merge(base, without(variation, "__suffix__"))
        if "name" in base:
            test.put("name", f"{base['name']}.{variation['__suffix__']}", variation.places["__suffix__"])
        yield test


def _combinations(written: Any, place: object) -> list[dict[str, str]]:
    matrix = parse_model(Matrix, written, place)
    setup = {name: values or [] for name, values in matrix.setup.items()}
    size = math.prod(map(len, setup.values()))
    if size > MAX_TESTS:
        raise UsageError(f"{place}: the matrix has {size:,} combinations; the limit is {MAX_TESTS:,} tests")
    rows = product(*setup.values()) if setup else ()
    combinations = [dict(zip(setup, row, strict=True)) for row in rows]
    combinations += [adjustment.values for adjustment in matrix.adjustments]
    if not combinations:
        raise UsageError(f"{place}: the matrix has no combination")
    return combinations


def _substitute(value: Any, variables: dict[str, str], place: object, budget: _Budget) -> Any:
    def text_of(match: re.Match[str]) -> str:
        if match[1] in variables:
            budget.spend(place, characters=len(variables[match[1]]))
            return variables[match[1]]
        if match[1].startswith("."):  # a Go template, as in `docker ps --format {{.Names}}`
            return match[0]
        raise UsageError(
            f"{place}: the matrix gives no value for {match[0]}{did_you_mean(match[1], variables)}"
        )

    if isinstance(value, PlacedDict):
        copy = PlacedDict(value.place)
        for key, item in value.items():
            copy.put(key, _substitute(item, variables, value.places[key], budget), value.places[key])
        return copy
    if isinstance(value, list):
        return [_substitute(item, variables, place, budget) for item in value]
    return _VARIABLE.sub(text_of, value) if type(value) is str else value
