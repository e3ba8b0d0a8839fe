"""What a release test's script does around its work, and the workloads that it can ask for."""

import argparse
import logging
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rollmark.driver import ray_driver
from rollmark.errors import InfraError, RollmarkError, UsageError
from rollmark.files.logs import printable
from rollmark.metrics import CPU_FALLBACK_VARIABLE, editing_result, report_infra_error, report_metrics
from rollmark.phrasing import count
from rollmark.system.supported import require_learn

if TYPE_CHECKING:
    from rollmark.agents.harbor.summary import AgentSummary
    from rollmark.learning.config.experiment import Experiment
    from rollmark.learning.results import ExperimentResult

File = str | os.PathLike[str]


class SuiteScript(argparse.Namespace):
    """What `suite_script` yields: the script's arguments as attributes, and the methods below.

    Each method that runs something prints and records what it measured. It uses the cluster of the
    enclosing `ray_driver` block or of the test, or else starts a private local one.

    Attributes:
        smoke_test: Whether the script was given `--smoke-test`.
    """

    smoke_test: bool

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._results: list[ExperimentResult] = []
        self._cpu_fallback = os.environ.get(CPU_FALLBACK_VARIABLE) == "1"

    def load_experiments(self, *files: File) -> "list[Experiment]":
        """Reads experiment files. A smoke run takes the entries with a `smoke_test` block, if any has one.

        Args:
            *files: Experiment files, or folders of them.

        Returns:
            The experiments, to pass to the other methods. Of each, only `name` is public.

        Raises:
            UsageError: With every mistake found, each with its file and line, or if the extra `[learn]` is
                not installed.
        """
        require_learn("training")
        from rollmark.learning.config.experiment import load_experiments

        return load_experiments(map(Path, files), smoke=self.smoke_test)

    def train(
        self, experiments: "Sequence[Experiment]", *, checkpoints: File | None = None, optional: bool = False
    ) -> dict[str, str]:
        """Trains and judges experiments. One that does not pass fails the script when its block ends.

        Under `rollmark compare`, each trains one seed for a fixed number of steps. One that only misses
        its threshold is then `measured`, and the comparison judges it.

        Args:
            experiments: From `load_experiments`.
            checkpoints: A folder in which each experiment's best seed is kept, under the experiment's name.
            optional: The script measures other things too, so skipping these does not skip the whole test.

        Returns:
            Each experiment's status by name: `passed`, `failed`, `measured`, `skipped` or `infra_error`.

        Raises:
            UsageError: If there is no experiment, or RLlib or the env refuses one. Nothing has trained then.
        """
        from rollmark.learning.run import run_experiments

        folder = None if checkpoints is None else Path(checkpoints)
        experiments = _at_least_one(experiments)
        with ray_driver():
            results = run_experiments(
                experiments, smoke=self.smoke_test, checkpoints=folder, cpu_fallback=self._cpu_fallback
            )
        self._results += [result for result in results if not (optional and result.status == "skipped")]
        return {result.name: result.status for result in results}

    def train_under_chaos(self, experiments: "Sequence[Experiment]", *, sessions: Sequence[int]) -> None:
        """Trains each experiment's first seed beside rollouts, while servers, actors and a node are killed.

        It needs a cluster of its own, with three nodes besides the head, and loses one for each experiment.

        Args:
            experiments: From `load_experiments`. They need `placement: server` and env runners, and no GPU.
            sessions: How many rollout sessions are open during each of the three kills.

        Raises:
            RollmarkError: If a kill was not felt or not recovered from, or something was left running.
            UsageError: If the cluster or an experiment does not suit.
        """
        if len(sessions) != 3 or min(sessions) < 1:
            raise UsageError(f"sessions takes three counts from 1 up, one for each kill, not {sessions}")
        experiments = _at_least_one(experiments)
        from rollmark.learning.chaos.run import run_chaos

        with ray_driver():
            self._results += [run_chaos(experiment, sessions) for experiment in experiments]

    def train_with_autoscaling(self, experiments: "Sequence[Experiment]") -> None:
        """Trains with more env runners than the cluster holds now, and then waits for it to shrink.

        Args:
            experiments: From `load_experiments`.

        Raises:
            RollmarkError: If an experiment fails, no node joins, or one is still there 15 minutes later.
        """
        from rollmark.learning.chaos.autoscaling import growing_and_shrinking, outgrowing

        with ray_driver(), growing_and_shrinking():
            self.train([outgrowing(experiment) for experiment in experiments])
            self._conclude()  # a failure need not wait for the nodes to leave

    def skip(self, experiments: "Sequence[Experiment]", reason: str) -> None:
        """Records experiments as skipped. If all of a script's experiments are, so is its test.

        Args:
            experiments: From `load_experiments`.
            reason: Why they cannot run.
        """
        from rollmark.learning.run import skip_experiments

        self._results += skip_experiments(list(experiments), reason)

    def run_agent(
        self,
        config: File,
        *,
        agent: str | None = None,
        repeats: int = 1,
        model_url: str | None = None,
        model: str | None = None,
        allow_param_fixes: bool = False,
    ) -> "AgentSummary":
        """Runs an agent on Harbor tasks as `rollmark agent run` does, and keeps the metrics and a sample.

        Args:
            config: A config in the format of NeMo Gym's `harbor_agent`.
            agent: The name of a Harbor agent, in place of the config's. It starts each metric's name.
            repeats: Rollouts of each task.
            model_url: An OpenAI-compatible engine, if the agent needs a model.
            model: The model's name, if the engine serves several.
            allow_param_fixes: Accepts model calls that were changed after a refusal, as the flag does.

        Returns:
            A summary whose attributes are the keys of `rollmark agent run --json`, such as `rollouts`,
            `trainable` and `reward_mean`.

        Raises:
            InfraError: If a fault left a rollout without a reward.
            UsageError: If the config or a task is wrong.
        """
        from rollmark.agents.harbor.plan import make_plan
        from rollmark.agents.harbor.report import error_for
        from rollmark.agents.harbor.run import run_plan
        from rollmark.trajectories.sample import keep_in_record

        if repeats < 1:
            raise UsageError(f"repeats must be at least 1, not {repeats}")
        with tempfile.TemporaryDirectory() as out:
            plan = make_plan(Path(config), Path(out), repeats=repeats)
            if agent:
                named = {"harbor_agent_name": agent, "harbor_agent_import_path": None}
                plan = replace(plan, config=plan.config.model_copy(update=named))
            endpoint = plan.connect(model_url, model, False, allow_param_fixes=allow_param_fixes)
            summary, ungraded = run_plan(plan, endpoint, ray_driver)
            keep_in_record(Path(out), f"{plan.config.agent}/reward_mean")
        name = plan.config.agent
        rollouts = count(summary.rollouts, "rollout")
        print(f"{name}: mean reward {summary.reward_mean} over {summary.graded} of {rollouts}")
        report_metrics({f"{name}/{key}": metric for key, metric in summary.metrics().items()})
        if ungraded:
            raise error_for(ungraded)
        return summary

    def _conclude(self) -> None:
        if self._results:
            from rollmark.learning.run import conclude

            conclude(self._results)


