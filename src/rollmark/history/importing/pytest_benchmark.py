"""Reads the JSON of `pytest --benchmark-json` and `--benchmark-save`."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from rollmark.errors import UsageError
from rollmark.files.times import parse_time
from rollmark.history.importing.rows import MAX_NAME_LENGTH, Origin, Quantity, Rows, commit_or_none
from rollmark.history.run import SeriesKey

_Time = Annotated[float, BeforeValidator(lambda text: parse_time(str(text)))]
_Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH)]
_Seconds = Annotated[float, Field(strict=True, ge=0, allow_inf_nan=False)]


class _Stats(BaseModel):
    mean: _Seconds
    median: _Seconds | None = None
    min: _Seconds | None = None


class _Benchmark(BaseModel):
    name: _Name
    fullname: _Name | None = None  # tests/test_env.py::TestStep::test_speed[large]
    stats: _Stats


class _Cpu(BaseModel):
    brand_raw: str | None = None
    brand: str | None = None  # its name in older files
    count: int | None = None


class _Machine(BaseModel):
    cpu: _Cpu = _Cpu()
    python_version: str | None = None


class _Commit(BaseModel):
    id: str | None = None
    time: _Time | None = None
    branch: str | None = None


class _Report(BaseModel):
    machine_info: _Machine
    commit_info: _Commit = _Commit()
    benchmarks: list[_Benchmark]
    time: _Time | None = Field(None, alias="datetime")


def is_pytest_benchmark(content: dict[str, Any]) -> bool:
    return "benchmarks" in content and "machine_info" in content


def read_benchmarks(
    content: dict[str, Any], path: Path, rows: Rows, test: str | None, time: float | None
) -> None:
    """A test for each module. Of a benchmark's times only one is watched, or a slowdown would raise three."""
    try:
        report = _Report.model_validate(content)
    except ValidationError as error:
        place, message = error.errors()[0]["loc"], error.errors()[0]["msg"]
        raise UsageError(f"{path}: pytest-benchmark's {'.'.join(map(str, place))}: {message}") from None
    if (time := report.time if time is None else time) is None:
        raise UsageError(f"{path}: has no 'datetime'; say when it ran, with --time")
    names = Counter(one.fullname or one.name for one in report.benchmarks)
    if twice := next((name for name, count in names.items() if count > 1), None):
        raise UsageError(f"{path}: two benchmarks are called {twice!r}")
    origin = _origin(report)
    for name, benchmark in zip(names, report.benchmarks, strict=True):
        module, _, within = name.partition("::")
        its_test = test or "pytest-benchmark"
        if module and within and not test:
            its_test, name = module, within
        watched = "mean" if benchmark.stats.median is None else "median"
        values = {
            Quantity(f"{name}/{stat}", "s", "lower" if stat == watched else "none"): value
            for stat, value in benchmark.stats
            if value is not None
        }
        rows.add_run(its_test, time, origin, values, report.commit_info.time)


def _origin(report: _Report) -> Origin:
    machine, commit = report.machine_info, report.commit_info
    model = machine.cpu.brand_raw or machine.cpu.brand
    hardware = f"{machine.cpu.count} × {model}" if model and machine.cpu.count else model or None
    # It writes (detached head) or (unknown) for no branch.
    branch = commit.branch if commit.branch and not commit.branch.startswith("(") else None
    versions = f"python={machine.python_version}" if machine.python_version else ""
    key = SeriesKey(False, hardware, branch)
    return Origin(key, commit_or_none(commit.id or ""), versions)
