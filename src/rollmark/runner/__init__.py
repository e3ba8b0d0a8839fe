"""Internal: a plan and a cluster become records. One test goes through these steps:

1. `snapshot.py` takes its folder from the working tree, or from any commit without touching the checkout.
2. `runner.py` writes a draft record of every selected test into a locked journal. Whoever finds a journal
   unlocked stores its drafts, or reattaches to its jobs.
3. `pool.py` hands out a cluster: the last test's if it is alike and healthy, else a new one within limits.
4. `attempt.py` waits for nodes, uploads the working folder under a name of its own, and submits a job. Ray
   would let jobs with equal folders share one, and with it each other's files.
5. The job is `node/wrapper.py`. It runs the steps against their deadlines, and adopts and ends their orphans,
   so that all this holds without a runner.
6. The wrapper writes its state, the log, the result and the artifacts under the node's log folder. Ray's API
   serves that folder, so one port is enough and no disk is shared.
7. `judge.py` decides the status. The record is written once, and never changed.
8. If detached actors or placement groups are left, a second job removes them.
"""
