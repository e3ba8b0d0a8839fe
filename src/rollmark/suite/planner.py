"""Joins tests with their folders, templates and app configs, and finds every problem before a run starts."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import TypeVar

from rollmark.errors import UsageError, did_you_mean
from rollmark.suite.app_config import load_software
from rollmark.suite.learning_files import Stages, stages_in
from rollmark.suite.loader import Form, Suite, inert_note
from rollmark.suite.plan import WAIT_CLUSTER, Heartbeat, PlannedTest
from rollmark.suite.scripts import STRICT, tidied
from rollmark.suite.shape import ClusterShape, Software, single_node
from rollmark.suite.templates import load_shape
from rollmark.system.secrets import naming

T = TypeVar("T")

TEMPLATE_FOLDER = "compute_templates"
MAX_HEARTBEAT_AGE = 300
# As a command, not as words in an `echo` or a test's name.
_RAY_STOP = re.compile(
    r"""(?:^|[;&|(`\n]|\b(?:\w*sh\s+-\w*c\s+["']?|then|do|else))\s*
        (?:(?:\w+=\S*|sudo|env|exec|command|time|-\S+)\s+)*(?:\S*/)?ray\s+stop\b""",
    re.VERBOSE,
)


def make_plan(suite: Suite, forms: Sequence[Form]) -> tuple[list[PlannedTest], list[str]]:
    """The planned tests, and notes for the user."""
    planner = _Planner(suite)
    tests = [planner.plan(form) for form in forms]
    if planner.problems:
        raise UsageError(*dict.fromkeys(planner.problems))
    notes = [f"{test.name} cannot pass: {test.hopeless_wait}" for test in tests if test.hopeless_wait]
    return tests, [*inert_note(planner.inert_keys), *dict.fromkeys(planner.notes + notes)]


def find_template(name: str, folders: Sequence[Path]) -> Path:
    """In the first folder, then in each one's `compute_templates/`."""
    places = list(dict.fromkeys([folders[0], *(folder / TEMPLATE_FOLDER for folder in folders)]))
    for place in places:
        if os.path.isfile(place / name):
            return place / name
    others = [path.name for place in places for path in (place / name).parent.glob("*.y*ml")]
    hint = did_you_mean(PurePosixPath(name).name, others)
    raise UsageError(f"no file {name!r} in {' or '.join(f'{place}/' for place in places)}{hint}")


class _Planner:
    def __init__(self, suite: Suite) -> None:
        self.folder = suite.path.parent
        self.problems = list(suite.problems)
        self.notes: list[str] = []
        self.inert_keys = set(suite.inert_keys)
        self._load_shape = cache(partial(self._read, partial(load_shape, inert_keys=self.inert_keys)))
        self._load_software = cache(partial(self._read, load_software))

    def plan(self, form: Form) -> PlannedTest:
        entry, run = form.entry, form.entry.run
        folder = self._working_dir(form)
        for key, line in (("prepare", run.prepare or ""), ("script", run.script)):
            if _RAY_STOP.search(line):
                reason = "it would end every Ray process on the machine, the test's own cluster included"
                self.problems.append(f"{form.place('run', key)}: 'ray stop' is refused: {reason}")
        if run.type not in (None, "client"):
            self.inert_keys.add(f"run.type: {run.type}")
        own_wait = sum(int(found["seconds"]) + 60 for found in WAIT_CLUSTER.finditer(run.prepare or ""))
        max_age = run.max_update_delay or min(MAX_HEARTBEAT_AGE, run.timeout / 2)
        one_artifact = {PurePosixPath(run.artifact_path).name: run.artifact_path} if run.artifact_path else {}
        return PlannedTest(
            name=form.name,
            command=form.command,
            timeout=run.timeout,
            working_dir=folder.resolve(),
            smoke=form.smoke,
            shape=self._shape(form, folder),
            software=self._software(form, folder),
            experiments=self._experiments(form, folder),
            launch_timeout=run.session_timeout,
            setup_timeout=run.build_timeout,
            wait_nodes=max(1, run.wait_for_nodes.num_nodes) if run.wait_for_nodes else None,
            wait_timeout=run.wait_for_nodes.timeout if run.wait_for_nodes else PlannedTest.wait_timeout,
            prepare=tidied(run.prepare) if run.prepare else None,
            strict=run.strict,
            prepare_timeout=(run.prepare_timeout or max(run.timeout, own_wait)) if run.prepare else 0,
            use_connect=run.use_connect or run.type == "client",
            heartbeat=Heartbeat(run.time_key, max_age) if run.long_running else None,
            results=run.results,
            artifacts={**entry.artifacts, **run.artifacts, **one_artifact},
            metrics={
                name: rule.model_dump(exclude_none=True) if rule else {}
                for name, rule in entry.metrics.items()
            },
            retries=run.num_retries,
            repeats=max(1, entry.repeated_run),
            frequency=entry.frequency,
            team=entry.team,
            group=entry.group,
            stable=entry.stable,
            hardware=(entry.hardware or "").strip() or None,
        )

    def _working_dir(self, form: Form) -> Path:
        key = "working_dir" if form.entry.working_dir else "local_dir"
        written = getattr(form.entry, key) or "."
        if written.startswith("//"):
            above = [self.folder.resolve(), *self.folder.resolve().parents]
            folder = next((root for root in above if (root / ".git").exists()), self.folder) / written[2:]
        else:
            folder = self.folder / written
        if not os.path.isdir(folder):
            hint = did_you_mean(folder.name, [other.name for other in folder.parent.glob("*/")])
            self.problems.append(f"{form.place(key)}: {key}: no folder {str(folder)!r}{hint}")
        return folder

    def _experiments(self, form: Form, folder: Path) -> Stages:
        written = [[stage] if isinstance(stage, str) else stage for stage in form.entry.run.experiments]
        for name in (name for stage in written for name in stage if not os.path.exists(folder / name)):
            self.problems.append(f"{form.place('run', 'experiments')}: experiments: no {name!r} in {folder}/")
        stages = tuple(tuple(folder / name for name in stage) for stage in written)
        return stages or stages_in(form.command, folder)

    def _shape(self, form: Form, folder: Path) -> ClusterShape:
        key = self._spelling(form, "cluster_compute", "compute_template")
        return self._load(form, key, folder, self._load_shape) or single_node()

    def _software(self, form: Form, folder: Path) -> Software:
        cluster = form.entry.cluster
        key = self._spelling(form, "cluster_env", "app_config")
        # Ray left 2021's key in the smoke blocks of entries that had moved on, and deleted the files.
        overlay_only = form.smoke and cluster.cluster_compute and key == "app_config"
        software = (
            self._load(form, key, folder, self._load_software, optional=bool(overlay_only)) or Software()
        )
        variables = dict(software.env_vars)
        for name, value in (
            form.entry.app_env_vars | cluster.app_env_vars | cluster.byod.runtime_env
        ).items():
            if value is not None or name in os.environ:
                variables[name] = os.environ[name] if value is None else value
            else:
                self.notes.append(f"{name} is not set here, so tests that copy it will not have it")
        strict, commands = form.entry.run.strict, software.post_build_cmds
        return replace(
            software,
            post_build_cmds=tuple(f"{STRICT}; {one}" for one in commands) if strict else commands,
            env_vars=variables | naming(form.entry.secrets),
            pip_packages=(*software.pip_packages, *cluster.byod.pip),
            python=form.entry.python,
            ray_version=cluster.ray_version,
        )

    def _spelling(self, form: Form, newer: str, older: str) -> str:
        if not getattr(form.entry.cluster, newer):
            return older
        if getattr(form.entry.cluster, older):
            self.inert_keys.add(f"cluster.{older} beside cluster.{newer}")
        return newer

    def _load(
        self, form: Form, key: str, folder: Path, load: Callable[[Path], T | None], *, optional: bool = False
    ) -> T | None:
        if not (name := getattr(form.entry.cluster, key)):
            return None
        try:
            path = find_template(name, [folder, self.folder])
        except UsageError as error:
            found = self.notes if optional else self.problems
            found.append(f"{form.place('cluster', key)}: {key}: {error}")
            return None
        return load(path)

    def _read(self, load: Callable[[Path], T], path: Path) -> T | None:
        try:
            return load(path)
        except UsageError as error:
            self.problems += error.args
            return None
