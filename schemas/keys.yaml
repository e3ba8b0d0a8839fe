# What each key means, by the model that reads it. `make schemas` puts these into the JSON Schemas and into
# docs/reference/. Keys that are spellings of one another share an entry, as in `new, old: TEXT`.

Entry:
  name: The test's name. It may be any text, and must be unique after expansion.
  frequency: When the test is due. A `disabled` test runs only when it is named exactly.
  team: A label in the record.
  group: A label in the record.
  stable: An unstable test's failure still makes `run` exit with 1, but does not change the gate's verdict.
  hardware: A name for the class of hardware, so that a series goes on when the CPU model or the cluster's size varies.
  working_dir, local_dir: The folder that the script runs in, relative to the suite. A leading `//` is the repository's root. By default it is the suite's folder.
  python: The Python version of a cluster that Rollmark launches elsewhere. By default it is this machine's.
  cluster: The test's nodes and software.
  app_env_vars: An older spelling of `cluster.byod.runtime_env`.
  run: What the test runs.
  repeated_run: How many times the test runs, which is at least once. Each run has its own record.
  artifacts: Maps a name to a file or folder to keep. A folder is zipped. One that this attempt did not write is noted, and not kept.
  secrets: More variables whose values are masked. In a mapping, `false` exempts a variable.
  metrics: Maps a metric's name, or a glob, to its rules. The test fails if an entry matches no metric.
  smoke_test: Keys that are merged over the test in a smoke run.
  variations: A list of overlays. Each makes a test named `NAME.SUFFIX`, from its key `__suffix__`.
  matrix: Makes a test for each combination of values. `{{variable}}` is replaced in every string.
Variation:
  __suffix__: What is added to the test's name.
ClusterBlock:
  compute_template, cluster_compute: A compute template. It is looked for in the working folder, and then in `compute_templates/`. Without one, a test gets one node of four CPUs.
  app_config, cluster_env: An app config. It is looked for in the same places.
  app_env_vars: An older spelling of `byod.runtime_env`.
  byod: Additions to the app config.
  ray_version: The Ray of a cluster that Rollmark launches elsewhere, as a version or as a wheel's URL or path. By default it is this machine's.
Byod:
  pip: More packages to install.
  runtime_env: More variables, as a mapping or as a list of `K=V`. A bare `K` copies the runner's value.
RunBlock:
  script: The shell command to run.
  args: Arguments that are quoted and given to the script's last command, or put in place of `"$@"`.
  strict: The script and `prepare` fail as soon as any of their commands fails, also within a pipe. With `false`, only the last command counts.
  experiments: The experiment files that a script of your own trains, so that a dry run can show them.
  timeout: The time that the script may take.
  prepare: A shell command that runs first. Whatever it starts in the background lives until the script ends.
  prepare_timeout: The time that `prepare` may take. By default it is the script's timeout.
  wait_for_nodes: The nodes to wait for before the script starts. By default they are the template's minimum.
  build_timeout: The time allowed for installing the job's packages.
  session_timeout: The time allowed for launching a remote cluster. A local one has five minutes.
  long_running: The test passes by reaching its timeout with a fresh heartbeat.
  time_key: The key of the heartbeat in the script's result.
  max_update_delay: The age at which a heartbeat is stale. By default it is 300 seconds, or half the timeout if that is less.
  num_retries: How many more attempts follow a failure or a timeout. A pass on one of them is marked as flaky.
  use_connect: The script runs on this machine, in the working folder itself, with a Ray Client address in `RAY_ADDRESS`.
  type: The value `client` means `use_connect`. Other values have no effect.
  results: A second path at which the script may write its result.
  artifact_path: One file or folder to keep.
  artifacts: The same as the test's `artifacts`.
NodeWait:
  num_nodes: How many nodes, including the head. With 0, the test waits for no worker.
  timeout: How long to wait for them.
MetricBlock:
  unit: The unit that is shown after the value.
  direction: Which way is better. Only a metric with a direction raises alarms.
  min_change: The smallest change that matters, written as `5%` or `0.05`. By default it is 1%, but 5% in `compare` for a metric with noise.
  min: The test fails if the metric is below this.
  max: The test fails if the metric is above this.
