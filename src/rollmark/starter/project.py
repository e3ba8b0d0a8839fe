"""Writes the starter's files into a folder, around the OpenEnv environment that it finds there."""

import importlib.metadata
import json
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

import jinja2

from rollmark.errors import UsageError
from rollmark.files.atomic import write_atomically
from rollmark.files.text import read_text
from rollmark.starter.probing.findings import Findings
from rollmark.starter.spec_text import spec_text
from rollmark.starter.tested_env import (
    CARTPOLE,
    SPEC,
    TestedEnv,
    cartpole_findings,
    env_in_folder,
    examine,
    find_envs,
    kept_env,
    named_env,
)
from rollmark.suite.learning_files import SIGN_OF_TORCH, scripts_in
from rollmark.suite.loader import load_suite
from rollmark.suite.planner import make_plan
from rollmark.system.git import GitError, git, without_credentials
from rollmark.system.supported import missing_for_learning

FILES = Path(__file__).with_name("files")
SUITE = "release_tests.yaml"
LEARNING = "release_tests/learning.yaml"
ACTION = ".github/actions/rollmark/action.yml"
SOURCE_FILE = ".github/actions/rollmark/requirements.txt"


@dataclass(frozen=True)
class Started:
    written: list[str]
    kept: list[str]  # the user's own, of the same names
    env: str
    notes: list[str]
    tests: list[str]  # of the suite, if it was written
    seen: list[str]  # in playing the env
    failure: str | None  # why the env does not play


def start_project(folder: Path, env: str | None = None, *, play: bool = True) -> Started:
    """A folder that has a suite already gets only the workflows."""
    has_suite, envs = os.path.exists(folder / SUITE), find_envs(folder)
    tested = _tested_env(folder, env, envs, has_suite)
    if tested.keys == CARTPOLE.keys:
        found = cartpole_findings()
    elif play and not has_suite:
        found = examine(folder, tested)
    else:
        found = Findings(
            unknown=[] if has_suite else ["The env was not played, so the suite holds `check` alone."]
        )
    if found.learning and not has_suite and missing_for_learning():
        found.learning = None
        found.unknown.append(
            "No `learning` test: it needs the extra [learn]. To get one, install that, "
            f"delete {SUITE} and {ACTION}, and run `init` again."
        )
    needs_learn = _may_use_torch(folder / SUITE) if has_suite else bool(found.learning)
    source = _own_source()
    package = _package_in(folder, tested, found)
    facts: dict[str, object] = {
        "spec": spec_text(tested.keys | found.keys, found.comments),
        "unused_packages": "requirements" not in found.keys and next(iter(tested.packages_files), None),
        "found": found,
        "tests": found.tests,
        "package": package,
        "needs_learn": needs_learn,
        "source": source,
    }
    wanted = [
        (name, text)
        for name, text in _rendered(facts, without=[] if found.learning else [LEARNING])
        if not has_suite or name == SUITE or name.startswith(".github/")
    ]
    written = [name for name, text in wanted if _write_if_new(folder, name, text)]
    kept = [name for name, _ in wanted if name not in written]
    notes = [*found.unknown, *_notes(folder, [] if has_suite or env or tested.is_kept else envs[1:])]
    if not has_suite and os.path.isabs(tested.keys.get("path", "")):
        notes.append(f"{tested.folder} is outside the project, so neither CI nor a cluster will have it.")
    if needs_learn and ACTION in kept and not _installs_learn(folder):
        notes.append(f"The suite needs the extra [learn]: delete {ACTION}, and run `init` again.")
    if SOURCE_FILE in written and not source:
        notes.append(f"The workflows need Rollmark's git or wheel URL: write it in {SOURCE_FILE}.")
    if package and re.search("openenv[-_]core", read_text(folder / package / "pyproject.toml")):
        notes.append(
            f"{Path(package, 'pyproject.toml')} names openenv-core, which would overwrite Rollmark's "
            "openenv. Do not install both: `requirements` in the spec gives the env its own release."
        )
    tests = [] if has_suite else found.tests
    return Started(written, kept, tested.name, notes, tests, found.seen, found.failure or None)


def _tested_env(folder: Path, env: str | None, envs: list[Path], has_suite: bool) -> TestedEnv:
    has_spec = os.path.exists(folder / SPEC)
    if env and (has_suite or (has_spec and Path(env).resolve() != (folder / SPEC).resolve())):
        in_the_way = folder / (SUITE if has_suite else SPEC)
        raise UsageError(
            f"{in_the_way} exists, and `init` overwrites nothing; delete it, or give another DIR"
        )
    if env:
        return named_env(folder, env)
    if has_spec and not has_suite:
        return kept_env(folder)
    return env_in_folder(folder, folder / envs[0]) if envs else CARTPOLE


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


def _package_in(folder: Path, tested: TestedEnv, found: Findings) -> str:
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


def _rendered(facts: dict[str, object], without: list[str]) -> Iterator[tuple[str, str]]:
    # GitHub and compute templates have their own use for double braces.
    jinja = jinja2.Environment(
        variable_start_string="<<",
        variable_end_string=">>",
        line_statement_prefix="%%",
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    jinja.filters.update(shell=shlex.quote, number=lambda value: f"{value:.12f}".rstrip("0").rstrip("."))
    # The suite comes last, so that a second try after a failure still writes what the suite needs.
    for file in sorted(filter(Path.is_file, FILES.rglob("*")), key=lambda path: (SUITE in path.name, path)):
        name, text = file.relative_to(FILES).as_posix().removesuffix(".j2"), file.read_text(encoding="utf-8")
        if name not in without:
            yield name, jinja.from_string(text).render(facts) if file.suffix == ".j2" else text


def _own_source() -> str:
    """Where pip got Rollmark, if a CI runner can get it there too. Its bare name would fetch a stranger's."""
    try:
        origin = json.loads(importlib.metadata.distribution("rollmark").read_text("direct_url.json") or "{}")
    except importlib.metadata.PackageNotFoundError:
        return ""
    url, vcs = origin.get("url", ""), origin.get("vcs_info")
    if "dir_info" in origin:
        return _source_of_clone(Path(unquote(urlsplit(url).path)))
    if not url.startswith("https:"):
        return ""
    return f"{vcs['vcs']}+{without_credentials(url)}@{vcs['commit_id']}" if vcs else without_credentials(url)


def _source_of_clone(folder: Path) -> str:
    """Its commit, if that is on an HTTPS remote."""
    with suppress(GitError):
        url = without_credentials(git(folder, "remote", "get-url", "origin"))
        is_pushed = git(folder, "for-each-ref", "--contains", "HEAD", "refs/remotes/origin")
        if url.startswith("https:") and is_pushed and (folder / ".git").exists():
            return f"git+{url}@{git(folder, 'rev-parse', 'HEAD')}"
    return ""


def _notes(folder: Path, other_envs: list[Path]) -> Iterator[str]:
    if other_envs:
        yield f"Also found: {', '.join(map(str, other_envs))}. `init --env FOLDER` chooses another."
    root = next(
        (above for above in (folder.resolve(), *folder.resolve().parents) if (above / ".git").exists()), None
    )
    if root and root != folder.resolve():
        yield f"GitHub reads workflows only in {root / '.github'}: move them, and give each command --suite."
    ignored = folder / ".gitignore"
    if ignored.is_file() and not re.search(r"^/?\.rollmark\b", read_text(ignored), re.MULTILINE):
        yield "Add .rollmark/ to .gitignore: the history of runs is kept there."
