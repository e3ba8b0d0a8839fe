"""Turns experiments into what Tune will run. Every mistake in them shows here, before anything trains."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from gymnasium import spaces
from ray.rllib.algorithms import AlgorithmConfig

from rollmark.envs.gym.codec import Codec, describe
from rollmark.envs.hosts.placement import with_counted_split
from rollmark.envs.spec import EnvSpec, load_spec
from rollmark.errors import UsageError
from rollmark.learning.config.experiment import Experiment
from rollmark.learning.config.packing import fits
from rollmark.learning.config.settings import check_settings
from rollmark.learning.config.sizing import Capacity, bundles_of, drop_gpus, fit, needs
from rollmark.learning.config.translate import OFFLINE_ALGORITHMS, Translation, translate
from rollmark.learning.measures import ENV_RATE, EVALUATION, LEARNER_RATE, OF_EPISODES, SECONDS, STEPS
from rollmark.learning.training.actions import learner_space
from rollmark.learning.training.algorithm import TrainingEnv, attach_env, configure
from rollmark.learning.training.observations import can_encode
from rollmark.learning.training.offline import attach_rollouts
from rollmark.phrasing import count

T = TypeVar("T")

_ACTION_SPACES: dict[str, tuple[type, ...]] = {
    "DQN": (spaces.Discrete,),
    "SAC": (spaces.Box, spaces.Discrete),
    "CQL": (spaces.Box,),
    "IQL": (spaces.Box,),
}


@dataclass(frozen=True)
class ResolvedExperiment:
    """An experiment whose config RLlib has accepted, fitted to the cluster."""

    name: str
    config: AlgorithmConfig
    seeds: range
    stop: dict[str, float]
    criteria: dict[str, float]
    is_compared: bool = False  # then meeting the criteria does not end a trial


@dataclass
class Resolution:
    runnable: list[ResolvedExperiment] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    on_cpus: dict[str, str] = field(default_factory=dict)  # with why its GPUs were given up
    unenforced: dict[str, str] = field(default_factory=dict)  # with why its criterion on speed was left out
    notes: list[str] = field(default_factory=list)


def resolve_experiments(experiments: list[Experiment], cluster: Capacity) -> Resolution:
    resolver = _Resolver(cluster)
    _for_each(experiments, resolver.add)
    return resolver.resolution


def size_experiments(
    experiments: list[Experiment], cluster: Capacity
) -> tuple[dict[str, AlgorithmConfig], Resolution]:
    """The half of resolving that starts no env: the fitted configs by name, and the skips and notes."""
    resolver = _Resolver(cluster)
    sized = _for_each(experiments, resolver.size)
    return {name: found[1] for name, found in sized.items() if found}, resolver.resolution


def _for_each(experiments: list[Experiment], step: Callable[[Experiment], T]) -> dict[str, T]:
    results, problems = {}, list[str]()
    for experiment in experiments:
        try:
            results[experiment.name] = step(experiment)
        except UsageError as error:
            problems += error.args
    if problems:
        raise UsageError(*dict.fromkeys(problems))
    return results


class _Resolver:
    def __init__(self, cluster: Capacity) -> None:
        self.cluster = cluster
        self.resolution = Resolution()
        self._codecs: dict[str, Codec] = {}

    def size(self, experiment: Experiment) -> tuple[Translation, AlgorithmConfig, bool] | None:
        """None if it is skipped. The last item says whether it has less than it asks for."""
        name, fields = experiment.name, experiment.fields
        translation = translate(fields.run, fields.env, experiment.config(), list(fields.frameworks))
        for doubt in experiment.doubts():
            self._note(name, doubt)
        if translation.obstacles:
            self.resolution.skipped[name] = "; ".join(translation.obstacles)
            return None
        config = _checked_config(experiment, translation)
        if (gpus := needs(config).gpus) > self.cluster.gpus:
            lack = f"needs {count(gpus, 'GPU')}; the cluster has {self.cluster.gpus:g}"
            if not self.cluster.cpu_fallback:
                self.resolution.skipped[name] = f"{lack} (--cpu-fallback trains it on CPUs)"
                return None
            drop_gpus(config)
            self.resolution.on_cpus[name] = lack
            self._note(name, f"trains on CPUs: it {lack}")
        if translation.without_effect:
            self._note(name, f"no effect on RLlib's new API stack: {', '.join(translation.without_effect)}")
        if experiment.tune_keys():
            self._note(name, f"Tune's keys have no effect here: {', '.join(experiment.tune_keys())}")
        if changes := fit(config, self.cluster):
            changed = ", ".join(f"{key}={value}" for key, value in changes.items())
            self._note(name, f"scaled down to {count(self.cluster.cpus, 'CPU')}: {changed}")
        nodes = self.cluster.nodes
        if nodes and not fits(bundles_of(config), nodes):  # Tune would wait for ever
            self.resolution.skipped[name] = (
                "the cluster has enough in all, but its nodes cannot hold its processes"
            )
            return None
        return translation, config, bool(changes) or name in self.resolution.on_cpus

    def add(self, experiment: Experiment) -> None:
        if not (sized := self.size(experiment)):
            return
        name, fields = experiment.name, experiment.fields
        translation, config, scaled_down = sized
        env = self._env(experiment, translation)
        if env.codec.unused_mask:
            self._note(name, f"trains without the env's action mask: {env.codec.unused_mask}")
        attach_env(config, env)
        if fields.run in OFFLINE_ALGORITHMS:
            attach_rollouts(config, env, experiment.file.parent / translation.settings["input"])
        first_seed = config.seed or 0
        seeds = range(first_seed, first_seed + fields.seeds)
        criteria = self._criteria(experiment, scaled_down)
        self.resolution.runnable.append(ResolvedExperiment(name, config, seeds, fields.stop, criteria))

    def _env(self, experiment: Experiment, translation: Translation) -> TrainingEnv:
        try:
            spec = with_counted_split(_spec(translation, experiment))
            if repr(spec) not in self._codecs:
                self._codecs[repr(spec)] = describe(spec, experiment.fields.placement)
            codec, algorithm = self._codecs[repr(spec)], experiment.fields.run
            actions = learner_space(codec.action_space)
            if not can_encode(codec.observation_space):
                raise UsageError(f"a learner cannot observe {codec.observation_space}")
        except UsageError as error:
            raise UsageError(*(f"{experiment.place('env')}: {problem}" for problem in error.args)) from None
        if not isinstance(actions, kinds := _ACTION_SPACES.get(algorithm, (spaces.Space,))):
            wanted = " or ".join(kind.__name__ for kind in kinds)
            problem = f"{algorithm} needs {wanted} actions, and {spec.name} has {codec.action_space}"
            raise UsageError(f"{experiment.place('run')}: {problem}")
        return TrainingEnv(spec, codec, experiment.fields.placement)

    def _criteria(self, experiment: Experiment, scaled_down: bool) -> dict[str, float]:
        """As in Ray, a number of steps within a time limit is a speed, which holds only at full size."""
        fields = experiment.fields
        criteria = dict(fields.pass_criteria)
        if STEPS in criteria and SECONDS in fields.stop:
            rate = criteria.pop(STEPS) / fields.stop[SECONDS]
            if scaled_down and criteria:
                reason = f"{STEPS} ({rate:.4g} a second) is not enforced when scaled down"
                self.resolution.unenforced[experiment.name] = reason
                self._note(experiment.name, reason)
            else:
                measure = LEARNER_RATE if fields.run in OFFLINE_ALGORITHMS else ENV_RATE
                criteria[measure] = max(rate, criteria.get(measure, 0))
        return criteria

    def _note(self, name: str, note: str) -> None:
        self.resolution.notes.append(f"{name}: {note}")


def _checked_config(experiment: Experiment, translation: Translation) -> AlgorithmConfig:
    fields, settings = experiment.fields, translation.settings
    found = check_settings(fields.run, settings)
    problems = [f"{experiment.place('config', *path)}: {problem}" for path, problem in found]
    offline = fields.run in OFFLINE_ALGORITHMS
    if offline != isinstance(settings.get("input"), str):
        rule = f"{', '.join(OFFLINE_ALGORITHMS)} need config.input, a rollout's folder, and no others take it"
        problems.append(f"{experiment.place('config', 'input')}: {rule}")
    for measure in fields.pass_criteria:
        if measure.startswith(EVALUATION) and not settings.get("evaluation_interval"):
            problems.append(
                f"{experiment.place('pass_criteria')}: {measure} needs config.evaluation_interval"
            )
        elif offline and measure in OF_EPISODES:
            problems.append(f"{experiment.place('pass_criteria')}: offline, use {EVALUATION}{measure}")
    if problems:
        raise UsageError(*problems)
    defaults: dict[str, Any] = {"dataset_num_iters_per_learner": 100} if offline else {}
    if fields.run == "CQL":  # RLlib's own defaults for these are the old API stack's, and it refuses them
        defaults |= {"lr": None, "replay_buffer_config": {"type": "EpisodeReplayBuffer"}}
    try:
        config = configure(fields.run, defaults | settings)
        needs(config)  # RLlib validates on the way
    except (ValueError, TypeError, AssertionError) as error:
        raise UsageError(f"{experiment.place('config')}: RLlib refuses this config: {error}") from None
    return config


def _spec(translation: Translation, experiment: Experiment) -> EnvSpec:
    env = translation.env
    if not translation.env_config:
        return load_spec(env if isinstance(env, str) else experiment.written["env"], experiment.file.parent)
    if not (isinstance(env, str) and env.startswith("gym:")):
        raise UsageError("env_config is for gym:ID; give reset arguments as `tasks` in the env's spec")
    return load_spec({"gym": env.removeprefix("gym:"), "kwargs": translation.env_config})
