"""`rollmark audit`: searches an env for its best scores, its crashes and the holes in its reward.

`run.py` reads top to bottom. The env lives only in `workers`, each of which is a process in a sandbox. All
play is a job: a plain function whose first argument is the worker's `PlanPlayer`.
"""
