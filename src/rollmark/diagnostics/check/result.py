"""One line of `rollmark check`."""

from dataclasses import dataclass
from typing import Literal

from rollmark.system.secrets import mask


@dataclass(frozen=True)
class CheckResult:
    name: str
    status: Literal["ok", "warning", "failed", "skipped"]
    detail: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "detail", mask(self.detail))  # before a table folds it