Matrix:
  setup: Maps each variable to a list of its values.
  adjustments: A list of further combinations.
Adjustment:
  with: Maps each variable to its value.

Template:
  head_node_type, head_node: The head node. It takes the same keys as a group of workers, and is always one node.
  worker_node_types, worker_nodes: A list of groups of workers.
  max_workers: The most workers in the whole cluster.
  region: The AWS region.
  allowed_azs, zones: The availability zones that may be used.
  idle_termination_minutes: When the autoscaler removes an idle node. A local cluster does so after 5 seconds.
ProviderExtras:
  aws, advanced_instance_config, advanced_configurations_json, aws_advanced_configurations, aws_advanced_configurations_json: Arguments for EC2's `RunInstances`.
  backends: Maps a back end's name to the keys that only it reads, such as Slurm's partition.
NodeType:
  name: The group's name.
  instance_type: A machine type of EC2 or GCE, or one of Azure's without GPUs. The node's CPUs and GPUs follow from it.
  resources: The `CPU`, `GPU` and custom resources that Ray is told of. They win over the instance type's. For a pod, it also takes `limits` and `requests`.
  labels: Ray's labels for the node.
  min_workers, min_nodes: The nodes that the group starts with. By default there are none.
  max_workers, max_nodes: The nodes that the group may grow to. By default that is the template's `max_workers`, or 10.
  use_spot: Use spot instances.
  market_type: Either kind of spot means `use_spot`.

AppConfig:
  base_image: The container image in which Ray runs, or on AWS a machine image as `ami-…`.
  env_vars: Variables for the test's job.
  debian_packages: Packages to install with apt.
  python: Python packages to install.
  post_build_cmds: Shell commands that each node runs before Ray starts.
  privileged: Run the containers on AWS and Kubernetes as privileged ones. A test needs that if it makes sandboxes of its own, as bubblewrap does.
PythonPackages:
  pip_packages: Lines for pip.
  conda_packages: Packages for conda.

EnvSpec:
  name: The name that messages use. By default it is the env's own.
  path: An OpenEnv folder, relative to the spec. With `$NAME`, that variable gives a folder or a URL.
  url: The address of a running server.
  gym: The id of a Gymnasium env, or `MODULE:ID` to import the module that registers it.
  image: A container image that serves the env, or a file for Apptainer.
  space: A Hugging Face Space, as `OWNER/NAME`.
  headers: HTTP headers for a URL or a Space. `$NAME` is filled in on the node, and is never stored.
  app: The app that uvicorn would serve, as `MODULE:NAME`. Unless you write it, Rollmark looks for it in the folder.
  kwargs: Arguments for `gymnasium.make`.
  requirements: A file such as `uv.lock`, or lines for pip. The env then gets an interpreter of its own.
  env_vars: Variables for the env. `$NAME` is filled in on the node, and is never stored.
  tasks: A list of arguments for reset, or a JSON Lines file of them, such as `export --tasks` writes. Episodes take them in turn. By default they come from `openenv.yaml`.
  split: Take the tasks from this split of the env's task API.
  max_steps: The step at which an episode is cut off. `openenv.yaml` may set it, and a `gym` env keeps its own limit.
  step_timeout: The time that one step may take.
  reset_timeout: The time that creating and resetting the env may take. Unless you write it, it is twice `step_timeout`, and at least 30 seconds.
  start_timeout: The time that a server may take to import, start or wake.
  score: How an episode is scored.
  actions: The list of actions that learners and the random policy choose from. By default they come from the env's schema.
  sample_actions: Actions for random play, learners and the audit, where `actions` is not given. A language model is not shown them.
  observe: The fields that a learner sees, where `a.b` is a nested field. By default it sees every number and enum.
  mask: The field that says which actions are legal, or `false` for none. By default it is a field with a usual name.
  prompt: What a language model is told and shown, and how its reply is read.
  accept: Findings of `rollmark audit` that do not fail it. Each id maps to the reason.
