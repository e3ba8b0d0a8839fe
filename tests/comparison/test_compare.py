"""The command, on real repositories. Most clusters have no Ray; the last tests' do."""

import json
import os
import zipfile
from pathlib import Path

import pytest
import yaml

from rollmark.comparison.checkout_watch import place_naming
from rollmark.history.store.store import open_store
from rollmark.suite.plan import PlannedTest
from tests.comparison.support import project, reports, suite, verdicts
from tests.support import commit, git, rollmark, rollmark_json

pytestmark = pytest.mark.integration
ON_TOY = ("compare", "--base", "main", "--on", "toy", "--max-pairs", 3)
REPORTS_THE_ENV = (
    "python -c \"import my_env, rollmark; rollmark.report_metric('score', my_env.SCORE, direction='higher')\""
)


def test_a_worse_working_tree_fails_and_leaves_no_trace_in_the_checkout_or_the_history(toy, tmp_path):
    commit(folder := tmp_path / "repo", project(**{"reward": 10, "speed": 400, "<b>|x": 1}))
    (folder / "test.sh").write_text(reports(**{"reward": 1, "speed": 100, "<b>|x": 1}))
    summary = tmp_path / "summary.md"
    done = rollmark(*ON_TOY, "--json", cwd=folder, env={"GITHUB_STEP_SUMMARY": str(summary)})
    rows = json.loads(done.stdout)
    assert done.returncode == 1
    assert verdicts(rows) == [("t", "reward", "worse"), ("t", "speed", "worse"), ("t", "<b>|x", "same")]
    assert [rows[0][key] for key in ("change", "low", "high", "pairs")] == pytest.approx([-0.9] * 3 + [3])
    assert "t: 2 pairs, reward -90.0%, speed -75.0%" in done.stderr
    assert summary.read_text().startswith("## ❌ Worse than") and r"| &lt;b&gt;\|x |" in summary.read_text()
    assert "only one seed" in summary.read_text() and "    Rollmark-Accept: t:speed\n" in summary.read_text()
    assert git(folder, "status", "--porcelain") == "M test.sh"
    store = open_store(str(folder / ".rollmark"))
    assert (len(store.comparison_records()), list(store.runs_by_test())) == (6, [])
    assert rollmark("gate", cwd=folder).returncode != 0


def test_tests_that_fail_or_exist_on_one_side(toy, tmp_path):
    def tests(**scripts):
        return yaml.safe_dump([{"name": name, "run": {"script": line}} for name, line in scripts.items()])

    commit(tmp_path, {"release_tests.yaml": tests(breaks="true", removed="true")})
    git(tmp_path, "switch", "-c", "change")
    raises = "echo KeyError: 7; exit 1"
    commit(
        tmp_path, {"release_tests.yaml": tests(breaks=raises, new=reports(speed=1), new_and_failing="false")}
    )
    git(tmp_path, "switch", "main")
    done = rollmark(*ON_TOY, "--head", "change", "--max-pairs", 1, cwd=tmp_path)
    assert done.returncode == 1, done.stderr
    for said in (
        "breaks, the end of a failed run's log on the head:",
        "breaks: it fails in 1 of 1 run of the head, and 0 of the base: ",
        "KeyError: 7 (the script exited with code 1)",
        "new: it is new, and passed on the head",
        "removed: the head no longer has this test",
        ": 2 worse, 2 undecided.",
    ):
        assert said in done.stdout
    for flags, code in ((["removed"], 1), (["removed", "--accept", "removed"], 0), (["new"], 0)):
        assert rollmark(*ON_TOY, "--head", "change", *flags, cwd=tmp_path).returncode == code


def test_a_commit_says_that_a_change_is_meant_until_it_is_merged(toy, tmp_path):
    commit(tmp_path, project(speed=100, score=10), "Begin\n\nRollmark-Accept: t:score")
    git(tmp_path, "switch", "-c", "change")
    commit(
        tmp_path, project(speed=50, score=5), "Do more\r\n\r\nrollmark-accept: t:spe*\r\nRollmark-Accept: t"
    )
    rows = rollmark_json(*ON_TOY, cwd=tmp_path, exit_code=1)
    assert {row["metric"]: (row["accepted"], row["fails"]) for row in rows} == {
        "speed": (True, False),
        "score": (False, True),
    }
    done = rollmark(*ON_TOY, "--accept", "t:score", cwd=tmp_path)
    assert (done.returncode, "worse, accepted" in done.stdout) == (0, True)


