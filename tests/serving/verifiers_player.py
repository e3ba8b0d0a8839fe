"""Runs verifiers' own OpenEnv taskset and episode loop against a URL. A script stands in for the model."""

import asyncio
import json
import sys
from contextlib import asynccontextmanager
from types import SimpleNamespace

from verifiers.v1.tasksets.openenv import OpenEnvConfig, OpenEnvEnv, OpenEnvTaskset


class Player:
    def __init__(self):
        self.trace, self.rewards = self, {}

    @asynccontextmanager
    async def interaction(self, task):
        yield self

    async def turn(self, payload):
        assert json.loads(payload)["action_schema"]["required"] == ["move"]
        return SimpleNamespace(terminated=False, last_reply="right")

    def record_reward(self, name, value):
        self.rewards[name] = value


async def play(task):
    player = Player()
    await OpenEnvEnv.run(None, task, SimpleNamespace(player=player))
    return player.rewards["openenv_reward"]


async def main(url):
    config = OpenEnvConfig(base_url=url, resets=[{"start": start} for start in range(3)] * 4)
    print(json.dumps(await asyncio.gather(*map(play, OpenEnvTaskset(config).load()))))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