@contextmanager
def suite_script(parser: argparse.ArgumentParser | None = None) -> Iterator[SuiteScript]:
    """The outermost block of a release test's script. It reads the arguments and sets the exit code.

    When the block ends, the process exits with 1 if an experiment failed, or with 3 if one met an
    infrastructure fault. A `RollmarkError` from the block becomes a message and that error's exit code.

    Args:
        parser: The script's own arguments, if it has any. `--smoke-test` is added to them.

    Yields:
        A `SuiteScript`.

    Example:
        >>> with rollmark.suite_script() as script:
        ...     script.train(script.load_experiments("experiments.yaml"))
    """
    parser = parser or argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("--smoke-test", action="store_true", help="run the smoke_test blocks")
    with _exiting(SuiteScript(**vars(parser.parse_args()))) as script:
        yield script


@contextmanager
def scripted_model(reply: Callable[[list[dict[str, Any]]], str]) -> Iterator[str]:
    """Serves a function as an OpenAI-compatible model on loopback, so that a smoke run needs no GPU.

    Each byte is one token. Rewards and speeds that were measured with it say nothing of a real model.

    Args:
        reply: Takes the chat's messages so far and returns the answer. Several threads call it at once.

    Yields:
        The URL to give as `model_url`.

    Example:
        >>> with rollmark.scripted_model(lambda messages: "I give up.") as url:
        ...     script.run_agent("agent.yaml", model_url=url)
    """
    from rollmark.agents.model.scripted_engine import ScriptedEngine, ScriptedReply

    with ScriptedEngine(lambda request: ScriptedReply(reply(request["messages"]))) as engine:
        yield engine.url


def learn(files: Sequence[Path], *, smoke_test: bool, checkpoints: Path | None, cpu_fallback: bool) -> None:
    """`rollmark learn`."""
    with _exiting(SuiteScript(smoke_test=smoke_test)) as script:
        script._cpu_fallback |= cpu_fallback
        script.train(script.load_experiments(*files), checkpoints=checkpoints)


@contextmanager
def _exiting(script: SuiteScript) -> Iterator[SuiteScript]:
    began = time.monotonic()
    try:
        try:
            yield script
        except SystemExit as leaving:
            if not leaving.code:  # leaving early must not hide a failed experiment
                script._conclude()
            raise
        script._conclude()
    except RollmarkError as error:
        logging.getLogger(__name__).debug("the script failed", exc_info=True)
        if isinstance(error, InfraError):
            report_infra_error(str(error))
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(error.exit_code)
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        with editing_result() as result:
            result["time_taken"] = time.monotonic() - began


def _at_least_one(experiments: "Sequence[Experiment]") -> "list[Experiment]":
    """A filter that matched nothing must not pass as a test."""
    if isinstance(experiments, str | os.PathLike) or not experiments:
        raise UsageError(f"expected one or more experiments from load_experiments, not {experiments!r}")
    return list(experiments)
