"""Plays an RLlib checkpoint, with the preprocessing and the memory that it was trained with."""

import hashlib
import io
import tempfile
import zipfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rollmark.envs.gym.codec import Codec, describe
from rollmark.envs.masks import NO_MASK
from rollmark.envs.spec import EnvSpec, Json
from rollmark.errors import UsageError
from rollmark.learning.routine_warnings import hide_routine_warnings
from rollmark.rollout.policies import Act, Start
from rollmark.system.notes import note

if TYPE_CHECKING:
    from ray.rllib.algorithms import Algorithm

MODULE = "learner_group/learner/rl_module/default_policy"
# Where a checkpoint keeps its connectors: online, offline with evaluation, and with no local env runner.
_CONNECTOR_FOLDERS = ("env_runner", "eval_env_runner", ".")
_TO_MODULE, _TO_ENV = "env_to_module_connector", "module_to_env_connector"


def pack_checkpoint(algorithm: "Algorithm") -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        algorithm.save_to_path(folder)
        return _zipped(Path(folder), ["."])


def unpack_checkpoint(packed: bytes, folder: Path) -> None:
    zipfile.ZipFile(io.BytesIO(packed)).extractall(folder)


class CheckpointPolicy:
    """Holds the files' bytes, so that it can travel to nodes that share no disk."""

    def __init__(self, path: Path) -> None:
        connectors = next(
            (folder for folder in _CONNECTOR_FOLDERS if (path / folder / _TO_MODULE).is_dir()), None
        )
        if not (path / MODULE).is_dir() or connectors is None:
            raise UsageError(
                f"{path}: not an RLlib checkpoint of the new API stack, with a module and connectors"
            )
        self._connectors = connectors
        self._packed = _zipped(path, [MODULE, f"{connectors}/{_TO_MODULE}", f"{connectors}/{_TO_ENV}"])
        self.identity = f"checkpoint:{hashlib.sha256(self._packed).hexdigest()[:16]}"

    def load(self, spec: EnvSpec, schema: Json) -> Start:
        from ray.rllib.connectors.env_to_module import EnvToModulePipeline
        from ray.rllib.connectors.module_to_env import ModuleToEnvPipeline
        from ray.rllib.core.columns import Columns
        from ray.rllib.core.rl_module import RLModule
        from ray.rllib.env.single_agent_episode import SingleAgentEpisode
        from ray.rllib.utils.spaces.space_utils import unbatch

        from rollmark.learning.training import actions
        from rollmark.learning.training.masking import infer_within_mask

        hide_routine_warnings()
        with tempfile.TemporaryDirectory() as folder:
            unpack_checkpoint(self._packed, Path(folder))
            module = RLModule.from_checkpoint(Path(folder, MODULE))
            to_module = EnvToModulePipeline.from_checkpoint(Path(folder, self._connectors, _TO_MODULE))
            to_env = ModuleToEnvPipeline.from_checkpoint(Path(folder, self._connectors, _TO_ENV))
        _freeze_filter(to_module)
        codec = describe(spec)
        # Earlier releases gave RLlib the env's own space, and sent its actions on as they came.
        converts = actions.learner_space(codec.action_space) == module.action_space
        if not converts and codec.action_space != module.action_space:
            raise UsageError(
                f"the checkpoint acts in {module.action_space}, {spec.name} in {codec.action_space}"
            )
        if codec.unused_mask:
            note(f"the checkpoint plays without the action mask: {codec.unused_mask}")
        observe = _observer(spec, codec, to_module.input_observation_space)

        def start(seed: int, task: Json) -> Act:
            episode = SingleAgentEpisode()
            last: dict[str, Any] = {}

            def act(observation: Json) -> Json:
                seen, mask = observe(observation), codec.mask(observation)
                info = {"action_mask": mask}
                if episode.is_reset:
                    episode.add_env_step(seen, last.pop(Columns.ACTIONS), 0.0, info, extra_model_outputs=last)
                else:
                    episode.add_env_reset(seen, info)
                shared = {"rl_module": module, "episodes": [episode], "explore": False, "shared_data": {}}
                outputs = to_env(
                    batch=infer_within_mask(module, to_module(batch={}, **shared), mask), **shared
                )
                for key, values in outputs.items():  # actions come batched, also within a Dict or a Tuple
                    last[key] = values[0] if isinstance(values, list) else unbatch(values)[0]
                action = last.pop(Columns.ACTIONS_FOR_ENV, last[Columns.ACTIONS])
                return codec.action(actions.to_env(codec.action_space, action) if converts else action)

            return act

        return start


def _freeze_filter(to_module: Any) -> None:
    """A checkpoint is a fixed policy: what it plays must not change how it sees the next episode."""
    from ray.rllib.connectors.env_to_module import MeanStdFilter

    from rollmark.learning.ray_private import freeze_rllibs_filter
    from rollmark.learning.training.observations import Normalize

    for connector in to_module.connectors:
        if isinstance(connector, Normalize):
            connector.frozen = True
        elif isinstance(connector, MeanStdFilter) and not freeze_rllibs_filter(connector):
            note(
                "the checkpoint's observation filter was saved empty, so it learns as it plays, and an "
                "episode's score depends on those before it; train it again"
            )


def _observer(spec: EnvSpec, codec: Codec, trained_on: Any) -> Callable[[Json], Any]:
    """A checkpoint from before a field counted as the mask has that field among its inputs."""
    shape = codec.observation_space.shape
    if trained_on is None or trained_on.shape == shape:
        return codec.observation
    if codec.has_mask:
        with suppress(UsageError):
            unmasked = describe(spec.model_copy(update={"mask": NO_MASK}))
            if unmasked.observation_space.shape == trained_on.shape:
                return unmasked.observation
    raise UsageError(
        f"the checkpoint's observations have the shape {trained_on.shape}, {spec.name}'s {shape}"
    )


def _zipped(root: Path, folders: Iterable[str]) -> bytes:
    """The same files give the same bytes, whenever they were written."""
    files = sorted(file for folder in folders for file in (root / folder).rglob("*") if file.is_file())
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for file in files:
            archive.writestr(zipfile.ZipInfo(str(file.relative_to(root))), file.read_bytes())
    return packed.getvalue()
