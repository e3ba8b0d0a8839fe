"""One attempt at a test, on a cluster that is already up."""

import os
import shlex
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from rollmark.errors import InfraError, RollmarkError, UsageError
from rollmark.files.logs import end_of
from rollmark.history.record import FAILING, Phase
from rollmark.phrasing import count
from rollmark.runner.draft import LOG_FILE, AttemptState, Draft, RemoteJob
from rollmark.runner.facts import cluster_facts, with_processor
from rollmark.runner.jobs import LOG_END_BYTES, OWN_WRAPPER, WRAPPER, ClientJob, ClusterJob, Job, follow
from rollmark.runner.journal import Fetch, Journal
from rollmark.runner.judge import Judgement, judge
from rollmark.runner.lease import Cancelled, Lease, new_job_id
from rollmark.runner.node.protocol import RESULT_FILE, JobSpec, JobState, artifact_file
from rollmark.runner.observer import Observer
from rollmark.runner.runtime_env import (
    client_environment,
    package_notes,
    packages_to_install,
    runtime_env_for,
)
from rollmark.runner.upload.files import all_files
from rollmark.runner.upload.packages import with_job_spec, zip_files
from rollmark.runner.upload.requirements import uses_torch
from rollmark.suite.plan import WAIT_CLUSTER, PlannedTest
from rollmark.suite.shape import Software, single_node
from rollmark.system.deadline import Deadline
from rollmark.system.secrets import Redactor

CLOCK_SLACK_SECONDS = 600
NODE_CHECK_SECONDS = 30
INSTALL = "python -m rollmark.runner.node.install"


