"""Errors that are shown as a message and an exit code. Any other exception is our bug."""

import difflib
import logging
import sys
from collections.abc import Iterable


class RollmarkError(Exception):
    """The work ran and did not succeed. The base of all of Rollmark's errors; its `exit_code` is 1."""

    exit_code = 1

    def __init__(self, *problems: object) -> None:
        super().__init__(*problems)
        if cause := sys.exception():  # an error may end as a note or a result, which shows no cause
            logging.getLogger(__name__).debug("%s, after %s: %s", self, type(cause).__name__, cause)

    def __str__(self) -> str:
        return "\n".join(map(str, self.args))


class UsageError(RollmarkError):
    """Bad arguments or input files. Each argument is one problem, so that all are shown at once.

    Its `exit_code` is 2.
    """

    exit_code = 2


class InfraError(RollmarkError):
    """A cluster, network or store let us down. It says nothing about the code under test.

    Its `exit_code` is 3. A test whose `suite_script` block raises it has the status `infra_error`.
    """

    exit_code = 3


def did_you_mean(word: object, choices: Iterable[str]) -> str:
    """A suggestion to append to a message, or "" when nothing is close."""
    folded = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(str(word).casefold(), folded, n=1)
    return f"; did you mean {folded[close[0]]!r}?" if close else ""
