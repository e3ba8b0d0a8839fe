"""A notebook whose actions are calls of MCP tools. A call that finds a note earns 1."""

from fastmcp import FastMCP
from openenv.core.env_server import (
    CallToolAction,
    CallToolObservation,
    MCPEnvironment,
    Observation,
    State,
    create_app,
)


class Notebook(MCPEnvironment):
    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self):
        server, self.notes = FastMCP("notebook"), []

        @server.tool
        def write(text: str) -> int:
            self.notes.append(text)
            return len(self.notes)

        @server.tool
        def search(word: str) -> list[str]:
            return [note for note in self.notes if word in note]

        super().__init__(server)

    def reset(self, seed=None, episode_id=None, **kwargs):
        self.notes.clear()
        return Observation()

    async def step_async(self, action, timeout_s=None, **kwargs):
        observation = await super().step_async(action, timeout_s, **kwargs)
        observation.reward = float(action.tool_name == "search" and bool(self.notes))
        return observation

    def _step_impl(self, action, timeout_s=None, **kwargs):
        return Observation()

    @property
    def state(self):
        return State()


app = create_app(Notebook, CallToolAction, CallToolObservation, max_concurrent_envs=64)
