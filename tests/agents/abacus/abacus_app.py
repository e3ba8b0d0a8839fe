"""Two small OpenEnv apps: one takes actions, the other MCP tool calls."""

from fastmcp import FastMCP
from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app
from openenv.core.env_server.mcp_environment import MCPEnvironment
from openenv.core.env_server.mcp_types import CallToolAction, CallToolObservation


class Add(Action):
    amount: int


class Total(Observation):
    total: int
    goal: int


class Counting(Environment):
    """Reach the goal, which the seed sets. Adding 13 breaks it."""

    SUPPORTS_CONCURRENT_SESSIONS = True

    def reset(self, seed=None, episode_id=None, goal=None, cost=0, **_):
        self.total, self.goal, self.cost = 0, goal or 2 + (seed or 0) % 2, cost
        return Total(total=0, goal=self.goal)

    def step(self, action, **_):
        if action.amount == 13:
            raise RuntimeError("the beads fell off")
        self.total += action.amount
        reward = float(self.total == self.goal) - self.cost
        return Total(total=self.total, goal=self.goal, reward=reward, done=self.total >= self.goal)

    @property
    def state(self):
        return State()


class Doubling(MCPEnvironment):
    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self):
        server = FastMCP("doubling")

        @server.tool
        def double(number: int) -> int:
            """Twice the number."""
            return 2 * number

        super().__init__(server)

    def reset(self, seed=None, episode_id=None, **_):
        return Observation(metadata={"task": "double 21"})

    def _step_impl(self, action, **_):
        return Observation()

    @property
    def state(self):
        return State()


counting = create_fastapi_app(Counting, Add, Total, max_concurrent_envs=64)
doubling = create_fastapi_app(Doubling, CallToolAction, CallToolObservation, max_concurrent_envs=64)
