"""A benchmark's figures: printed beside their targets, and recorded when it runs as a test of the suite.

    with Targets() as targets:
        targets.at_least("embedded/share_of_bare_loop", ours / bare, 0.6, "%")
        targets.show("embedded", ours, "steps/s")

The block ends the script with exit code 1 if a target was missed.
"""

import argparse
import math
import sys

from rollmark import report_metric, report_note


class Targets:
    def __init__(self, parser: argparse.ArgumentParser | None = None) -> None:
        """Give a `parser` to add arguments of your own; they are in `options`."""
        parser = parser or argparse.ArgumentParser()
        # compare cannot judge a test that fails on both sides, so the suite leaves judging to the history.
        parser.add_argument("--measure", action="store_true", help="note a miss instead of failing on it")
        parser.add_argument("--smoke-test", action="store_true", help="take a third of the rounds")
        self.options = parser.parse_args()
        self.missed: list[str] = []

    def rounds(self, count: int) -> range:
        """Fewer in a smoke run, which `compare` repeats for as long as it needs."""
        return range(math.ceil(count / 3) if self.options.smoke_test else count)

    def __enter__(self) -> "Targets":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None and self.missed and not self.options.measure:
            sys.exit(f"Missed: {', '.join(self.missed)}")

    def at_least(self, name: str, value: float, target: float, unit: str = "") -> None:
        """A unit of "%" shows a share as a percentage, and "×" a ratio."""
        self._judge(name, value, unit, "higher", value >= target, f"at least {_text(target, unit)}")

    def at_most(self, name: str, value: float, target: float, unit: str = "") -> None:
        self._judge(name, value, unit, "lower", value <= target, f"at most {_text(target, unit)}")

    def show(self, name: str, value: float, unit: str = "", direction: str | None = None) -> None:
        """A figure with no target. It has a history, and raises no alarm unless it has a `direction`."""
        _record(name, value, unit, direction)
        print(f"     {name}: {_text(value, unit)}", flush=True)

    def _judge(self, name: str, value: float, unit: str, direction: str, met: bool, target: str) -> None:
        _record(name, value, unit, direction)
        line = f"{name}: {_text(value, unit)} (target: {target})"
        print("ok  " if met else "MISS", line, flush=True)
        if not met:
            self.missed.append(name)
            report_note(f"A target was missed. {line}")


def _record(name: str, value: float, unit: str, direction: str | None) -> None:
    if not math.isfinite(value):
        raise ValueError(f"{name} was not measured: it is {value}")
    report_metric(name, value * 100 if unit == "%" else value, unit=unit or None, direction=direction)


def _text(value: float, unit: str) -> str:
    if unit == "%":
        return f"{value:.1%}"
    number = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{number}{unit}" if unit in ("", "×") else f"{number} {unit}"
