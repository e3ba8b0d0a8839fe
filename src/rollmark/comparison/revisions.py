"""A test as each revision has it, fitted to the one cluster that all of them share."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from string import Template

from rollmark.clusters.install import comes_with_job
from rollmark.comparison.local_imports import install_beside, own_code_paths
from rollmark.errors import UsageError
from rollmark.runner.snapshot import Snapshot, checkout_of, resolve_commit, snapshot_of
from rollmark.suite.loader import Suite, load_suite
from rollmark.suite.plan import PlannedTest
from rollmark.suite.planner import make_plan

# Of `Software`. One cluster cannot have two of any of these.
_OF_THE_CLUSTER = (
    "base_image",
    "debian_packages",
    "conda_packages",
    "post_build_cmds",
    "python",
    "ray_version",
)


@dataclass
class Revision:
    snapshot: Snapshot
    suite_path: Path  # in the checkout
    checkout: Path
    scratch: Path
    not_code: tuple[Path, ...]

    @property
    def label(self) -> str:
        return self.snapshot.commit[:8] if self.snapshot.commit else "the working tree"

    @cached_property
    def suite(self) -> Suite:
        """Raises UsageError if the revision has none that can be read."""
        path = self.snapshot.path_of(self.suite_path)
        if self.snapshot.commit and not path.exists():
            raise UsageError(f"{self.label} has no {self.suite_path}")
        with self._own_paths():
            return load_suite(path)

    def plan(self, name: str, smoke: bool) -> PlannedTest:
        """One run with no retries. Raises UsageError."""
        with self._own_paths():
            if not (test := next((one for one in self.suite.tests if one.full.name == name), None)):
                raise UsageError(*self.suite.problems or [f"{self.label} has no such test"])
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
                variables["PYTHONPATH"] = os.pathsep.join(map(str, filter(None, [*paths, inherited])))
        software = replace(cluster.software, env_vars=variables)
        return replace(test, shape=cluster.shape, software=software, job_packages=() if is_local else own)

    def names_the_checkout(self, test: PlannedTest) -> str | None:
        """Where a commit's test names the checkout by its full path, and so would run the checkout's code."""
        if not self.snapshot.commit:
            return None
        texts = {"its script": f"{test.command} {test.prepare}", "a variable": str(test.software.env_vars)}
        specs = (path for path in test.working_dir.rglob("*.y*ml") if path.is_file())
        # No test reads what is in a hidden folder, such as the workflows that name `$GITHUB_WORKSPACE`.
        specs = (path for path in specs if not str(path.relative_to(test.working_dir)).startswith("."))
        texts |= {path.name: path.read_text(errors="replace") for path in specs}
        # The job has a folder of its own, but may have the runner's other variables.
        variables = {**os.environ, **test.software.env_vars, "PWD": "."}

        def expand(text: str) -> str:
            return Template(text).safe_substitute(variables).replace("~/", f"{Path.home()}/")

        pattern = re.compile(rf"(?<![\w./-]){re.escape(str(self.checkout))}(?![\w.-])(?!/\.?venv/)")
        return next((place for place, text in texts.items() if pattern.search(expand(text))), None)

    @contextmanager
    def _own_paths(self) -> Iterator[None]:
        """A message names a file as git does, since the copy's folder will be gone."""
        try:
            yield
        except UsageError as error:
            if not self.snapshot.commit:
                raise
            named = (str(one).replace(f"{self.snapshot.copy}/", f"{self.label}:") for one in error.args)
            raise UsageError(*named) from None


class Revisions:
    """The revisions of the repository that holds a suite. Their copies are removed by `close`."""

    def __init__(self, suite_path: Path, not_code: Path) -> None:
        if not suite_path.parent.is_dir():
            raise UsageError(f"{suite_path}: no such file")
        self.checkout = checkout_of(suite_path.parent)
        self._suite_path = suite_path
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
                snapshot, self._suite_path, self.checkout, scratch, (self._not_code,)
            )
        return self._taken[commit]

    def close(self) -> None:
        self._copies.close()


def shared_cluster(base: PlannedTest, head: PlannedTest) -> tuple[PlannedTest, list[str]]:
    """The head's cluster, with only the packages that both have, and what the base has to do without."""

    def is_shared(line: str) -> bool:
        files = [test.working_dir / line for test in (base, head)] if comes_with_job(line) else []
        return (
            line in base.software.pip_packages
            and len({one.read_bytes() for one in files if one.is_file()}) < 2
        )

    differences = [
        key for key in _OF_THE_CLUSTER if getattr(base.software, key) != getattr(head.software, key)
    ]
    if replace(base.shape, template=None) != replace(head.shape, template=None):
        differences.insert(0, "compute template")
    packages = tuple(filter(is_shared, head.software.pip_packages))
    return replace(head, software=replace(head.software, pip_packages=packages)), differences
