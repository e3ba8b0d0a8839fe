"""Writes the starter's files into a folder, around the OpenEnv environment that it finds there."""

import importlib.metadata
import json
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
from rollmark.system.git import GitError, git, without_credentials

FILES = Path(__file__).with_name("files")
SUITE = "release_tests.yaml"
MANIFEST = "openenv.yaml"
SOURCE_FILE = ".github/actions/rollmark/requirements.txt"


@dataclass(frozen=True)
class Started:
    written: list[str]
    kept: list[str]  # the user's own, of the same names
    env: str
    notes: list[str]


def start_project(folder: Path) -> Started:
    """A folder that has a suite already gets only the workflows."""
    envs = _find_envs(folder)
    env = envs[0] if envs else None
    source = _own_source()
    facts: dict[str, object] = {
        "env": env and env.as_posix(),
        "is_echo": bool(env) and _is_openenvs_example(folder / str(env)),
        "is_package": bool(env) and (folder / str(env) / "pyproject.toml").exists(),
        "source": source,
    }
    has_suite = (folder / SUITE).exists()
    written, kept = [], []
    for name, text in _rendered(facts):
        if has_suite and name != SUITE and not name.startswith(".github/"):
            continue
        try:
            if (folder / name).exists() or (folder / name).is_symlink():
                kept.append(name)
            else:
                write_atomically(folder / name, text.encode(), overwrite=False)
                written.append(name)
        except OSError as error:
            raise UsageError(f"{error.filename}: cannot write {name} there: {error.strerror}") from None
    notes = list(_notes(folder, [] if has_suite else envs[1:]))
    if SOURCE_FILE in written and not source:
        notes.append(f"The workflows need Rollmark's git or wheel URL: write it in {SOURCE_FILE}.")
    if outdated := [name for name in kept if _is_outdated(folder / name)]:
        notes.append(f"Delete these files of Rollmark 0.1, and run `init` again: {', '.join(outdated)}")
    if facts["is_package"] and re.search("openenv[-_]core", read_text(folder / str(env) / "pyproject.toml")):
        notes.append(
            f"{env}/pyproject.toml names openenv-core, which would overwrite Rollmark's openenv. "
            'Do not install both: if the env needs that release, add `requirements: ["."]` to its spec.'
        )
    return Started(written, kept, str(folder.resolve() / env if env else "gym:CartPole-v1"), notes)


def _rendered(facts: dict[str, object]) -> Iterator[tuple[str, str]]:
    # GitHub and compute templates have their own use for double braces.
    jinja = jinja2.Environment(
        variable_start_string="<<",
        variable_end_string=">>",
        line_statement_prefix="%%",
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    jinja.filters.update(shell=shlex.quote, quoted=lambda text: json.dumps(text, ensure_ascii=False))
    # The suite comes last, so that a second try after a failure still writes what the suite needs.
    for file in sorted(filter(Path.is_file, FILES.rglob("*")), key=lambda path: (SUITE in path.name, path)):
        name, text = file.relative_to(FILES).as_posix(), file.read_text(encoding="utf-8")
        yield (
            name.removesuffix(".j2"),
            jinja.from_string(text).render(facts) if file.suffix == ".j2" else text,
        )


def _find_envs(folder: Path) -> list[Path]:
    """The nearest first, down to two levels."""
    patterns = (MANIFEST, f"[!.]*/{MANIFEST}", f"[!.]*/[!.]*/{MANIFEST}")
    return [
        found.parent.relative_to(folder) for pattern in patterns for found in sorted(folder.glob(pattern))
    ]


def _is_openenvs_example(env: Path) -> bool:
    """`openenv init` writes an env that echoes a message and rewards its length."""
    sources = "".join(map(read_text, [*env.glob("models.py"), *env.glob("server/*_environment.py")]))
    return all(line in sources for line in ("message: str", "echoed_message", "min(length * 0.1, 1.0)"))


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


def _is_outdated(file: Path) -> bool:
    return file.suffix == ".yml" and file.is_file() and "ROLLMARK_SOURCE" in read_text(file)


def _notes(folder: Path, other_envs: list[Path]) -> Iterator[str]:
    if other_envs:
        yield f"Also found: {', '.join(map(str, other_envs))}. release_tests/env.yaml says which is tested."
    root = next(
        (above for above in (folder.resolve(), *folder.resolve().parents) if (above / ".git").exists()), None
    )
    if root and root != folder.resolve():
        yield f"GitHub reads workflows only in {root / '.github'}: move them, and give each command --suite."
    ignored = folder / ".gitignore"
    if ignored.is_file() and not re.search(r"^/?\.rollmark\b", read_text(ignored), re.MULTILINE):
        yield "Add .rollmark/ to .gitignore: the history of runs is kept there."
