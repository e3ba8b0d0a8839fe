"""CPU a step on the serving side, with 2 KB observations: the gateway and its workers, against uvicorn.

The clients offer compression, as OpenEnv's does. A second stock figure is from clients that do not.
"""

import asyncio
from contextlib import ExitStack
from statistics import median

from gateway_support import HERE, ask, client, cpu_seconds, gateway, show_load, stock_server
from targets import Targets

SESSIONS, EPISODES, STEPS = 64, 12, 12


async def microseconds_a_step(url, process, compress):
    async def play(peer, episodes):
        for seed in range(episodes):
            await ask(peer, "reset", {"seed": seed})
            for _ in range(STEPS):
                assert len((await ask(peer, "step", {"command": "next"}))["observation"]["text"]) > 1900

    async with client() as session:
        peers = [await session.ws_connect(f"{url}/ws", compress=compress) for _ in range(SESSIONS)]
        await asyncio.gather(*(play(peer, 1) for peer in peers))
        before = cpu_seconds(process)
        await asyncio.gather(*(play(peer, EPISODES) for peer in peers))
        spent = cpu_seconds(process) - before
        await asyncio.gather(*(peer.close() for peer in peers))
    await asyncio.sleep(0.5)  # for the slots to be free
    return 1e6 * spent / (SESSIONS * EPISODES * (STEPS + 1))


if __name__ == "__main__":
    with Targets() as targets, ExitStack() as servers:
        spec = {"path": str(HERE / "text_env")}
        stock = servers.enter_context(stock_server(HERE / "text_env", "server.app:app"))
        sides = {
            "stock": (*stock, 15),
            "stock_uncompressed": (*stock, 0),
            "gateway": (*servers.enter_context(gateway(spec)), 15),
            "gateway_16_processes": (*servers.enter_context(gateway(spec, "--processes", 16)), 15),
            "gateway_2_processes": (*servers.enter_context(gateway(spec, "--processes", 2)), 15),
        }
        rounds = [
            {name: asyncio.run(microseconds_a_step(*side)) for name, side in sides.items()}
            for _ in targets.rounds(3)
        ]
        for name in sides:
            targets.show(name, median(one[name] for one in rounds), "µs")
        share = median(one["gateway"] / one["stock"] for one in rounds)
        targets.at_most("share_of_stock", share, 0.5, "×")
        show_load(targets)
