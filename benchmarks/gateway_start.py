"""64 sessions of an env that admits one: the gateway against 64 stock servers, until each has been reset.

The stock servers take about 10 GB and some minutes. `--sessions` compares fewer, which favours them.
"""

import argparse
import asyncio
import time
from contextlib import ExitStack

from gateway_support import HERE, adder, ask, client, cpu_seconds, gateway, megabytes, show_load, stock_server
from targets import Targets


async def costs(urls, processes, began):
    async with client() as session:
        peers = await asyncio.gather(*(session.ws_connect(f"{url}/ws") for url in urls))
        for seed, peer in enumerate(peers):
            assert (await ask(peer, "reset", {"seed": seed}))["observation"]["seed"] == seed
        seconds = time.monotonic() - began
        return seconds, sum(map(cpu_seconds, processes)), sum(map(megabytes, processes))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--sessions", type=int, default=64)
    with Targets(parser) as targets:
        sessions, began = targets.options.sessions, time.monotonic()
        with gateway(adder("lone"), "--sessions", sessions) as (url, process):
            ours = asyncio.run(costs([url] * sessions, [process], began))
        with ExitStack() as servers:
            began = time.monotonic()
            started = [
                servers.enter_context(stock_server(HERE / "gateway_env", "apps:lone"))
                for _ in range(sessions)
            ]
            theirs = asyncio.run(costs(*zip(*started, strict=True), began))
        for name, unit, our, their in zip(
            ("time", "cpu", "memory"), ("s", "s", "MB"), ours, theirs, strict=True
        ):
            targets.show(f"{name}/gateway", our, unit)
            targets.show(f"{name}/stock", their, unit)
            targets.at_most(f"{name}/share_of_stock", our / their, 0.25, "×")
        show_load(targets)
