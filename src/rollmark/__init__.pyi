from rollmark.agents.model.trainer_sessions import SessionFactory as SessionFactory
from rollmark.agents.model.trl_environment import EnvironmentFactory as EnvironmentFactory
from rollmark.clusters.connect import ray_driver as ray_driver
from rollmark.clusters.waiting import wait_for_nodes as wait_for_nodes
from rollmark.driver import RolloutPool as RolloutPool
from rollmark.driver import run_rollout as run_rollout
from rollmark.envs.gym.env import make_env as make_env
from rollmark.envs.gym.vector_env import make_vector_env as make_vector_env
from rollmark.envs.open_env import EnvError as EnvError
from rollmark.envs.open_env import open_env as open_env
from rollmark.errors import InfraError as InfraError
from rollmark.errors import RollmarkError as RollmarkError
from rollmark.errors import UsageError as UsageError
from rollmark.history.frame import load_history as load_history
from rollmark.metrics import report_metric as report_metric
from rollmark.metrics import report_note as report_note
from rollmark.metrics import report_skip as report_skip
from rollmark.rollout.extras import record_extras as record_extras
from rollmark.script import scripted_model as scripted_model
from rollmark.script import suite_script as suite_script

__version__: str
