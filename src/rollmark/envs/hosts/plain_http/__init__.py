"""Internal: envs that have `/reset` and `/step` and no `/ws`, as in OpenEnv 0.1 and many FastAPI apps."""
