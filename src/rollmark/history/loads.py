"""What `rollmark stress` measured at each load, which is a number of sessions.

It reports latency, throughput and memory at the highest load that held. Read as they stand, those of a run
that held fewer sessions would look better.
"""

import re
from collections.abc import Iterator
from contextlib import suppress

from pydantic import TypeAdapter, ValidationError

from rollmark.history.record import Record
from rollmark.metrics import OWN_KEY, Curve

HELD = "sessions_held"
_AT_HIGHEST_LOAD = re.compile(r"steps_per_s|p\d+_ms|reset_\w+|memory_\w+")
_CURVE = TypeAdapter(Curve)

Levels = dict[str, dict[str, float]]  # by load, as text since it is a key in JSON, and then by metric


def depends_on_load(metric: str) -> bool:
    return bool(_AT_HIGHEST_LOAD.fullmatch(metric))


def curves_of(record: Record) -> Iterator[Curve]:
    """A script may write anything there; what is not a curve is left out."""
    own = (record.result or {}).get(OWN_KEY)
    listed = own.get("curves") if isinstance(own, dict) else None
    for written in listed if isinstance(listed, list) else []:
        with suppress(ValidationError):
            yield _CURVE.validate_python(written)


def levels_of(record: Record) -> Levels:
    """The loads that held. Empty unless it is a stress run."""
    levels: Levels = {}
    if not (held := record.metrics.get(HELD)):
        return levels
    for curve in curves_of(record):
        for line in curve.lines if curve.kind == "stress" else []:
            metric = "steps_per_s" if curve.y_label == "steps/s" else f"{line.label}_{curve.y_label}"
            for sessions, value in zip(line.x, line.y, strict=False):
                if sessions <= held and value is not None:
                    levels.setdefault(f"{sessions:g}", {})[metric] = value
    return levels
