"""Writes the starter's files into a folder, around the OpenEnv environment that it finds there."""

import importlib.metadata
import json
import os
import re
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

import jinja2

from rollmark.envs.spec import Json, load_spec
from rollmark.errors import UsageError
from rollmark.files.atomic import write_atomically
from rollmark.files.text import read_text
from rollmark.golden.file import GOLDEN, golden_text
from rollmark.starter.examining import Search
from rollmark.starter.findings import Findings
from rollmark.starter.spec_text import spec_text
from rollmark.starter.tested_env import (
    CARTPOLE,
    HOME,
    SPEC,
    TestedEnv,
    cartpole_findings,
    env_in_folder,
    examine,
    find_envs,
    in_own_folder,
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


Examined = list[tuple[TestedEnv, Findings]]


def start_project(
    folder: Path, env: str | None = None, *, play: bool = True, search: Search | None = None
) -> Started:
    """A suite that exists gets the workflows, and the tests of `env` at its end."""
    has_suite = os.path.exists(folder / SUITE)
    present = [env_in_folder(folder, folder / one) for one in find_envs(folder)]
    envs = _tested_envs(folder, env, present, has_suite)
    if has_suite and envs:
        _extended_suite(folder, [(envs[0], Findings(was_played=True))])  # to refuse before the search
    examined = [(one, _findings(folder, one, search or Search(), play=play)) for one in envs]
    extended = _extended_suite(folder, examined) if has_suite and examined else None

    needs_learn = any(found.learning for _, found in examined) or (
        has_suite and _may_use_torch(folder / SUITE)
    )
    installed = [*examined, *((one, Findings()) for one in present if has_suite)]
    packages = list(dict.fromkeys(filter(None, (_package_in(folder, *one) for one in installed))))
    facts = {"packages": packages, "needs_learn": needs_learn, "source": _own_source()}
    wanted = {
        name: text for name, text in _shared_files(facts) if not has_suite or name.startswith(".github/")
    }
    for one, found in examined:
        wanted |= _files_of(one, found)
    # The suite comes last, so that a second try after a failure still writes what the suite needs.
    if not extended:
        wanted[SUITE] = "" if has_suite else _suite_text(examined, is_new=True)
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
    if SOURCE_FILE in written and not facts["source"]:
        notes.append(f"The workflows need Rollmark's git or wheel URL: write it in {SOURCE_FILE}.")
    notes += _notes_on_packages(folder, packages, ACTION in kept and bool(examined))
    return Started(written, kept, [SUITE] if extended else [], notes, [_started(*one) for one in examined])


def _tested_envs(folder: Path, env: str | None, present: list[TestedEnv], has_suite: bool) -> list[TestedEnv]:
    has_spec = os.path.exists(folder / SPEC)
    if has_suite:
        return [_added_env(folder, named_env(folder, env))] if env else []
    if env:
        named = named_env(folder, env)
        return [named if named.is_kept or not has_spec else _added_env(folder, named)]
    if has_spec:
        return [kept_env(folder)]
    if len(present) < 2:
        return present or [CARTPOLE]
    labels = list(map(_label_of, present))
    if len(set(labels)) < len(labels):
        labels = [_as_label(str(one.keys["path"])) for one in present]
    return [_with_own_spec(folder, one, label) for one, label in zip(present, labels, strict=True)]


def _added_env(folder: Path, env: TestedEnv) -> TestedEnv:
    """A spec file may give a tested folder other keys, so only the bare folder is refused."""
    if env.keys.keys() == {"path"}:
        for file in [*folder.glob(SPEC), *folder.glob(f"{HOME}/*/env.yaml")]:
            if _folder_in(file) == env.folder:
                raise UsageError(f"{file} is the spec of that env already, and `init` overwrites nothing")
    return _with_own_spec(folder, env, _label_of(env))


def _folder_in(spec: Path) -> Path | None:
    try:
        path = load_spec(spec).path
    except UsageError:
        return None
    return Path(path) if path else None


def _with_own_spec(folder: Path, env: TestedEnv, label: str) -> TestedEnv:
    if any(file.is_file() for file in (folder / HOME / label).rglob("*")):
        raise UsageError(f"{folder / HOME / label} has files, and `init` overwrites nothing")
    return in_own_folder(env, label)


def _label_of(env: TestedEnv) -> str:
    return _as_label(env.folder.name if env.folder else Path(env.name).name.removesuffix(".yaml"))


def _as_label(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_").lower() or "env"


def _findings(folder: Path, env: TestedEnv, search: Search, *, play: bool) -> Findings:
    if env.keys == CARTPOLE.keys:
        found = cartpole_findings()
    elif play:
        found = examine(folder, env, search)
    else:
        found = Findings(unknown=["The env was not played, so the suite holds `check` alone."])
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


def _started(env: TestedEnv, found: Findings) -> StartedEnv:
    def with_file(text: str) -> str:
        return text.replace("{golden}", f"{env.home}/golden/{GOLDEN}")

    return StartedEnv(
        env=env.name,
        spec=f"{env.home}/env.yaml",
        tests=[f"{env.label}_{test}" if env.label else test for test in found.tests],
        seen=found.seen,
        notes=list(map(with_file, found.unknown)),
        findings=found.holes,
        unready=with_file(found.unready) or None,
        failure=found.failure or None,
    )


def _files_of(env: TestedEnv, found: Findings) -> dict[str, str]:
    unused_packages = "requirements" not in found.keys and next(iter(env.packages_files), None)
    spec = spec_text(env.keys | found.keys, found.comments)
    files = {"env.yaml": _render(f"{SPEC}.j2", spec=spec, unused_packages=unused_packages)}
    if found.golden:
        files[f"golden/{GOLDEN}"] = golden_text(found.golden)
    if found.learning:
        files["learning.yaml"] = _render(f"{LEARNING}.j2", found=found)
    return {f"{env.home}/{name}": text for name, text in files.items()}


def _suite_text(examined: Examined, *, is_new: bool) -> str:
    return _render(f"{SUITE}.j2", examined=examined, is_new=is_new)


def _extended_suite(folder: Path, examined: Examined) -> bytes:
    """The suite's own bytes, and the new tests after them. Raises if that would not load."""
    file, added = folder / SUITE, _suite_text(examined, is_new=False)
    load_suite(file)
    before = file.read_bytes()
    newline = "\r\n" if b"\r\n" in before else "\n"
    extended = (
        before + ("" if before.endswith(b"\n") else newline).encode() + added.replace("\n", newline).encode()
    )
    with tempfile.NamedTemporaryFile(dir=folder, prefix=".rollmark-", suffix=".yaml") as trial:
        trial.write(extended)
        trial.flush()
        try:
            load_suite(Path(trial.name))
        except UsageError as error:
            cause = str(error).replace(trial.name, str(file)).replace(Path(trial.name).name, SUITE)
            raise UsageError(
                f"tests cannot be added at the end of {file}, so it is unchanged: {cause}"
            ) from None
    return extended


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


def _shared_files(facts: Json) -> Iterator[tuple[str, str]]:
    for file in sorted(filter(Path.is_file, FILES.rglob("*"))):
        name = file.relative_to(FILES).as_posix()
        if not name.startswith(HOME):
            text = _render(name, **facts) if file.suffix == ".j2" else file.read_text(encoding="utf-8")
            yield name.removesuffix(".j2"), text


def _render(template: str, **facts: object) -> str:
    # GitHub and compute templates have their own use for double braces.
    jinja = jinja2.Environment(
        variable_start_string="<<",
        variable_end_string=">>",
        line_statement_prefix="%%",
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    jinja.filters.update(shell=shlex.quote, number=lambda value: f"{value:.12f}".rstrip("0").rstrip("."))
    return jinja.from_string((FILES / template).read_text(encoding="utf-8")).render(facts)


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


def _notes(folder: Path) -> Iterator[str]:
    root = next(
        (above for above in (folder.resolve(), *folder.resolve().parents) if (above / ".git").exists()), None
    )
    if root and root != folder.resolve():
        yield f"GitHub reads workflows only in {root / '.github'}: move them, and give each command --suite."
    ignored = folder / ".gitignore"
    if ignored.is_file() and not re.search(r"^/?\.rollmark\b", read_text(ignored), re.MULTILINE):
        yield "Add .rollmark/ to .gitignore: the history of runs is kept there."
