"""A test as each revision has it, fitted to the one cluster that all of them share."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from rollmark.clusters.install import comes_with_job
from rollmark.comparison.checkout_watch import CheckoutWatch
from rollmark.comparison.local_imports import install_beside, own_code_paths, own_variables, python_path
from rollmark.errors import UsageError
from rollmark.runner.snapshot import Snapshot, checkout_of, resolve_commit, snapshot_of
from rollmark.suite.loader import Suite, load_suite
from rollmark.suite.plan import PlannedTest
from rollmark.suite.planner import make_plan
from rollmark.system.git import git

# Of `Software`. One cluster cannot have two of any of these.
_OF_THE_CLUSTER = (
    "base_image",
    "debian_packages",
    "conda_packages",
    "post_build_cmds",
    "python",
    "ray_version",
)


class NoSuchTest(UsageError):
    """A revision's suite is sound, and lacks the test."""


@dataclass
class Revision:
    snapshot: Snapshot
    suite_path: Path  # in the checkout
    suite_name: str  # the same, from the repository's root
    checkout: Path
    scratch: Path
    not_code: tuple[Path, ...]
    borrowed: set[str] = field(default_factory=set)  # files of a later revision, from the repository's root
    former_suite: str | None = None  # a suite of its own under another name, if it borrowed one

    @property
    def commit(self) -> str | None:
        """None for the working tree."""
        return self.snapshot.commit

    @property
    def label(self) -> str:
        return self.commit[:8] if self.commit else "the working tree"

    @property
    def root(self) -> Path:
        return self.snapshot.path_of(self.checkout)

    @property
    def has_suite(self) -> bool:
        return self.snapshot.path_of(self.suite_path).exists()

    def lacks(self, test: str) -> bool:
        """A suite that cannot be read may still have it."""
        try:
            return not self.has_suite or all(one.full.name != test for one in self.suite.check().tests)
        except UsageError:
            return False

    def borrow_from(self, lender: "Revision") -> None:
        """Gives a commit the lender's suite, and each file that it lacks, such as the tests' scripts."""
        if not self.commit:
            return
        if not self.has_suite:
            self.former_suite = next(filter(self._is_suite, sorted(self._files() - lender._files())), None)
        for name in lender._files() | {self.suite_name}:
            source, target = lender.root / name, self.root / name
            is_wanted = name == self.suite_name or not os.path.lexists(target)
            if is_wanted and (source.is_file() or source.is_symlink()):
                # The commit may have a file or a link where the lender has a folder.
                with suppress(FileExistsError, NotADirectoryError):
                    if target.parent.resolve().is_relative_to(self.root):
                        target.parent.mkdir(parents=True, exist_ok=True)
                        target.unlink(missing_ok=True)
                        shutil.copy2(source, target, follow_symlinks=False)
                        self.borrowed.add(name)
        self.__dict__.pop("suite", None)  # it was cached

    @cached_property
    def suite(self) -> Suite:
        """Raises UsageError if the revision has none that can be read."""
        if self.commit and not self.has_suite:
            raise UsageError(f"{self.label} has no {self.suite_path}")
        with self._named_as_in_git():
            return load_suite(self.snapshot.path_of(self.suite_path))

    def plan(self, name: str, smoke: bool) -> PlannedTest:
        """One run with no retries. Raises UsageError."""
        with self._named_as_in_git():
            if not (test := next((one for one in self.suite.tests if one.full.name == name), None)):
                self.suite.check()
                raise NoSuchTest(f"{self.label} has no such test")
            [planned], _ = make_plan(self.suite, [test.smoke if smoke else test.full])
            self.snapshot.take(planned.working_dir, self.not_code)
        return planned.once()

    def fitted(self, test: PlannedTest, cluster: PlannedTest, *, is_local: bool) -> PlannedTest:
        """On the cluster of `cluster`, with its own variables, and its own packages over the shared ones."""
        own = tuple(line for line in test.software.pip_packages if line not in cluster.software.pip_packages)
        variables = dict(test.software.env_vars)
        if is_local:
            paths = own_code_paths(self.checkout, self.snapshot, self.scratch / "links")
            if own:
                paths.append(Path(tempfile.mkdtemp(dir=self.scratch)))
                install_beside(own, test.working_dir, paths[-1])
            if paths:
                inherited = variables.get("PYTHONPATH", os.environ.get("PYTHONPATH"))
                variables["PYTHONPATH"] = python_path(paths, inherited)
        software = replace(cluster.software, env_vars=variables)
        return replace(test, shape=cluster.shape, software=software, job_packages=() if is_local else own)

    def with_own_paths(self, test: PlannedTest) -> PlannedTest:
        """Points each variable that leads into the checkout, such as GITHUB_WORKSPACE, at this copy."""
        variables = {**os.environ, **test.software.env_vars}
        return test.with_variables(own_variables(self.checkout, self.snapshot, variables))

    def _files(self) -> set[str]:
        if self.commit:
            listing = git(self.checkout, "ls-tree", "-rz", "--name-only", self.commit)
        else:
            listing = git(self.checkout, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
        not_code = [path.resolve() for path in self.not_code]
        names = {*listing.split("\0"), *self.borrowed} - {""}
        return {name for name in names if not any(map((self.checkout / name).is_relative_to, not_code))}

    def _is_suite(self, name: str) -> bool:
        try:
            return name.endswith((".yaml", ".yml")) and not load_suite(self.root / name).problems
        except UsageError:
            return False

    @contextmanager
    def _named_as_in_git(self) -> Iterator[None]:
        """A message names a file as COMMIT:PATH, since the copy's folder will be gone."""
        try:
            yield
        except UsageError as error:
            if self.commit:
                error.args = tuple(str(one).replace(f"{self.root}/", f"{self.label}:") for one in error.args)
            raise


class Revisions:
    """The revisions of the repository that holds a suite. Their copies are removed by `close`."""

    def __init__(self, suite_path: Path, not_code: Path) -> None:
        if not suite_path.parent.is_dir():
            raise UsageError(f"{suite_path}: no such file")
        self.checkout = checkout_of(suite_path.parent)
        self._suite_path = suite_path
        self.suite_name = os.path.relpath(suite_path.resolve(), self.checkout)
        self._not_code = not_code
        self._taken: dict[str | None, Revision] = {}
        self._copies = ExitStack()

    def at(self, ref: str | None) -> Revision:
        """None is the working tree."""
        commit = None if ref is None else resolve_commit(self.checkout, ref)
        if commit not in self._taken:
            keep = self._copies.enter_context
            snapshot = keep(snapshot_of(self.checkout, commit)) if commit else Snapshot()
            scratch = Path(keep(tempfile.TemporaryDirectory(prefix="rollmark-")))
            self._taken[commit] = Revision(
                snapshot, self._suite_path, self.suite_name, self.checkout, scratch, (self._not_code,)
            )
        return self._taken[commit]

    @cached_property
    def watch(self) -> CheckoutWatch:
        return self._copies.enter_context(closing(CheckoutWatch(self.checkout, [self._not_code])))

    def close(self) -> None:
        self._copies.close()


def shared_cluster(base: PlannedTest, head: PlannedTest) -> tuple[PlannedTest, list[str]]:
    """The head's cluster, with only the packages that both have, and what the base has to do without."""

    def is_shared(line: str) -> bool:
        if line not in base.software.pip_packages:
            return False
        files = [test.working_dir / line for test in (base, head)] if comes_with_job(line) else []
        return len({one.read_bytes() for one in files if one.is_file()}) < 2

    differences = [
        key for key in _OF_THE_CLUSTER if getattr(base.software, key) != getattr(head.software, key)
    ]
    if replace(base.shape, template=None) != replace(head.shape, template=None):
        differences.insert(0, "compute template")
    packages = tuple(filter(is_shared, head.software.pip_packages))
    return replace(head, software=replace(head.software, pip_packages=packages)), differences
