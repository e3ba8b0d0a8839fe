"""An observation as one vector of numbers."""

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import orjson
from gymnasium import spaces

from rollmark.envs.ends import End
from rollmark.envs.json_schema import resolved
from rollmark.envs.masks import MASK_FIELDS, NO_MASK, find_mask
from rollmark.envs.paths import names_in, value_at
from rollmark.envs.session import Fault
from rollmark.envs.spec import EnvSpec, Json
from rollmark.errors import UsageError, did_you_mean

HASH_BUCKETS = 64
_NOT_OBSERVED = ("done", "reward", "metadata", "truncated")
_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Feature:
    path: tuple[str, ...]
    kind: Literal["numbers", "choice", "hashed"]
    width: int
    choices: Sequence[Any] = ()

    def write(self, value: Any, vector: np.ndarray) -> None:
        """A null or empty value leaves zeros."""
        if value is None or value == []:
            return
        if self.kind == "numbers":
            numbers = np.asarray(value, np.float64).reshape(-1)
            if numbers.size != self.width:
                raise ValueError(f"it has {numbers.size} numbers, not {self.width} as before")
            if not np.isfinite(numbers).all() and _has_non_finite(value):
                cause = f"{'.'.join(self.path)} is {value!r:.60}, and a learner needs finite numbers"
                raise Fault(End.ENV_ERROR, f"{cause}; the spec's `observe` can leave it out")
            vector[:] = numbers
        elif self.kind == "choice":
            vector[self.choices.index(value)] = 1
        else:
            # Needs no vocabulary, so every process agrees. Two buckets each keep values apart.
            for item in value if isinstance(value, list) else [value]:
                code = zlib.crc32(orjson.dumps(item, option=orjson.OPT_SORT_KEYS))
                half = HASH_BUCKETS // 2
                vector[code % half] = vector[half + (code >> 16) % half] = 1


class ObservationCode:
    """The schema gives types, and played observations give the lengths that it lacks."""

    def __init__(self, spec: EnvSpec, schema: Json, samples: Sequence[Json]) -> None:
        root = resolved(schema.get("observation"))
        hidden = {*_NOT_OBSERVED, *MASK_FIELDS}
        if spec.mask == NO_MASK:
            hidden.remove("legal_moves")  # as checkpoints from before it was a mask saw it
        names = [name for name in _field_names(root, samples) if name not in hidden]
        paths = [_checked_path(spec, name, root, samples) for name in spec.observe] or [(n,) for n in names]
        found = [one for path in paths for one in _features(path, root, samples, bool(spec.observe))]
        # A list of legal actions changes its length, even if the few that were played did not.
        mask = None if spec.observe else find_mask(spec, schema)
        self.features = [feature for feature in found if ".".join(feature.path) != mask]
        if not self.features:
            advice = spec.how_to_add(f"observe: [{', '.join(names) or 'FIELD'}]")
            raise UsageError(
                f"{spec.name}: its observations hold no numbers. To show a learner text, {advice}"
            )
        self._width = sum(feature.width for feature in self.features)
        self.space = spaces.Box(-_LARGEST, _LARGEST, (self._width,), np.float32)

    def encode(self, observation: Json) -> np.ndarray:
        numbers = self._plain_numbers(observation)
        return self._encode_any(observation) if numbers is None else np.array(numbers, np.float32)

    def _plain_numbers(self, observation: Json) -> list[float] | None:
        """The usual case, in one call to NumPy: every field is a finite number, or a flat list of them."""
        numbers: list[float] = []
        for feature in self.features:
            value = value_at(observation, feature.path, None)
            values = value if type(value) is list else [value]
            if feature.kind != "numbers" or len(values) != feature.width:
                return None
            numbers += values
        try:
            return numbers if math.hypot(*numbers) < _LARGEST else None
        except (TypeError, OverflowError):
            return None

    def _encode_any(self, observation: Json) -> np.ndarray:
        vector, start = np.zeros(self._width), 0
        for feature in self.features:
            try:
                feature.write(
                    value_at(observation, feature.path, None), vector[start : start + feature.width]
                )
            except (TypeError, ValueError, OverflowError) as error:
                raise Fault(End.ENV_ERROR, f"{'.'.join(feature.path)} changed its form: {error}") from None
            start += feature.width
        vector[np.isnan(vector)] = 0  # nulls within a list
        return vector.clip(-_LARGEST, _LARGEST).astype(np.float32)


def _features(path: tuple[str, ...], root: Json, samples: Sequence[Json], wanted: bool) -> Iterator[Feature]:
    """Text and lists of varying length are hashed if `wanted` by name, and otherwise left out."""
    schema = _schema_at(root, path)
    values = [value for sample in samples if (value := value_at(sample, path, None)) not in (None, [])]
    sizes = {_count_numbers(value) for value in values}
    if "enum" in schema:
        yield Feature(path, "choice", len(schema["enum"]), schema["enum"])
    elif schema.get("type") in ("number", "integer", "boolean"):
        yield Feature(path, "numbers", 1)
    elif len(sizes) == 1 and (size := sizes.pop()):
        yield Feature(path, "numbers", size)
    elif "properties" in schema or (wanted and values and all(isinstance(value, dict) for value in values)):
        for name in _field_names(schema, [value for value in values if isinstance(value, dict)]):
            yield from _features((*path, name), root, samples, wanted)
    elif wanted:
        yield Feature(path, "hashed", HASH_BUCKETS)


def _has_non_finite(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_has_non_finite, value))
    return isinstance(value, float) and not math.isfinite(value)


def _count_numbers(value: Any) -> int:
    """0 unless it is a number or a rectangular list of them."""
    try:
        array = np.asarray(value)
    except ValueError:
        return 0
    return array.size if array.dtype.kind in "biuf" else 0


def _field_names(schema: Json, samples: Sequence[Json]) -> list[str]:
    return list(schema.get("properties") or sorted({name for sample in samples for name in sample}))


def _checked_path(spec: EnvSpec, name: str, root: Json, samples: Sequence[Json]) -> tuple[str, ...]:
    *parents, last = path = names_in(name)
    seen = [value for sample in samples if isinstance(value := value_at(sample, parents), dict)]
    known = {*_schema_at(root, parents).get("properties", ()), *(key for value in seen for key in value)}
    if last not in known:
        raise UsageError(
            f"{spec.name}: observe names {name!r}, which it never sends{did_you_mean(last, known)}"
        )
    return path


def _schema_at(schema: Json, path: Sequence[str]) -> Json:
    for name in path:
        schema = schema.get("properties", {}).get(name, {})
    return schema