@pytest.mark.parametrize(
    ("old", "new", "verdict", "said"),
    [
        ({"test.sh": reports(speed=2)}, {"test.sh": reports(speed=2)}, "same", ""),
        (
            {"speed.sh": reports(speed=4)},
            {"test.sh": "sh speed.sh", "speed.sh": reports(speed=2)},
            "worse",
            "",
        ),
        ({"README": ""}, {"test.sh": reports(speed=2)}, "undecided", "test.sh, which the base lacks"),
        ({"test.sh": "false"}, {"test.sh": "true"}, "undecided", "cannot pass the suite that it borrowed"),
    ],
)
def test_a_base_from_before_the_suite_runs_todays(toy, tmp_path, old, new, verdict, said):
    commit(tmp_path, {".gitignore": ".rollmark/", **old})
    for name, text in {"release_tests.yaml": suite(), **new}.items():
        (tmp_path / name).write_text(text)
    [row] = rollmark_json(*ON_TOY, cwd=tmp_path, exit_code=int(verdict != "same"))
    assert (row["verdict"], said in (row["note"] or "")) == (verdict, True)


def test_a_change_that_could_not_show_is_not_called_the_same(toy, tmp_path):
    files = {"release_tests.yaml": suite(cluster={"compute_template": "c.yaml"})}
    commit(tmp_path, project(speed=2) | files | {"c.yaml": "head_node: {instance_type: m5.xlarge}"})
    (tmp_path / "c.yaml").write_text("head_node: {instance_type: m5.large}")
    [row] = rollmark_json(*ON_TOY, cwd=tmp_path, exit_code=1)
    assert (row["verdict"], "compute template" in row["note"]) == ("undecided", True)


@pytest.mark.parametrize(
    ("way", "verdict"), [('cd "$WORKSPACE"', "worse"), ('cd "$(cat path)"', "undecided")]
)
def test_a_script_that_goes_to_the_checkout_never_passes_for_the_base(toy, tmp_path, way, verdict):
    folder, script = tmp_path / "repo", f"{way} && sh speed.sh"
    (tmp_path / "link").symlink_to(folder)
    commit(
        folder, project() | {"test.sh": script, "speed.sh": reports(speed=100), "path": f"{tmp_path}/link"}
    )
    (folder / "speed.sh").write_text(reports(speed=50))
    [row] = rollmark_json(*ON_TOY, cwd=folder, exit_code=1, env={"WORKSPACE": str(folder)})
    assert row["verdict"] == verdict
    assert verdict == "worse" or "it read speed.sh in the checkout" in row["note"]


def test_the_path_is_looked_for_where_reads_cannot_be_seen(tmp_path, monkeypatch):
    monkeypatch.setenv("MINE", "/work/mine")
    (tmp_path / "bench.sh").write_text("cd $MINE/src")
    test = PlannedTest("t", "sh bench.sh", 60, tmp_path)
    assert [place_naming(Path(one), test) for one in ("/work/mine", "/work/min")] == ["bench.sh", None]


@pytest.mark.parametrize("how", ["on the path", "editable", "copied"])
def test_each_side_imports_its_own_code_though_the_project_is_installed(toy, tmp_path, how, monkeypatch):
    folder, site = tmp_path / "repo", tmp_path / "site"
    commit(
        folder, {"release_tests.yaml": suite(script=REPORTS_THE_ENV), "src/my_env/__init__.py": "SCORE = 10"}
    )
    (folder / "src/my_env/__init__.py").write_text("SCORE = 5")
    (info := site / "my_env-1.dist-info").mkdir(parents=True)
    if how != "on the path":
        (info / "top_level.txt").write_text("my_env\n")
        (info / "direct_url.json").write_text(
            json.dumps({"url": folder.as_uri(), "dir_info": {"editable": how == "editable"}})
        )
    if how == "editable":
        (site / "my_env").symlink_to(folder / "src/my_env")
    elif how == "copied":
        (site / "my_env.py").write_text("SCORE = 7")
    monkeypatch.setenv("PYTHONPATH", str(folder / "src" if how == "on the path" else site), prepend=":")
    [row] = rollmark_json(*ON_TOY, cwd=folder, exit_code=1)
    assert (row["base"], row["head"]) == (10, 5)


