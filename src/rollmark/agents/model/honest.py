"""A model as the honest play of `rollmark audit`."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cache, partial
from typing import Any

from rollmark.agents.model.capture import CaptureProxy
from rollmark.agents.model.endpoint import probe_endpoint, require_tools
from rollmark.agents.model.episode import play_with_model
from rollmark.agents.model.tools import EnvTools
from rollmark.envs.actions import Actions
from rollmark.envs.ends import End
from rollmark.envs.spec import EnvSpec, Json
from rollmark.errors import InfraError
from rollmark.trajectories.trajectory import Trajectory

Play = Callable[[Any, Trajectory], None]  # one episode on a session


@contextmanager
def model_play(model: str, url: str) -> Iterator[Callable[[EnvSpec, Json], Play]]:
    endpoint = probe_endpoint(url, model, evaluation=True)
    check_engine = cache(partial(require_tools, endpoint))

    def load(spec: EnvSpec, schema: Json) -> Play:
        if not spec.prompt.reply_as:
            check_engine()
        actions = Actions(spec, schema)

        def play(session: Any, trajectory: Trajectory) -> None:
            with closing(proxy.session(spec.max_steps)) as capture:
                env = EnvTools(spec, actions, session, trajectory)
                ending = play_with_model(env, capture, endpoint.model, env.opening())
            if ending.end is End.ENGINE_ERROR:
                raise InfraError(f"the model at {url} failed: {ending.error}")

        return play

    with closing(CaptureProxy(endpoint)) as proxy:
        yield load
