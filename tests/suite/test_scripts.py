import json
import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollmark.errors import UsageError
from rollmark.suite.scripts import pitfalls, with_arguments


@pytest.fixture
def form_of(suite_of):
    def form(script, *, smoke=False, **run):
        [test] = suite_of(json.dumps([{"name": "t", "run": {"script": script, **run}}])).check().tests
        return test.smoke if smoke else test.full

    return form


@pytest.fixture
def bash(write, tmp_path):
    """`train` keeps its arguments in the file `got`."""
    write("train", '#!/bin/sh\nprintf "%s|" "$@" >> got\n').chmod(0o755)

    def run(line):
        variables = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
        return subprocess.run(["bash", "-c", line], env=variables, capture_output=True, input=b"").returncode

    return run


@pytest.mark.parametrize(
    "script",
    [
        "train # it's a comment",
        "train\n# --smoke-test is added\n\n",
        "train;",
        "train ; # done",
        "train \\\n",
        "train\\\n  2>&1",
        "train > log 2>&1",
        "train &> 'a # b'",
        "train | tee log",
        "train 2>&1 |\n  sed 's/|/#/' | tee -a \"$(echo 'a)b')\" > /dev/null # both",
        "train |& /usr/bin/tee log",
        "train > >(tee log)",
        "yes | train",
        "cat train | train | cat",
        "X=$(echo a | tr a b) Y=${X:-'}'} train",
        "cd . && train",
        "train | tee log\nexit ${PIPESTATUS[0]}",
        "train & pid=$!; wait $pid",
        "(cd . && train) 2>&1 | tee log",
        "{ true; train; } > log",
        "for seed in 1; do\n  train\ndone",
        "train <<'END'\nit's | not # code\nEND\n",
        "train <<-END | tee log\n\ttext\n\tEND",
        "cat > f <<END\ntrain\nEND\ntrain <<< text",
        "bash <<'END'\ntrain \"$@\"\nEND",
        "python3 <<END\nimport os, sys\nos.execvp('train', sys.argv)\nEND",
        'train "$@" && echo done',
        'if true; then train "$@"; else false; fi',
        'case a in\n  b|c) false;;\n  *) train "$@";;\nesac',
        'go() { train "$@"; }\ngo',
        "words=(a b); (( 1 > 0 )) && [[ a < b ]] && train",
    ],
)
def test_arguments_and_the_smoke_flag_reach_the_program(form_of, bash, tmp_path, script):
    form = form_of(script, args=["a b", "#"], smoke=True, strict=False)
    assert bash(form.command) == 0
    assert (tmp_path / "got").read_text() == "a b|#|--smoke-test|"
    assert list(form.warnings()) == []


@pytest.mark.parametrize(
    "script", ["a && b", "a\nb > log", "X=1 a 'b # c' d#e", "echo", "cd x &&", "cat log | grep", "a 'open"]
)
def test_where_appending_was_right_the_command_is_the_same(script):
    assert with_arguments(script, ["x"]) == (f"{script} x", "", False)


@pytest.mark.parametrize(
    ("script", "warning"),
    [
        ("train && echo done", "--smoke-test: given to `echo done`, and not to `train`"),
        ("train || true", "given to `true`"),
        ("train | tee log | my_formatter", "given to `my_formatter`, and not to `train`"),
        ("bash -c 'train'", "passes no argument on"),
        ("if true; then train; fi", "ends in a branch"),
        ("train &", "nothing waits for `train`"),
        ("train & wait", "a bare `wait` passes"),
        ("# train", "only comments"),
        ("train \\ --fast", "continues no line"),
    ],
)
def test_what_may_not_be_meant_gets_a_warning(form_of, script, warning):
    warnings = list(form_of(script, smoke=True, strict=True).warnings())
    assert any(warning in one and one.startswith("suite.yaml:1: ") for one in warnings), warnings


def test_arguments_that_have_no_place_are_refused(form_of):
    with pytest.raises(UsageError, match=r'args: the script ends in a branch.*write "\$@"'):
        form_of("if true; then train; fi", args=["x"])


@pytest.mark.parametrize("key", ["script", "prepare"])
@pytest.mark.parametrize(
    "line",
    [
        "false\ntrue",
        "false; true",
        "false; echo $?",
        "false | cat; exit $?",
        "X=$(false)\ntrue",
        "env X=1 false\ntrue",
        "false | tee log",
        "set -e\nfalse | cat",
        "set -o pipefail\nfalse\ntrue",
        "(true; false) | cat",
        "for n in 1 2; do [ $n = 2 ]; done",
        "if true; then false; fi\ntrue",
    ],
)
def test_any_failure_fails_the_step_unless_it_opts_out(plan_of, bash, key, line):
    for keys, code in (({}, 1), ({"strict": False}, 0)):
        [test], _ = plan_of(json.dumps([{"name": "t", "run": {"script": "true", key: line, **keys}}]))
        assert bash(test.for_bash(test.command if key == "script" else test.prepare)) == code


@pytest.mark.parametrize(
    "script",
    [
        "a && b",
        "export X=1\necho 'a; b | c'\nY=2\na",
        "set -euo pipefail\na | b\nc",
        "a || exit 1\nb",
        "a; code=$?; exit $code",
        "a | b; exit ${PIPESTATUS[0]}",
        "server &\na",
        "if a; then b; else c; fi",
        "case $X in a) b;; *) c;; esac",
        "python - <<END\nimport a\nb()\nEND",
    ],
)
def test_a_sound_script_gets_no_warning(script):
    assert list(pitfalls(script)) == []


def test_strict_holds_for_the_app_configs_commands(plan_of, write):
    write("app.yaml", "post_build_cmds: [fetch | sh]")
    suite = "- {name: t, cluster: {app_config: app.yaml}, run: {script: a, strict: %s}}"
    assert plan_of(suite % "false")[0][0].software.post_build_cmds == ("fetch | sh",)
    [test], notes = plan_of(suite % "null")
    assert (test.software.post_build_cmds, notes) == (("set -eo pipefail; fetch | sh",), [])


PIECES = [*" \n\t\xa0;&|()<>{}#$'\"`\\=a", "<<", "if ", "for ", "case ", "done", "esac", "function ", "tee"]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_text_is_only_added_to(script):
    placed = with_arguments(script, ["MARK"])
    assert placed.script.replace(" MARK", "") == script
    assert placed.is_left_out != ("MARK" in placed.script)
    list(pitfalls(script))
