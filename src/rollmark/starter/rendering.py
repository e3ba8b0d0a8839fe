"""The text of each file that `init` writes."""

import shlex
import tempfile
from collections.abc import Iterator
from pathlib import Path

import jinja2

from rollmark.envs.spec import Json
from rollmark.errors import UsageError
from rollmark.golden.file import GOLDEN, golden_text
from rollmark.starter.facts import EnvFacts
from rollmark.starter.spec_text import spec_text
from rollmark.starter.tested_env import (
    HOME,
    SPEC,
    TestedEnv,
)
from rollmark.suite.loader import load_suite

FILES = Path(__file__).with_name("files")
SUITE = "release_tests.yaml"
LEARNING = "release_tests/learning.yaml"
Examined = list[tuple[TestedEnv, EnvFacts]]


def files_of(env: TestedEnv, found: EnvFacts) -> dict[str, str]:
    unused_packages = "requirements" not in found.keys and next(iter(env.packages_files), None)
    spec = spec_text(env.keys | found.keys, found.comments)
    files = {"env.yaml": _render(f"{SPEC}.j2", spec=spec, unused_packages=unused_packages)}
    if found.learning:
        files["learning.yaml"] = _render(f"{LEARNING}.j2", found=found)
    return {f"{env.home}/{name}": text for name, text in files.items()} | golden_file(env, found)


def golden_file(env: TestedEnv, found: EnvFacts) -> dict[str, str]:
    return {f"{env.home}/golden/{GOLDEN}": golden_text(found.golden)} if found.golden else {}


def suite_text(examined: Examined, *, is_new: bool) -> str:
    return _render(f"{SUITE}.j2", examined=examined, is_new=is_new)


def extended_suite(folder: Path, examined: Examined) -> bytes:
    """The suite's own bytes, and the new tests after them. Raises if that would not load."""
    file, added = folder / SUITE, suite_text(examined, is_new=False)
    load_suite(file)
    before = file.read_bytes()
    newline = "\r\n" if b"\r\n" in before else "\n"
    extended = (
        before + ("" if before.endswith(b"\n") else newline).encode() + added.replace("\n", newline).encode()
    )
    with tempfile.NamedTemporaryFile(dir=folder, prefix=".rollmark-", suffix=".yaml") as draft:
        draft.write(extended)
        draft.flush()
        try:
            load_suite(Path(draft.name))
        except UsageError as error:
            cause = str(error).replace(draft.name, str(file)).replace(Path(draft.name).name, SUITE)
            raise UsageError(
                f"tests cannot be added at the end of {file}, so it is unchanged: {cause}"
            ) from None
    return extended


def shared_files(values: Json) -> Iterator[tuple[str, str]]:
    for file in sorted(filter(Path.is_file, FILES.rglob("*"))):
        name = file.relative_to(FILES).as_posix()
        if not name.startswith(HOME):
            text = _render(name, **values) if file.suffix == ".j2" else file.read_text(encoding="utf-8")
            yield name.removesuffix(".j2"), text


def _render(template: str, **values: object) -> str:
    # GitHub and compute templates have their own use for double braces.
    jinja = jinja2.Environment(
        variable_start_string="<<",
        variable_end_string=">>",
        line_statement_prefix="%%",
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    jinja.filters.update(shell=shlex.quote, number=lambda value: f"{value:.12f}".rstrip("0").rstrip("."))
    return jinja.from_string((FILES / template).read_text(encoding="utf-8")).render(values)