class AttemptRun:
    def __init__(self, test: PlannedTest, draft: Draft, journal: Journal, observer: Observer) -> None:
        self.test = test
        self.draft = draft
        self.journal = journal
        self.observer = observer
        self.attempt_state = draft.attempt_state = draft.attempt_state or AttemptState()
        self.folder = journal.attempt_folder(draft)
        self.log = self.folder / LOG_FILE
        self.lease: Lease | None = None
        self.fetch: dict[str, Fetch] = {}  # its artifacts, which wait until the verdict is saved
        self.incurable = False  # whether a retry would fail alike, as with missing credentials
        self._next_node_check = Deadline(NODE_CHECK_SECONDS)
        self._mentioned: set[str] = set()

    def start(self, get_lease: Callable[[], Lease], package: bytes) -> Judgement:
        def steps() -> Judgement:
            if hopeless := self.test.hopeless_wait:
                self.attempt_state.phase = "wait_for_nodes"
                raise UsageError(hopeless)
            with self._phase("cluster"):
                lease = self.lease = get_lease()
            self._wait_for_nodes(lease)
            return self._run_steps(lease, package)

        return self._unless_revoked(time.time(), self._judgement_of(steps))

    def resume(self, get_lease: Callable[[], Lease]) -> Judgement:
        def steps() -> Judgement:
            lease = self.lease = get_lease()
            job = ClusterJob(lease, self.attempt_state.job_id or "")
            return self._judge(lease, job, self._follow(lease, job, 0, time.monotonic()))

        return self._unless_revoked(time.time(), self._judgement_of(steps))

    def _unless_revoked(self, began: float, judgement: Judgement) -> Judgement:
        """A scheduler signals every process first, and a script may then fail, or exit with 0 half done."""
        if not self.lease or not (reason := self.lease.revoked(began)):
            return judgement
        self.lease.healthy = False
        return replace(judgement, status="infra_error", reason=reason)

    def _judgement_of(self, steps: Callable[[], Judgement]) -> Judgement:
        """The one place where exceptions become results."""
        details = ""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            return steps()
        except (Cancelled, KeyboardInterrupt):
            return Judgement("cancelled", "the run was interrupted")
        except RollmarkError as error:
            if self.lease and self.lease.cancel.is_set():
                return Judgement("cancelled", "the run was interrupted")
            reason, self.incurable = str(error), isinstance(error, UsageError)
        except OSError as error:
            reason = f"the runner's machine failed: {error}"
        except Exception as error:
            reason, details = f"Rollmark itself failed: {error!r}; the log has more", traceback.format_exc()
        known = {**os.environ, **self.test.software.env_vars}
        if self.lease:
            self.lease.healthy = False
            known["CLUSTER_TOKEN"] = self.lease.cluster.token or ""
            if self.lease.capabilities.on_this_machine:
                reason = "; ".join([reason, *self.lease.diagnose()])
        redactor = Redactor(known)
        if details:
            with suppress(OSError), self.log.open("a") as log:
                log.write(redactor.text(details))
        return Judgement("infra_error", redactor.text(reason))

    def _wait_for_nodes(self, lease: Lease) -> None:
        test = self.test
        # With no wait of its own, a test expects the nodes that its template starts with.
        implied = test.shape.minimum.nodes if lease.owned and not test.prepare_nodes else 1
        wanted = self._scaled(lease, test.wait_nodes or implied)
        if wanted > 1:
            with self._phase("wait_for_nodes"):
                nodes = lease.wait_for_nodes(wanted, test.wait_timeout)
        else:
            nodes = lease.nodes()
        self.attempt_state.dead_nodes = [node.id for node in nodes if not node.alive]
        self.attempt_state.cluster = cluster_facts(test, lease, nodes)

    def _scaled(self, lease: Lease, wanted: int) -> int:
        """A cluster that scales down may have been given fewer nodes than its template."""
        planned = (lease.capabilities.scales_down and lease.cluster.nodes) or wanted
        if wanted > planned:
            self.attempt_state.notes.append(
                f"waited for {count(planned, 'node')}, not {wanted}: "
                f"the {lease.cluster.kind} cluster has no more"
            )
        return min(wanted, planned)

    def _run_steps(self, lease: Lease, package: bytes) -> Judgement:
        test = self.test
        steps = [("script", test.for_bash(test.command), test.timeout)]
        if test.prepare:
            line = WAIT_CLUSTER.sub(
                lambda m: f"{m['script']}{self._scaled(lease, int(m['nodes']))}", test.prepare
            )
            steps.insert(0, ("prepare", test.for_bash(line), test.prepare_timeout))
        began = self._enter("setup")
        for name, folder in test.uploads.items():
            package = zip_files(folder, all_files(folder), prefix=f"{name}/", onto=package)
        lacking = packages_to_install(test, lease, package)
        if install := self._install_command(lease, package, lacking):
            # After the prepare step, which may wait for the nodes.
            steps.insert(-1, ("install", install, test.setup_timeout))
        on_cluster = steps[:-1] if test.use_connect else steps
        job_id = self.attempt_state.job_id = new_job_id()
        start_by = time.time() + test.setup_timeout + CLOCK_SLACK_SECONDS
        spec = JobSpec(job_id, on_cluster, start_by, test.results, test.artifacts)
        python, runtime_env = runtime_env_for(test, lease, with_job_spec(package, spec), job_id, lacking)
        self.attempt_state.notes += package_notes(test, lease)
        if on_cluster:
            if not (lease.capabilities.ends_with_runner and lease.owned) and not test.use_connect:
                without_secrets = replace(test, software=Software(), shape=single_node())
                self.attempt_state.remote = RemoteJob(
                    cluster=lease.cluster.name, owned=lease.owned, test=without_secrets
                )
                self.journal.save(self.draft)
            wrapper = OWN_WRAPPER if lease.capabilities.on_this_machine else WRAPPER
            lease.submit(job_id, f"exec {python} {shlex.join(wrapper)}", runtime_env, test.name)
            job: Job = ClusterJob(lease, job_id)
            state = self._follow(lease, job, 0, began)
            if not test.use_connect or state.exit_code != 0:
                return self._judge(lease, job, state)
        client_spec = replace(spec, steps=steps[-1:], start_by=time.time() + CLOCK_SLACK_SECONDS)
        environment = client_environment(lease, runtime_env)
        job = ClientJob(client_spec, self.folder / "client", test.working_dir, environment)
        try:
            log_start = self.log.stat().st_size if self.log.exists() else 0
            return self._judge(lease, job, self._follow(lease, job, log_start, None))
        finally:
            job.stop()

    def _install_command(self, lease: Lease, package: bytes, lacking: list[str]) -> str | None:
        """Ray has installed on the job's own node before the job starts, and on no other."""
        test, facts = self.test, self.attempt_state.cluster
        if not facts:
            return None
        if self._has_gpus(lease) and uses_torch(test, package, lacking):
            return f"{INSTALL} --torch"
        has_other_nodes = max(facts.nodes, test.prepare_nodes) > 1 or test.use_connect
        return INSTALL if lacking and has_other_nodes else None

    def _has_gpus(self, lease: Lease) -> bool:
        """A remote cluster's may be on nodes that are yet to join."""
        facts = self.attempt_state.cluster
        has_none = lease.capabilities.on_this_machine and not (facts and facts.gpus)
        return bool(self.test.shape.maximum.gpus) and not has_none

    def _follow(self, lease: Lease, job: Job, log_start: int, setup_began: float | None) -> JobState:
        earlier = list(self.attempt_state.phases)

        def on_state(state: JobState) -> None:
            nonlocal setup_began
            if setup_began is not None and self.attempt_state.phase == "setup":
                ran = sum(seconds for _, seconds in state.phases)
                earlier.append(Phase(name="setup", seconds=max(0, time.monotonic() - setup_began - ran)))
            setup_began = None
            self.attempt_state.phases = earlier + [
                Phase(name=name, seconds=seconds) for name, seconds in state.phases
            ]
            self.attempt_state.exit_code, self.attempt_state.versions = state.exit_code, state.versions
            if state.phase != self.attempt_state.phase:
                self.attempt_state.phase = state.phase
                self.observer.phase(self.draft.record, state.phase, self.log)
                self._checkpoint(earlier)
            self._mention_lost_nodes(lease)

        run_seconds = self.test.prepare_timeout + self.test.timeout
        if self._has_gpus(lease) or not lease.capabilities.on_this_machine:  # so it may have an install step
            run_seconds += self.test.setup_timeout
        return follow(
            job,
            self.log,
            log_start=log_start,
            setup_seconds=self.test.setup_timeout,
            run_seconds=run_seconds,
            is_cancelled=lease.cancel.is_set,
            on_state=on_state,
        )

    def _mention_lost_nodes(self, lease: Lease) -> None:
        """A script may hang on a lost node until its timeout, and the user should see why."""
        if not self._next_node_check.passed:
            return
        self._next_node_check = Deadline(NODE_CHECK_SECONDS)
        for node in lease.survey([*self.attempt_state.dead_nodes, *self._mentioned])[1]:
            self._mentioned.add(node.id)
            self.observer.note(f"{self.test.name} has lost the node {node}")

    def _checkpoint(self, phases: list[Phase]) -> None:
        """The wrapper's own phases are left out: a runner that reattaches reads them again."""
        attempt_state = self.attempt_state.model_copy(update={"phases": phases})
        self.journal.try_to_save(self.draft.model_copy(update={"attempt_state": attempt_state}))

    def _judge(self, lease: Lease, job: Job, state: JobState) -> Judgement:
        self.attempt_state.notes += state.notes
        self.attempt_state.packages = state.packages
        result = job.read(RESULT_FILE) if state.has_result else None
        if state.has_result and result is None:
            raise InfraError("the result file has gone from the job's node")
        self.fetch = {name: partial(job.download, artifact_file(n)) for n, name in enumerate(state.artifacts)}
        if result is not None and RESULT_FILE not in self.fetch:
            self.fetch = {RESULT_FILE: lambda path: path.write_bytes(result), **self.fetch}
        self.attempt_state.files, self.attempt_state.not_kept = list(self.fetch), state.not_kept
        log_end = ""
        with suppress(OSError), self.log.open("rb") as log:
            log_end = end_of(log, LOG_END_BYTES)
        judgement = judge(self.test, state, result, log_end)
        if lease.cancel.is_set() and state.end == "stopped":
            return replace(judgement, reason="the run was interrupted")
        return self._blame_cluster(lease, state, judgement)

    def _blame_cluster(self, lease: Lease, state: JobState, judgement: Judgement) -> Judgement:
        """A failure that a missing node explains says nothing about the code under test."""
        has_failed, kills_nodes = judgement.status in FAILING, judgement.reported("kills_nodes", bool)
        may_be_excused = has_failed and not kills_nodes
        live, lost = lease.survey(
            self.attempt_state.dead_nodes, patiently=may_be_excused and bool(state.exit_code)
        )
        if facts := self.attempt_state.cluster:
            if self.test.prepare_nodes and live.nodes > facts.nodes:  # they joined during the prepare step
                facts = facts.model_copy(update=live._asdict())
            self.attempt_state.cluster = with_processor(facts, state.processor)
        is_harmed = lost or kills_nodes or state.disk_was_full
        lease.healthy = not is_harmed and (facts is None or live.nodes == facts.nodes)
        if lost and may_be_excused:
            reason = f"the node {lost[0]} was lost, and then {judgement.reason}"
            return replace(judgement, status="infra_error", reason=reason)
        if lost and not kills_nodes:
            self.attempt_state.notes.append(f"{len(lost)} of its nodes died while it ran")
        if (
            has_failed
            and state.phase == "prepare"
            and not lease.capabilities.scales_down
            and live.nodes < self.test.prepare_nodes
        ):
            lease.healthy = False
            reason = (
                f"only {live.nodes} of {self.test.prepare_nodes} nodes were alive when {judgement.reason}"
            )
            return replace(judgement, status="infra_error", reason=reason)
        return judgement

    def _enter(self, phase: str) -> float:
        self.attempt_state.phase = phase
        self.journal.save(self.draft)
        self.observer.phase(self.draft.record, phase, self.log)
        return time.monotonic()

    @contextmanager
    def _phase(self, name: str) -> Iterator[None]:
        began = self._enter(name)
        try:
            yield
        finally:
            self.attempt_state.phases.append(Phase(name=name, seconds=time.monotonic() - began))
