"""Copies of a repository at its commits, each with what makes a process import that copy's env."""

import os
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rollmark.comparison.local_imports import is_source, own_code_paths, own_variables, python_path
from rollmark.cost.process import Side
from rollmark.cost.reach import have_same_content
from rollmark.envs.spec import EnvSpec, load_spec
from rollmark.errors import UsageError
from rollmark.runner.snapshot import Snapshot, checkout_of, snapshot_of
from rollmark.runner.upload.files import uploaded_files


class NotComparable(UsageError):
    """A commit has no such env, or would not run its own code."""


class _WorkingCopy(Snapshot):
    def path_of(self, path: Path) -> Path:
        return self.copy / path.resolve().relative_to(self.checkout)


class Sides:
    def __init__(self, env: str, not_code: Path) -> None:
        self.spec = load_spec(env)
        if not (self.spec.path or self.spec.gym_module):
            raise UsageError(
                f"no commit holds the code of {env}; give an env's folder, or a spec with `path`"
            )
        self.file = Path(env).expanduser().resolve() if os.path.exists(os.path.expanduser(env)) else None
        self.checkout = checkout_of(self.spec.folder if self.spec.path else Path.cwd())
        self.not_code = not_code

    @contextmanager
    def at(self, commit: str | None) -> Iterator[Side]:
        """None is the working tree. It is copied too, so that both sides run alike and neither sees edits."""
        label = commit[:8] if commit else "the working tree"
        with ExitStack() as stack:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rollmark-"))).resolve()
            if commit:
                snapshot = stack.enter_context(snapshot_of(self.checkout, commit))
            else:
                snapshot = self._copy_working_tree(scratch / "tree" / self.checkout.name)
            spec_file = self._spec_file_in(snapshot)
            spec = self._spec_in(snapshot, spec_file, label)
            here = Path.cwd()
            folder = snapshot.path_of(here) if here.is_relative_to(self.checkout) else snapshot.copy
            own = own_code_paths(self.checkout, snapshot, scratch / "links")
            if spec.gym:
                own.append(folder)
            shared = [entry for entry in sys.path if not is_source(Path(entry).resolve(), self.checkout)]
            variables = {**os.environ, **own_variables(self.checkout, snapshot, os.environ)}
            if own:  # for a server
                variables["PYTHONPATH"] = python_path(own, variables.get("PYTHONPATH"))
            folder = folder if folder.is_dir() else snapshot.copy
            yield Side(spec, spec_file, snapshot.copy, folder, [*map(str, own), *shared], variables)

    def _copy_working_tree(self, copy: Path) -> Snapshot:
        copy.mkdir(parents=True)
        for file in uploaded_files(self.checkout, [self.not_code]):
            source = self.checkout / file
            target = copy / source.relative_to(self.checkout)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source, target)
        return _WorkingCopy(None, self.checkout, copy)

    def _spec_file_in(self, snapshot: Snapshot) -> Path | None:
        if self.file and self.file.is_relative_to(self.checkout) and snapshot.path_of(self.file).exists():
            return snapshot.path_of(self.file)
        return None

    def _spec_in(self, snapshot: Snapshot, spec_file: Path | None, label: str) -> EnvSpec:
        """Its own, or today's if it has none."""
        spec = self.spec
        if spec_file:
            try:
                spec = load_spec(spec_file)
            except UsageError as error:
                raise NotComparable(str(error).replace(f"{snapshot.copy}/", f"{label}:")) from None
        changed: dict[str, object] = {
            "env_vars": spec.env_vars | own_variables(self.checkout, snapshot, spec.env_vars)
        }
        if spec.path and not spec.folder.is_relative_to(snapshot.copy):
            if not spec.folder.is_relative_to(self.checkout):
                raise NotComparable(f"in {label}, the spec's path leads out of the repository: {spec.folder}")
            if not (folder := snapshot.path_of(spec.folder)).is_dir():
                raise NotComparable(f"{label} has no {spec.folder.relative_to(self.checkout)}")
            changed["path"] = str(folder)
        return spec.model_copy(update=changed)


def require_own_code(base: Side, head: Side, installed_modules: Collection[str]) -> None:
    """A change to a module that both sides import from site-packages would look like none."""
    for file in base.root.rglob("*.py"):
        path = file.relative_to(base.root)
        names = ("/".join(path.parts[start:]) for start in range(len(path.parts)))
        name = next((one for one in names if one in installed_modules), None)
        if name and not have_same_content(file, head.root / path):
            raise NotComparable(
                f"{path} changed, but both sides would import an installed {name}; uninstall that copy"
            )
