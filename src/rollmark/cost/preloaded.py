"""The fork server imports this, so that a new process has only the env itself to import."""

import gc

import rollmark.cost.process  # noqa: F401
from rollmark.envs.hosts.app_loader import import_openenv

import_openenv()
gc.freeze()
