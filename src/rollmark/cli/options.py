"""Options and output that commands share."""

import atexit
import gc
import json
from collections.abc import Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, cast

import typer

from rollmark.cli.streams import WithoutTrailingSpaces
from rollmark.clusters.installed import backend_names
from rollmark.errors import UsageError
from rollmark.metrics import json_safe
from rollmark.phrasing import one_line

if TYPE_CHECKING:
    from rich.console import Console

    from rollmark.history.evidence import Evidence
    from rollmark.history.store.store import Store

DEFAULT_SUITE = Path("release_tests.yaml")
DEFAULT_STORE = ".rollmark"
BACKEND_NAMES = ", ".join(backend_names())

SuiteOption = Annotated[Path, typer.Option("--suite", metavar="FILE", help="The suite file.")]
StoreOption = Annotated[
    str,
    typer.Option("--store", metavar="DIR|s3://…|git:…", help="Where records, logs and artifacts are kept."),
]
CpuFallbackOption = Annotated[
    bool,
    typer.Option(
        "--cpu-fallback", help="Train on CPUs what would be skipped for lack of GPUs, and record that."
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON document on stdout.")]
MarkdownOption = Annotated[bool, typer.Option("--markdown", help="Print a summary for a pull request.")]
TargetOption = Annotated[
    str,
    typer.Option(
        "--on", metavar="TARGET", help=f"{BACKEND_NAMES}, a Ray dashboard's URL or a cluster's name."
    ),
]
TemplateOption = Annotated[
    str | None,
    typer.Option(
        "--template", metavar="FILE", help="The compute template to launch.", show_default="one node, 4 CPUs"
    ),
]


def at_most_one(**flags: object) -> None:
    if len(given := [f"--{name}" for name, value in flags.items() if value]) > 1:
        raise UsageError(f"choose one of {' and '.join(given)}")


def print_json(document: object) -> None:
    print(json.dumps(json_safe(document), indent=2))


def console(*, stderr: bool = False) -> "Console":
    """Markup is off, so that brackets in users' names and logs stay text."""
    from rich.console import Console

    made = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not made.is_terminal:
        made.width = 200  # a log file has no edge to wrap at
        made.file = cast(IO[str], WithoutTrailingSpaces(made.file))
    return made


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Plain columns, never cut or wrapped, so that they can be searched and copied."""
    lines = [[one_line(cell.strip()) for cell in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    print("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))


def parse_seconds(flag: str, text: str) -> float:
    from rollmark.files.models import parse_duration

    try:
        return parse_duration(text)
    except ValueError as error:
        raise UsageError(f"{flag}: {error}") from None


def evidence_at(location: str) -> "Evidence":
    return evidence_in(whole_store_at(location))


def evidence_in(store: "Store") -> "Evidence":
    """With the checkout that the command was started in, if there is one."""
    from rollmark.history.checkout import Checkout
    from rollmark.history.evidence import Evidence

    return Evidence(store, Checkout.if_readable(Path.cwd()))


def expect_many_objects() -> None:
    """For a command that reads runs or episodes in bulk. They are many small objects, and form no cycles."""
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)  # or Python would look through them all once more


def whole_store_at(location: str) -> "Store":
    expect_many_objects()
    return store_at(location)


def has_journals(folder: Path) -> bool:
    """Whether a runner is at work in the store, or was killed there. Importing the journal would be slow."""
    return any(folder.glob("running/[0-9]*"))


def store_at(location: str, *, reattaches: bool = False) -> "Store":
    """Every command opens its store here, and so records what a killed runner left unrecorded.

    A caller that `reattaches` does that itself.
    """
    from rollmark.history.store.store import open_store

    store = open_store(location)
    if not reattaches and has_journals(store.local_dir):
        from rollmark.reports.progress import Progress
        from rollmark.runner.recovery import settle_killed_runs

        settle_killed_runs(store, Progress(console(stderr=True)))
    return store
