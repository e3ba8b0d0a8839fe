"""The forms are those of public envs."""

import pytest

from rollmark.envs.spec import load_spec
from rollmark.errors import UsageError

APP = "app = FastAPI()\n"
OPENENV = "from openenv.core.env_server import (\n    Action,\n    create_app,\n)\n" + APP
INNER = "class Simulator:\n def reset(self, task): ...\n"


@pytest.fixture
def spec_of(tmp_path):
    def load(manifest, files=None, **keys):
        for name, text in {"openenv.yaml": manifest, **(files or {"server/app.py": APP})}.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        return load_spec({"path": str(tmp_path), **keys})

    return load


@pytest.mark.parametrize(
    "manifest",
    [
        "app: web.serve:app",
        "app: web/serve.py",
        "app: ./web/serve.py:app",
        "app: web.serve",
        "entrypoint: web.serve:app",
        "entry_point: python -m web.serve",
        "runtime: {app: web/serve.py, port: 7860}",
        "app: {port: 8000, startup_command: uvicorn web.serve:app --host 0.0.0.0}",
        "server: {command: [uvicorn, 'web.serve:app']}",
        "environment: {entry_point: 'game:Game'}\nserver: web.serve:app",
    ],
)
def test_ways_to_name_the_app(spec_of, manifest):
    assert spec_of(manifest, {"web/serve.py": APP, "game.py": APP, "main.py": APP}).app == "web.serve:app"


def test_the_app_that_the_image_serves_comes_before_a_usual_one_that_is_not_openenvs(spec_of):
    files = {"web/serve.py": APP, "Dockerfile": 'CMD ["uvicorn", "web.serve:app"]'}
    real = "from openenv.core.env_server import create_app\napp = create_app()"
    assert spec_of("", files | {"server/app.py": real}).app == "server.app:app"
    files["server/app.py"] = "app = FastAPI()"
    assert spec_of("", files).app == "web.serve:app"
    assert spec_of("app: server/app.py", files).app == "server.app:app"
    assert spec_of("", files | {"Dockerfile": "CMD uvicorn envs.maze.server.app:app"}).app == "server.app:app"
    assert spec_of("", files | {"Dockerfile": "CMD python web/serve.py"}).app == "server.app:app"


def test_an_app_that_the_manifest_does_not_name(spec_of):
    with pytest.raises(UsageError, match="no OpenEnv app"):
        spec_of("entry_point: game:Game", {"game.py": "class Game: ...", "main.py": "print()"})
    assert spec_of("", {"main.py": APP, "server/app.py": "def main(): ..."}).app == "main:app"
    dockerfile = 'CMD ["uvicorn", "web.serve:api", "--port", "7860"]'
    assert spec_of("", {"web/serve.py": "api = FastAPI()", "Dockerfile": dockerfile}).app == "web.serve:api"
    assert spec_of("", {"server/app.py": "from main import app", "Dockerfile": ""}).app == "server.app:app"


@pytest.mark.parametrize(
    ("manifest", "ids"),
    [
        ("tasks: [easy, hard]", ["easy", "hard"]),
        ("tasks: [{name: easy}, {name: hard}]", ["easy", "hard"]),
        ("tasks: [{task_id: 1, name: One}, {task_id: 2, name: Two}]", [1, 2]),
        ("tasks: {easy: {max_steps: 3}, hard: }", ["easy", "hard"]),
        ("tasks: {easy: {id: task_1}}", ["task_1"]),
        ("environment: {tasks: [{id: easy}]}", ["easy"]),
        ("tasks: [{name: Quiet the Room}, {name: Hold}]", []),
        ("tasks: [{id: easy}, {difficulty: hard}]", []),
        ("tasks: {count: 3, file: tasks.json}", []),
        ("tasks: 3", []),
        ("- a list", []),
    ],
)
def test_ways_to_list_tasks(spec_of, manifest, ids):
    assert spec_of(manifest).tasks == [{"task_id": one} for one in ids]


@pytest.mark.parametrize(
    ("source", "argument"),
    [
        (OPENENV + "class Game:\n def reset(self, seed=None, task_name='a'): ...", "task_name"),
        (OPENENV + 'class Game:\n def reset(self, **kwargs): kwargs.get("task")', "task"),
        (OPENENV + "class Game:\n def reset(self, task=None, task_id=None): ...", "task_id"),
        (OPENENV + "class Remote(EnvClient):\n def reset(self, task): ...", "task_id"),
        (OPENENV + INNER + "class Game(Environment):\n def reset(self, seed): ...", "task_id"),
        (OPENENV + INNER + "class Game(Environment[A, B]):\n def reset(self, **given): ...", "task"),
        (APP + "class ResetRequest:\n task: str\nclass Game:\n def reset(self, task_id): ...", "task"),
        (APP + "@app.post('/reset')\nasync def begin(task: str = 'a'): ...", "task"),
        (APP + "class ResetRequest:\n task: int = 1", "task_id"),
        (APP + "def reset(: not Python", "task_id"),
    ],
)
def test_a_task_is_sent_under_the_name_that_reset_takes(spec_of, source, argument):
    assert spec_of("tasks: [{id: easy}]", {"server/app.py": source}).tasks == [{argument: "easy"}]


@pytest.mark.parametrize("steps", ["unlimited", "{easy: 5}", "0", "true"])
def test_a_step_limit_that_is_no_count_is_passed_over(spec_of, steps):
    assert spec_of(f"max_steps: {steps}").max_steps == 1000


def test_a_broken_manifest_is_refused_unless_the_spec_has_the_tasks(spec_of):
    with pytest.raises(UsageError, match=r"openenv\.yaml:1: not valid YAML.*a spec that has `tasks`"):
        spec_of("description: a: b")
    assert spec_of("description: a: b", tasks=[]).app == "server.app:app"
