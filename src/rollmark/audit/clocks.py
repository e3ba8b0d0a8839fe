"""Fields that may be clocks and ids. It tells an env that is random from one that only keeps time."""

import re
from typing import Any

_VOLATILE_NAME = re.compile(
    r"(^|_)(timestamp|time|at|ms|elapsed|duration|latency|uuid)$|(episode|session)_id$"
)
_VOLATILE_TEXT = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}|\d{4}-\d\d-\d\d[T ][\d:.]+")


def steady(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: steady(item) for key, item in value.items() if not _VOLATILE_NAME.search(key)}
    if isinstance(value, list):
        return [steady(item) for item in value]
    if value != value:
        return "NaN"  # which would never equal itself
    return _VOLATILE_TEXT.sub("", value) if isinstance(value, str) else value
