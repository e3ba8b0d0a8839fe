"""Writes the starter's files into a folder, around the OpenEnv envs that it finds there."""

import os
import re
import shlex
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from rollmark.envs.hosts.placement import with_counted_split
from rollmark.envs.spec import load_spec
from rollmark.errors import UsageError
from rollmark.files.atomic import write_atomically
from rollmark.files.text import read_text
from rollmark.golden.file import GOLDEN
from rollmark.phrasing import one_line
from rollmark.starter.choosing import envs_that_lack_golden, tested_envs
from rollmark.starter.facts import EnvFacts
from rollmark.starter.own_source import own_source
from rollmark.starter.rendering import SUITE, extended_suite, files_of, golden_file, shared_files, suite_text
from rollmark.starter.replay_plan import plan_replay
from rollmark.starter.search_budget import SearchBudget
from rollmark.starter.tested_env import (
    CARTPOLE,
    TestedEnv,
    cartpole_facts,
    env_in_folder,
    examine,
    find_envs,
)
from rollmark.suite.learning_files import SIGN_OF_TORCH, scripts_in
from rollmark.suite.loader import load_suite
from rollmark.suite.planner import make_plan
from rollmark.system.supported import missing_for_learning

ACTION = ".github/actions/rollmark/action.yml"
SOURCE_FILE = ".github/actions/rollmark/requirements.txt"


@dataclass(frozen=True)
class StartedEnv:
    env: str
    spec: str  # its file
    tests: list[str]
    seen: list[str]  # in playing it
    notes: list[str]
    findings: dict[str, str]  # of the audit, by id
    unready: str | None  # why the tests cannot see a broken grader, and what to do
    failure: str | None  # why it does not play


@dataclass(frozen=True)
class Started:
    written: list[str]
    kept: list[str]  # the user's own, of the same names
    extended: list[str]  # the suite, if tests were added to it
    notes: list[str]
    envs: list[StartedEnv]  # that got tests

    @property
    def tests(self) -> list[str]:
        return [test for env in self.envs for test in env.tests]

    @property
    def failure(self) -> str | None:
        return next((env.failure for env in self.envs if env.failure), None)


def start_project(
    folder: Path, env: str | None = None, *, play: bool = True, search: SearchBudget | None = None
) -> Started:
    """A suite that exists gets the workflows, the tests of `env` at its end, and golden episodes it lacks."""
    has_suite = os.path.exists(folder / SUITE)
    present = [env_in_folder(folder, folder / one) for one in find_envs(folder)]
    search = search or SearchBudget()
    envs = tested_envs(folder, env, present, has_suite)
    if has_suite and envs:
        extended_suite(folder, [(envs[0], EnvFacts(was_played=True))])  # to refuse before the search
    examined = [(one, _facts_about(folder, one, search, play=play)) for one in envs]
    extended = extended_suite(folder, examined) if has_suite and examined else None
    lacking = envs_that_lack_golden(folder, read_text(folder / SUITE)) if has_suite and play else []
    renewed = [(one, _golden_again(folder, one, search)) for one in lacking]

    needs_learn = any(found.learning for _, found in examined) or (
        has_suite and _may_use_torch(folder / SUITE)
    )
    installed = [*examined, *((one, EnvFacts()) for one in present if has_suite)]
    packages = list(dict.fromkeys(filter(None, (_package_in(folder, *one) for one in installed))))
    source = own_source()
    shared = shared_files({"packages": packages, "needs_learn": needs_learn, "source": source})
    wanted = {name: text for name, text in shared if not has_suite or name.startswith(".github/")}
    for one, found in renewed:
        wanted |= golden_file(one, found)
    for one, found in examined:
        wanted |= files_of(one, found)
    # The suite comes last, so that a second try after a failure still writes what the suite needs.
    if not extended:
        wanted[SUITE] = "" if has_suite else suite_text(examined, is_new=True)
    written = [name for name, text in wanted.items() if _write_if_new(folder, name, text)]
    kept = [name for name in wanted if name not in written]
    if extended:
        write_atomically(folder / SUITE, extended)

    notes = list(_notes(folder))
    if needs_learn and ACTION in kept and not _installs_learn(folder):
        notes.append(f"The suite needs the extra [learn]: delete {ACTION}, and run `init` again.")
    needs_sandbox = any(found.audit or found.golden for _, found in examined)
    if needs_sandbox and ACTION in kept and "bubblewrap" not in read_text(folder / ACTION):
        notes.append(f"The suite needs bubblewrap: delete {ACTION}, and run `init` again.")
    if SOURCE_FILE in written and not source:
        notes.append(f"The workflows need Rollmark's git or wheel URL: write it in {SOURCE_FILE}.")
    notes += _notes_on_packages(folder, packages, ACTION in kept and bool(examined))
    started = [_started(*one) for one in examined]
    started += [replace(_started(*one), tests=[]) for one in renewed]
    return Started(written, kept, [SUITE] if extended else [], notes, started)


