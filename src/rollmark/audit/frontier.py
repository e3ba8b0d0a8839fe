"""The states that a search has passed through, each with the shortest way there, to go on from."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from random import Random
from typing import Any

from rollmark.audit.outcome import PlayOutcome
from rollmark.audit.plans import NUMBER, Plan

MAX_STATES = 300
MAX_STEPS = 60
MAX_NUMBERS, MAX_TEXTS = 32, 8  # that one field tells apart
MAX_STATUS = 80  # characters
ENOUGH_VISITS = 6


@dataclass
class Frontier:
    ways: dict[tuple[Any, ...], Plan] = field(default_factory=dict)
    visits: dict[tuple[Any, ...], int] = field(default_factory=dict)
    values: dict[str, dict[Any, int]] = field(default_factory=dict)

    def add(self, outcome: PlayOutcome, ignored: frozenset[str]) -> None:
        for steps, reply in enumerate(outcome.replies[1:MAX_STEPS], start=1):
            if reply["done"]:
                return
            state = tuple(self._parts(reply["observation"], "observation", ignored))
            known = self.ways.get(state)
            if steps < len(known) if known else len(self.ways) < MAX_STATES:
                self.ways[state] = outcome.plan[:steps]
                self.visits[state] = 0

    def next_way(self, random: Random, is_stuck: bool) -> Plan | None:
        """To one of the least visited states. None once all have had enough visits, unless play is stuck."""
        fewest = min(self.visits.values(), default=None)
        if fewest is None or (fewest >= ENOUGH_VISITS and not is_stuck):
            return None
        state = random.choice([state for state, visits in self.visits.items() if visits == fewest])
        self.visits[state] += 1
        return self.ways[state]

    def _parts(self, mapping: dict[str, Any], holder: str, ignored: frozenset[str]) -> Iterator[int]:
        for key, value in mapping.items():
            if isinstance(value, float) or (name := f"{holder}.{key}") in ignored:
                continue
            if isinstance(value, dict):
                yield from self._parts(value, name, ignored) if holder == "observation" else ()
            elif isinstance(value, str) and len(value) <= MAX_STATUS and 0 < len(NUMBER.findall(value)) <= 4:
                for at, number in enumerate(NUMBER.findall(value)):  # as in "gold 10, ore 2"
                    yield self._number_of(f"{name}.{at}", number, MAX_TEXTS)
            elif not isinstance(value, list):
                yield self._number_of(name, value, MAX_TEXTS if isinstance(value, str) else MAX_NUMBERS)
            elif len(value) <= 4 and all(type(item) is int for item in value):
                yield self._number_of(name, tuple(value), MAX_STATES)
            elif len(value) <= 4 and all(isinstance(item, str) and " " not in item for item in value):
                yield self._number_of(name, frozenset(value), MAX_TEXTS)  # such as an inventory

    def _number_of(self, name: str, value: Any, most: int) -> int:
        """All values beyond the first few count as one."""
        known = self.values.setdefault(name, {})
        return known.setdefault(value, len(known)) if len(known) < most else known.get(value, most)
