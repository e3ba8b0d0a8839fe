"""Runs one of Rollmark's own commands as a job on another cluster, for `--on TARGET`."""

import json
import shlex
import sys
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from rollmark.cli.interruption import INTERRUPTED, interruption
from rollmark.cli.options import console
from rollmark.clusters.targets import resolve_target
from rollmark.errors import InfraError, UsageError
from rollmark.history.store.store import open_store
from rollmark.metrics import editing_result
from rollmark.reports.progress import Progress
from rollmark.reports.text.record import log_tail
from rollmark.runner.runner import Runner
from rollmark.runner.snapshot import Snapshot
from rollmark.suite.plan import PlannedTest
from rollmark.suite.planner import find_template
from rollmark.suite.shape import ClusterShape, Software, single_node
from rollmark.suite.templates import load_shape
from rollmark.system.secrets import naming

TIMEOUT_SECONDS = 86400
_OUT, _STDOUT = "rollmark-out", "rollmark-stdout"


def run_on(
    target: str,
    arguments: Sequence[str],
    *,
    inputs: Sequence[Path],
    out: Path | None,
    secrets: Mapping[str, str] | None = None,
    template: str | None = None,
) -> int:
    """Runs `rollmark ARGUMENTS --out …` in a copy of the current folder, and returns its exit code.

    What `out` already holds travels along, so that the command can resume; what it then holds comes back.
    `secrets` become variables of the job, and are masked in what it writes.
    """
    for path in inputs:
        if path.is_absolute() or not path.resolve().is_relative_to(Path.cwd().resolve()):
            raise UsageError(
                f"{path}: with --on, give a relative path inside the current folder, which is uploaded"
            )
    variables = {**(secrets or {}), **naming(dict.fromkeys(secrets or {}, True))}
    test = PlannedTest(
        name=f"rollmark {arguments[0]}",
        command=f"{shlex.join(['rollmark', *arguments, '--out', _OUT])} >{_STDOUT}",
        timeout=TIMEOUT_SECONDS,
        working_dir=Path.cwd(),
        software=Software(env_vars=variables),
        shape=shape_of(template),
        uploads={_OUT: out.resolve()} if out and out.is_dir() else {},
        artifacts={_OUT: _OUT, _STDOUT: _STDOUT},
    )
    with tempfile.TemporaryDirectory() as scratch:
        store = open_store(scratch)
        with (
            Progress(console(stderr=True)) as progress,
            interruption() as cancel,
            Runner(resolve_target(target), store, progress, cancel=cancel) as runner,
        ):
            [record] = runner.run_suite([test], Snapshot())
        if not record.attempts:
            return INTERRUPTED
        attempt = record.attempts[-1]
        print(log_tail(store, attempt), file=sys.stderr)
        if out and (key := attempt.artifacts.get(f"{_OUT}.zip")):
            with store.open_file(key) as file, zipfile.ZipFile(file) as archive:
                archive.extractall(out)
                if not attempt.not_kept:
                    _drop_replaced_parts(out, archive.namelist())
        if key := attempt.artifacts.get(_STDOUT):
            with store.open_file(key) as file:
                # The job's name for the folder means nothing here.
                name = json.dumps(str(out))[1:-1] if "--json" in arguments else str(out)
                print(file.read().decode(errors="replace").replace(_OUT, name), end="")
    with editing_result() as result:  # this command may itself be a suite's script
        result.update(record.result or {})
    if record.status == "infra_error":
        raise InfraError(record.reason)
    if attempt.not_kept:
        raise InfraError(*(f"what the command wrote {why}" for why in attempt.not_kept.values()))
    if cancel.is_set():
        return INTERRUPTED
    return 1 if attempt.exit_code is None else attempt.exit_code


def shape_of(template: str | None) -> ClusterShape:
    """What `--template` names."""
    return load_shape(find_template(template, [Path()])) if template else single_node()


def as_options(flags: Mapping[str, object]) -> list[str]:
    """True is a switch that is on. None and False are left out."""
    given = {name: value for name, value in flags.items() if value is not None and value is not False}
    return [f"--{name}" if value is True else f"--{name}={value}" for name, value in given.items()]


def _drop_replaced_parts(out: Path, returned: Sequence[str]) -> None:
    """A resumed run deletes a part whose episodes it has all played again, once it has a newer one."""
    parts = {out / name for name in returned if name.endswith(".parquet")}
    if parts:
        for path in set(out.glob("*/part-*.parquet")) - parts:
            path.unlink()
