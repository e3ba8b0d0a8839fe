from dataclasses import replace

import yaml

from rollmark.learning.config.experiment import load_experiments
from tests.support import REPOSITORY

MINIMAL = {"env": "gym:CartPole-v1", "run": "PPO", "stop": {"training_iteration": 1}}
SUITE_FOLDERS = [
    "learning_tests",
    "multi_gpu_learning_tests",
    "multi_gpu_with_lstm_learning_tests",
    "multi_gpu_with_attention_learning_tests",
    "stress_tests",
    "performance_tests",
]


def written(folder, text, **options):
    """The experiments of a file with this text, or of this mapping."""
    path = folder / "experiments.yaml"
    path.write_text(text if isinstance(text, str) else yaml.safe_dump(text, sort_keys=False))
    return load_experiments([path], **options)


def own(folder, name=None, *, smoke=False):
    """The release suite's experiments, or the one with this name."""
    experiments = load_experiments([REPOSITORY / folder], smoke=smoke)
    return next(one for one in experiments if one.name == name) if name else experiments


def changed(experiment, name=None, *, config=None, **fields):
    fields["config"] = {**experiment.fields.config, **(config or {})}
    return replace(
        experiment, name=name or experiment.name, fields=experiment.fields.model_copy(update=fields)
    )