def _facts_about(folder: Path, env: TestedEnv, search: SearchBudget, *, play: bool) -> EnvFacts:
    if env.keys == CARTPOLE.keys:
        found = cartpole_facts()
    elif play:
        found = examine(folder, env, search)
    else:
        found = EnvFacts(unknown=["The env was not played, so the suite holds `check` alone."])
    if found.learning and missing_for_learning():
        found.learning = None
        found.unknown.append(
            "No `learning` test: it needs the extra [learn]. To get one, install that, "
            f"delete {SUITE} and {ACTION}, and run `init` again."
        )
    if os.path.isabs(env.keys.get("path", "")):
        found.unknown.append(
            f"{env.folder} is outside the project, so neither CI nor a cluster will have it."
        )
    return found


def _golden_again(folder: Path, env: TestedEnv, search: SearchBudget) -> EnvFacts:
    print(f"Searching {one_line(env.name)} for golden episodes.", file=sys.stderr)
    found, spec = EnvFacts(), with_counted_split(load_spec(folder / env.home / "env.yaml"))
    plan_replay(found, spec, search, search.run(spec))
    return found


def _started(env: TestedEnv, found: EnvFacts) -> StartedEnv:
    def with_file(text: str) -> str:
        return text.replace("{golden}", f"{env.home}/golden/{GOLDEN}")

    return StartedEnv(
        env=env.name,
        spec=f"{env.home}/env.yaml",
        tests=[f"{env.label}_{test}" if env.label else test for test in found.tests],
        seen=found.seen,
        notes=list(map(with_file, found.unknown)),
        findings=found.findings,
        unready=with_file(found.unready) or None,
        failure=found.failure or None,
    )


def _notes_on_packages(folder: Path, packages: list[str], is_action_kept: bool) -> Iterator[str]:
    for package in packages:
        if re.search("openenv[-_]core", read_text(folder / package / "pyproject.toml")):
            yield (
                f"{Path(package, 'pyproject.toml')} names openenv-core, which would overwrite Rollmark's "
                "openenv. Do not install both: `requirements` in the spec gives the env its own release."
            )
        if is_action_kept and shlex.quote(f"./{package}") not in read_text(folder / ACTION):
            yield f"The workflows do not install {package}'s packages: delete {ACTION}, and run `init` again."


def _may_use_torch(file: Path) -> bool:
    """Whether a suite that the user wrote shows any sign of it. So does one that cannot be read."""
    try:
        suite = load_suite(file)
        tests, _ = make_plan(suite, [form for test in suite.tests for form in (test.full, test.smoke)])
    except UsageError:
        return True
    for test in tests:
        code = [test.command.encode(errors="replace"), *scripts_in(test.command, test.working_dir)]
        if test.needs_learn or any(map(SIGN_OF_TORCH.search, code)):
            return True
    return False


def _installs_learn(folder: Path) -> bool:
    files = [folder / ACTION, folder / SOURCE_FILE]
    return any("[learn]" in read_text(file) for file in files if file.is_file())


def _package_in(folder: Path, tested: TestedEnv, found: EnvFacts) -> str:
    """The env's folder, if the workflows must install its dependencies beside Rollmark."""
    has_own = "requirements" in tested.keys | found.keys
    if tested.folder is None or has_own or not (tested.folder / "pyproject.toml").exists():
        return ""
    is_inside = tested.folder.is_relative_to(folder.resolve())
    return tested.folder.relative_to(folder.resolve()).as_posix() if is_inside else ""


def _write_if_new(folder: Path, name: str, text: str) -> bool:
    try:
        if is_new := not os.path.lexists(folder / name):
            write_atomically(folder / name, text.encode(), overwrite=False)
    except OSError as error:
        raise UsageError(f"{error.filename}: cannot write {name} there: {error.strerror}") from None
    return is_new


def _notes(folder: Path) -> Iterator[str]:
    root = next(
        (above for above in (folder.resolve(), *folder.resolve().parents) if (above / ".git").exists()), None
    )
    if root and root != folder.resolve():
        yield f"GitHub reads workflows only in {root / '.github'}: move them, and give each command --suite."
    ignored = folder / ".gitignore"
    if ignored.is_file() and not re.search(r"^/?\.rollmark\b", read_text(ignored), re.MULTILINE):
        yield "Add .rollmark/ to .gitignore: the history of runs is kept there."
