import codecs
import pickle
import shutil

import pytest

from rollmark.envs.spec import load_spec
from rollmark.errors import UsageError
from tests.support import REPOSITORY

SPEC = """\
name: café
path: my env
tasks: [{task_id: easy}, {task_id: hard, seed: 5}]
max_steps: "12"
step_timeout: 2m
score: {from: observation.grade, reduce: last}
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "my env" / "server").mkdir(parents=True)
    (tmp_path / "my env" / "server" / "app.py").touch()
    return tmp_path / "my env"


def written(folder, text):
    (path := folder.parent / "env.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


@pytest.mark.parametrize(
    "data",
    [
        SPEC.encode(),
        codecs.BOM_UTF8 + SPEC.replace("\n", "\r\n").encode(),
        SPEC.encode("utf-16"),
        SPEC.encode("cp1252"),
    ],
    ids=["plain", "bom-crlf", "utf-16", "cp1252"],
)
def test_a_spec_reads_the_same_however_it_was_saved(folder, data):
    spec = load_spec(written(folder, data))
    assert (spec.name, spec.folder, spec.max_steps) == ("café", folder, 12)
    assert (spec.step_timeout, spec.reset_timeout, spec.score.reduce) == (120, 240, "last")
    assert [spec.reset_arguments(episode, 100) for episode in (0, 1, 2)] == [
        {"seed": 100, "task_id": "easy"},
        {"seed": 5, "task_id": "hard"},
        {"seed": 102, "task_id": "easy"},
    ]


def test_the_manifest_fills_in_what_the_spec_leaves_out(folder):
    (folder / "openenv.yaml").write_text("name: ops\napp: main:api\nmax_steps: 7\ntasks: [{id: a, level: 1}]")
    bare = load_spec(folder)
    assert (bare.name, bare.app, bare.max_steps, bare.tasks) == ("ops", "main:api", 7, [{"task_id": "a"}])
    assert load_spec(folder / "openenv.yaml") == bare
    assert load_spec(written(folder, SPEC)).max_steps == 12


@pytest.mark.parametrize("url", ["http://h:8/", "ws://h:8/ws", "http://h:8"])
def test_spellings_of_one_address(url):
    assert load_spec(url).url == "http://h:8"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path: my env\nmax_step: 3", "env.yaml:2: unknown key 'max_step'; did you mean 'max_steps'"),
        ("path: my env\nscore: {reduce: lats}", "env.yaml:2: .*did you mean 'last'"),
        ("path: my env\nscore: {from: final_score}", "env.yaml:2: .*observation.final_score"),
        ("name: x\npath: nowhere", "env.yaml:2: no such folder"),
        ("path: my env\nurl: http://h", "exactly one of path, url, gym, image and space"),
        ("image: --privileged", "env.yaml:1: .*not an image"),
        ("image: e\nrequirements: uv.lock", "brings its own packages"),
        ("space: echo", "OWNER/NAME"),
        ("path: my env\nheaders: {A: b}", "headers is for url and space"),
        ("url: ftp://h", "not a server's address"),
        ("url: http://h:port", "env.yaml:1"),
        ("path: my env\napp: server.app", "MODULE:NAME"),
        ("path: my env\nactions: [up, down]", "env.yaml:2: actions.0: expected a mapping"),
        ("path: my env\ntasks: [{seed: 99999999999999999999999}]", "seed must be below"),
        ("path: $NO_SUCH_PLACE", "env.yaml:1: set the variable NO_SUCH_PLACE"),
        ("path: .", "no OpenEnv app"),
        ("", "expected a mapping"),
    ],
)
def test_a_bad_spec_is_refused_with_its_place(folder, text, message):
    with pytest.raises(UsageError, match=message):
        load_spec(written(folder, text))


def test_a_missing_env_suggests_its_neighbour(folder):
    with pytest.raises(UsageError, match="did you mean 'my env'"):
        load_spec("my_env", folder.parent)


def test_a_spec_finds_its_folder_in_another_copy_of_the_working_folder(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sent = pickle.dumps(load_spec("my env"))
    shutil.move(folder, tmp_path / "node" / "my env")
    monkeypatch.chdir(tmp_path / "node")
    assert pickle.loads(sent).folder == tmp_path / "node" / "my env"


@pytest.mark.parametrize(
    ("file", "variable"), [("releaseops", "RELEASEOPS"), ("github_issue_triage", "GITHUB_ISSUE_TRIAGE")]
)
def test_the_shipped_specs_take_a_folder_or_a_url(folder, monkeypatch, file, variable):
    monkeypatch.setenv(variable, str(folder))
    assert load_spec(REPOSITORY / "envs" / f"{file}.yaml").folder == folder
    monkeypatch.setenv(variable, "http://127.0.0.1:8000")
    assert load_spec(REPOSITORY / "envs" / f"{file}.yaml").url == "http://127.0.0.1:8000"


def test_an_image_or_a_space_is_an_env_of_its_own_or_the_value_of_a_variable(monkeypatch):
    image = load_spec("docker:registry.example:5000/team/echo-env:1.2")
    assert (image.image, image.name, image.url) == (
        "registry.example:5000/team/echo-env:1.2",
        "echo-env",
        None,
    )
    space = load_spec("hf:Team/echo_env")
    assert (space.space, space.url) == ("Team/echo_env", "https://team-echo-env.hf.space")
    assert "`space: Team/echo_env`" in space.how_to_add("mask: legal")
    monkeypatch.setenv("WHERE", "docker://echo")
    assert load_spec({"path": "$WHERE"}).image == "echo"


@pytest.mark.parametrize(
    "key", ["env_vars", "headers", "kwargs", "requirements", "tasks", "score", "actions", "observe"]
)
def test_an_empty_key_means_none(folder, key):
    assert load_spec(written(folder, f"path: my env\n{key}:\n")).identity() == load_spec(folder).identity()


def test_the_identity_holds_a_new_key_only_if_it_is_used_and_never_a_header():
    bare = load_spec("http://h").identity()
    assert (
        " ".join(bare)
        == "path url gym app kwargs requirements env_vars tasks max_steps score actions observe"
    )
    spec = load_spec({"url": "http://h", "headers": {"Authorization": "$s3cret"}, "start_timeout": "9m"})
    assert spec.identity() == bare and "s3cret" not in repr(spec)
    assert load_spec({"url": "http://h", "split": "test"}).identity() == {**bare, "split": "test"}


def test_a_pickle_that_lacks_newer_keys_gets_their_defaults():
    spec, old = load_spec("gym:CartPole-v1"), load_spec("gym:CartPole-v1")
    for key in ("image", "space", "headers", "split", "start_timeout", "mask"):
        del old.__dict__[key]
    assert pickle.loads(pickle.dumps(old)) == spec


def test_an_image_file_is_found_from_its_spec_and_may_move(folder, monkeypatch):
    spec = load_spec(written(folder, "image: images/echo.sif"))
    assert (spec.name, spec.image_file) == ("echo", folder.parent / "images" / "echo.sif")
    assert spec.identity() == load_spec("/elsewhere/echo.sif").identity()
    assert load_spec("docker:team/echo:1").image_file is None
    monkeypatch.setenv("WHERE", "docker:echo")
    shared = load_spec({"path": "$WHERE", "app": "a:b", "requirements": "uv.lock"})
    assert shared == load_spec({"image": "$WHERE"})


@pytest.mark.parametrize(("written", "seed"), [("3", 3), ('"3"', 3), ("3.0", 3), ('"abc"', "abc")])
def test_a_tasks_seed_is_the_same_number_however_it_was_saved(tmp_path, written, seed):
    (tmp_path / "tasks.jsonl").write_text(f'{{"seed": {written}}}\n')
    for tasks in ("tasks.jsonl", f"[{{seed: {written}}}]"):
        (tmp_path / "env.yaml").write_text(f"gym: CartPole-v1\ntasks: {tasks}")
        assert repr(load_spec(tmp_path / "env.yaml").reset_arguments(0, 0)) == repr({"seed": seed})


def test_a_variable_that_cannot_be_filled_in_is_named(monkeypatch, capsys):
    monkeypatch.setenv("IS_SET", "1")
    load_spec({"gym": "CartPole-v1", "env_vars": {"A": "$IS_SET", "B": "${NOT_SET}", "C": "$5"}}).variables()
    said = capsys.readouterr().err
    assert said == "note: env_vars: NOT_SET is not set here, so the env's B is not filled in\n"
