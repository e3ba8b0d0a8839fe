"""Internal: `rollmark serve`. A trainer's message takes this way, and its reply the way back:

1. `gateway.py` checks the request, and `session.py`, `mcp.py` or `stream.py` takes it.
2. `pool.py` gives the session a `channel.py` to a worker, or queues it. It replaces lost and hung workers.
3. `link.py` carries every channel of one worker. `nodes.py` makes links here, and `ray_nodes.py` on Ray.
4. `forker.py` has forked that worker, and `worker.py` hands the message to the env's own ASGI app. So OpenEnv
   writes every reply itself. An env that is not such an app is behind `relay.py`.
"""