Prompt:
  system: The system prompt, in place of Rollmark's.
  hide: Fields of the observation that a model does not see, where `a.b` is a nested field. `reward` hides the reward.
  show_metadata: The keys of `metadata` that a model sees. By default it sees none.
  reply_as: The field of the action that a reply in plain text fills, without any `<think>` block. The model is then offered no tool.
Score:
  from: A path into a step's reply, such as `reward`, `reward.total`, `observation.final_score` or `metadata.points`. `reward.*` adds up the parts of a reward.
  reduce: How the values of the steps become one score.

ExperimentFields:
  env: An ENV, with paths relative to this file, or an env spec written in place.
  run: The algorithm. It is `PPO`, `APPO`, `IMPALA`, `DQN` or `SAC`, or offline `BC`, `MARWIL`, `CQL` or `IQL`.
  config: Attributes of that algorithm's RLlib config. `model` holds the module's config, and `env_config` the arguments of a `gym:` env.
  stop: The measures at which a trial ends. It needs one of `time_total_s`, `timesteps_total` and `training_iteration`.
  pass_criteria: The least value of each measure. A trial also ends once it meets them all. With none, the experiment is only measured.
  frameworks: A key of Ray's. It must include `torch`.
  seeds: How many seeds train, counting up from `config.seed` or 0. The most is 100.
  placement: Where the env runs. By default it is embedded where that can work.
  smoke_test: Keys that are merged over the experiment in a smoke run. `{}` selects it as it is.

AgentConfig:
  entrypoint, domain, description, value, datasets: NeMo Gym's catalogue reads these. They have no effect here.
  concurrency: How many trials run at once across the cluster.
  harbor_datasets: Maps an alias to a dataset.
  harbor_agent_name: One of Harbor's agents. By default it is `terminus-2`.
  harbor_agent_import_path: An agent of your own, which wins over the name. It is looked for in the working folder, beside the config and on `PYTHONPATH`.
  harbor_agent_kwargs: Arguments for the agent. Keys that are not listed here are passed on too.
  harbor_environment_type: The sandbox. By default it is `bubblewrap`.
  harbor_environment_import_path: A sandbox of your own. NeMo Gym's own two classes stand for `terminus-2` and `singularity`.
  harbor_environment_kwargs: Arguments for the sandbox. Keys that are not listed here are passed on too.
  model_server: NeMo Gym's model server.
  harbor_agent_override_timeout: Replaces the task's timeout for the agent.
  harbor_agent_max_timeout: A cap on the agent's timeout. An agent with no timeout to cap is stopped after six hours.
  harbor_verifier_override_timeout: Replaces the task's timeout for the verifier.
  harbor_verifier_max_timeout: A cap on the verifier's timeout.
  harbor_timeout_multiplier: Multiplies both timeouts, after their caps.
  harbor_jobs_dir: Where Harbor logs each attempt, on the node that ran it. By default, and in place of a `/path/to/…` placeholder, it is `OUT/jobs`.
  harbor_no_delete: With `false`, Harbor may delete an image after its trial.
  reward_key: The entry of a verifier's `reward.json` that is the reward. By default it is the only one, or else `reward`.
Dataset:
  local_dataset_path: A folder of tasks. A relative path starts at the working folder, or else beside the config.
  dataset_name: A dataset in a registry. Write either this or `local_dataset_path`.
  dataset_version: That dataset's version.
  registry_path: A registry file of your own.
  workdir: The folder in the sandbox where the agent works.
AgentKwargs:
  max_turns: The most model calls in a trial, including truncated replies and summaries. By default it is 200.
  temperature: The temperature to sample at.
  collect_rollout_details: With `false`, the run is an evaluation, as with `--evaluation`.
  model_info: What Harbor is told of the model.
ModelInfo:
  max_input_tokens, max_output_tokens, input_cost_per_token, output_cost_per_token: These are passed on to Harbor.
EnvironmentKwargs:
  workdir: The agent's folder, for datasets that have no `workdir`. It wins over the task's own.
  singularity_image_cache_dir: Where Singularity keeps its images.
ModelServer:
  type: It has no effect here.
  name: The model's name, if nothing else settles that.
