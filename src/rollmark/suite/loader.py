"""Reads a suite file into named tests. It opens no template."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rollmark.errors import UsageError, did_you_mean
from rollmark.files.models import parse_model, place_of
from rollmark.files.yaml_file import PlacedDict, merge, read_yaml, without
from rollmark.suite.entry import LONGEST_STEP, NO_LIMIT, Entry
from rollmark.suite.expand import expand
from rollmark.suite.scripts import Placed, has_word, is_one_command, pitfalls, tidied, with_arguments

SMOKE_FLAG = "--smoke-test"


@dataclass(frozen=True)
class Form:
    """A test in full, or under its smoke overlay."""

    entry: Entry
    smoke: bool
    written: PlacedDict

    @property
    def name(self) -> str:
        return self.entry.name

    @property
    def script(self) -> str:
        return self.placed(self.entry.run.args).script

    @property
    def command(self) -> str:
        """The shell line that runs."""
        return self.placed(self._arguments).script

    @property
    def _arguments(self) -> list[str]:
        run = self.entry.run
        has_flag = SMOKE_FLAG in run.args or has_word(tidied(run.script), SMOKE_FLAG)
        return [*run.args, SMOKE_FLAG] if self.smoke and not has_flag else run.args

    def placed(self, arguments: list[str]) -> Placed:
        return with_arguments(tidied(self.entry.run.script), arguments)

    def warnings(self) -> Iterator[str]:
        """What may not do as its author meant, but has to keep its meaning."""
        run, script = self.entry.run, tidied(self.entry.run.script)
        if doubt := self.placed(self._arguments).doubt:
            yield f"{self.place('run', 'script')}: {'args' if run.args else SMOKE_FLAG}: {doubt}"
        for key, line in (("prepare", tidied(run.prepare or "")), ("script", script)):
            if not run.strict or is_one_command(line):
                continue
            for pitfall in pitfalls(line, is_prepare=key == "prepare"):
                yield f"{self.place('run', key)}: {key}: {pitfall}"
        written = self.written.get("run") or {}
        waiting = (written.get("wait_for_nodes") or {}).get("timeout")
        limits = {
            "wait_for_nodes": waiting,
            **{key: written.get(key) for key in ("timeout", "prepare_timeout")},
        }
        for key, limit in limits.items():
            if str(limit) in NO_LIMIT:
                yield (
                    f"{self.place('run', key)}: {key}: {limit} means no limit to Ray; "
                    f"every step has one here, so it gets {LONGEST_STEP // 3600} hours"
                )

    def place(self, *path: str) -> str:
        return place_of(self.written, path, self.written.place)


@dataclass(frozen=True)
class SuiteTest:
    full: Form
    smoke: Form


@dataclass(frozen=True)
class Suite:
    path: Path
    tests: tuple[SuiteTest, ...]
    problems: tuple[str, ...]  # kept, so that they are shown together with the templates' problems
    inert_keys: tuple[str, ...]

    def check(self) -> "Suite":
        if self.problems:
            raise UsageError(*self.problems)
        return self


def load_suite(path: Path) -> Suite:
    if not os.path.exists(path):
        hint = did_you_mean(path.name, [other.name for other in path.parent.glob("*.y*ml")])
        raise UsageError(
            f"{path}: no such file{hint or '.'} `rollmark init` writes a suite, and --suite names another"
        )
    problems: list[str] = []
    entries = read_yaml(path, problems)
    if not isinstance(entries, list):
        found = "is empty" if entries is None else "is not a list"
        raise UsageError(f"{path}:1: the suite {found}; each test starts with '- name: …'")
    expanded = expand(entries, str(path), problems)
    problems += _duplicate_names(expanded)
    tests = [_parse_test(written, problems) for written in expanded]
    if not tests and not problems:
        problems.append(f"{path}:1: the suite has no tests")
    inert = {key for test in tests for key in test.full.entry.inert_keys()}
    inert = {key.removeprefix("smoke_test.") for key in inert}
    return Suite(path, tuple(tests), tuple(dict.fromkeys(problems)), tuple(sorted(inert)))


def inert_note(keys: Collection[str]) -> list[str]:
    return [f"these keys of Ray's have no effect here: {', '.join(sorted(keys))}"] if keys else []


def _parse_test(written: PlacedDict, problems: list[str]) -> SuiteTest:
    overlay = written.get("smoke_test")
    base = without(written, "smoke_test")
    found: list[str] = []
    full = smoke = _parse_entry(base, found)
    smoke_written = base
    if isinstance(overlay, PlacedDict):
        for key in overlay.keys() & _NOT_IN_SMOKE:
            found.append(f"{overlay.places[key]}: a smoke block cannot have {key!r}")
        smoke_written = merge(base, without(overlay, *_NOT_IN_SMOKE))
        smoke = _parse_entry(smoke_written, found)
        full = full.model_copy(update={"smoke_test": smoke})
    elif overlay is not None:
        found.append(f"{written.places['smoke_test']}: smoke_test: expected a mapping, not {overlay!r:.60}")
    if not found:  # a misspelt key would otherwise be reported as missing too
        if not full.name.strip():
            found.append(f"{written.place}: missing key 'name'")
        if not (full.run.script.strip() and smoke.run.script.strip()):
            found.append(f"{place_of(written, ['run'], written.place)}: missing key 'script' in run")
    test = SuiteTest(Form(full, False, base), Form(smoke, True, smoke_written))
    for form in (test.full, test.smoke):
        if (placed := form.placed(form.entry.run.args)).is_left_out:
            found.append(f"{form.place('run', 'args')}: args: {placed.doubt}")
    problems += found
    return test


_NOT_IN_SMOKE = ("name", "smoke_test", "variations", "matrix")


def _parse_entry(written: PlacedDict, problems: list[str]) -> Entry:
    """After a problem, returns what can still be read, so that its templates are checked too."""
    try:
        return parse_model(Entry, written, written.place)
    except UsageError as error:
        problems += error.args
    readable: dict[str, object] = {}
    for key in ("name", "working_dir", "local_dir", "cluster"):
        with suppress(UsageError):
            readable[key] = getattr(parse_model(Entry, {key: written.get(key)}, written.place), key)
    return Entry.model_validate(readable)


def _duplicate_names(tests: list[PlacedDict]) -> list[str]:
    problems = []
    first: dict[str, PlacedDict] = {}
    for test in tests:
        if "name" not in test:
            continue
        name = str(test["name"])
        if (earlier := first.setdefault(name, test)) is not test:
            line = earlier.places["name"].line
            problems.append(
                f"{test.places['name']}: duplicate test name {name!r}, first given on line {line}"
            )
    return problems