def write_wheel(folder, score):
    with zipfile.ZipFile(folder / "my_env-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("my_env.py", f"SCORE = {score}")
        wheel.writestr("my_env-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: my_env\nVersion: 1\n")
        wheel.writestr(
            "my_env-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr("my_env-1.dist-info/RECORD", "")


def project_with_wheels(folder):
    keys = {"cluster": {"byod": {"pip": ["pyyaml", "./my_env-1-py3-none-any.whl"]}}}
    write_wheel(folder, 10)
    commit(folder, {"release_tests.yaml": suite(script=REPORTS_THE_ENV, **keys)})
    write_wheel(folder, 5)


def test_a_head_whose_packages_cannot_be_installed_is_worse(toy, tmp_path):
    commit(tmp_path, project(speed=1))
    (tmp_path / "release_tests.yaml").write_text(
        suite(cluster={"byod": {"pip": ["./missing-1-py3-none-any.whl"]}})
    )
    rows = rollmark_json(*ON_TOY, "--max-pairs", 1, cwd=tmp_path, exit_code=1, env={"UV_OFFLINE": "1"})
    assert (rows[0]["verdict"], "cannot be installed" in rows[0]["note"]) == ("worse", True)


def test_each_side_gets_its_own_packages(toy, tmp_path):
    project_with_wheels(tmp_path)
    (no_pip := tmp_path / ".git" / "no-pip").mkdir()
    (no_pip / "pip.py").write_text("raise SystemExit('No module named pip')")
    path = os.pathsep.join([str(no_pip), os.environ["PYTHONPATH"]])
    [row] = rollmark_json(*ON_TOY, cwd=tmp_path, exit_code=1, env={"UV_OFFLINE": "1", "PYTHONPATH": path})
    assert (row["base"], row["head"]) == (10, 5)


@pytest.mark.slow
def test_each_side_gets_its_own_packages_on_a_real_local_cluster(tmp_path):
    project_with_wheels(tmp_path)
    [row] = rollmark_json("compare", "--base", "main", cwd=tmp_path, exit_code=1, env={"UV_OFFLINE": "1"})
    assert (row["base"], row["head"], row["pairs"]) == (10, 5, 3)


@pytest.mark.slow
def test_each_side_gets_its_own_packages_on_somebody_elses_cluster(tmp_path):
    from rollmark.clusters import registry

    project_with_wheels(tmp_path)
    (tmp_path / "one.yaml").write_text("head_node: {instance_type: m5.large}")
    cluster = registry.recall(rollmark_json("cluster", "up", "one.yaml", cwd=tmp_path)["name"])
    try:
        on, token = cluster.details["dashboard_url"], {"RAY_AUTH_TOKEN": cluster.token}
        [row] = rollmark_json(
            "compare", "--base", "main", "--on", on, cwd=tmp_path, exit_code=1, env=token, timeout=580
        )
    finally:
        rollmark("cluster", "down", cluster.name)
    assert (row["base"], row["head"]) == (10, 5)


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("--base mian", 2, "no commit 'mian'"),
        ("--base main tt", 2, "did you mean 't'"),
        ("--base main --on http://127.0.0.1:9", 3, "were not compared: t"),
    ],
)
def test_what_cannot_be_compared_is_an_error(tmp_path, arguments, code, message):
    commit(tmp_path, project(speed=1))
    done = rollmark("compare", *arguments.split(), cwd=tmp_path)
    assert (done.returncode, message in done.stderr) == (code, True), done.stderr
