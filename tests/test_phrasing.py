import json
import subprocess

from hypothesis import given, settings
from hypothesis import strategies as st

from rollmark.phrasing import amount, command_line, count, one_line
from tests.support import rollmark


def test_only_one_of_a_thing_is_singular():
    counted = [count(number, "CPU") for number in (0, 1, 1.0, 0.5, 1024.0)]
    assert counted == ["0 CPUs", "1 CPU", "1 CPU", "0.5 CPUs", "1,024 CPUs"]


@settings(max_examples=25, deadline=None)
@given(st.lists(st.text("a '\\$\n\x1b\x9b\u202eé"), min_size=1))
def test_a_shown_command_is_one_line_that_bash_reads_as_the_same_words(words):
    line = command_line(["printf", r"%s\0", *words])
    printed = subprocess.run(["bash", "-c", line], capture_output=True, env={"LC_ALL": "C.UTF-8"}).stdout
    assert one_line(line) == line and printed.decode().split("\0")[:-1] == words


def test_no_command_prints_a_names_control_codes(toy, tmp_path):
    name = "a\x1b[2J\x1b]0;title\x07\nFORGED"
    run = {"script": "false | cat", "strict": True}
    result = json.dumps({name: 1})
    measuring = {"script": f"echo '{result}' > $TEST_OUTPUT_JSON"}
    suite = [{"name": name, "run": run}, {"name": f"{name}2", "run": measuring}]
    (tmp_path / "release_tests.yaml").write_text(json.dumps(suite))
    summary = tmp_path / "summary.md"
    ran = rollmark("run", "--on", "toy", cwd=tmp_path, env={"GITHUB_STEP_SUMMARY": str(summary)})
    assert ran.returncode == 1 and "1 failed, 1 passed" in ran.stdout
    others = [rollmark(command, cwd=tmp_path) for command in ("list", "gate", "history")]
    for text in [summary.read_text(), *(done.stdout + done.stderr for done in (ran, *others))]:
        assert "\\x1b" in text
        assert not {"\x1b", "\x07"} & set(text) and "\nFORGED" not in text


def test_an_amount_is_written_out_and_its_unit_agrees_with_it():
    shown = [amount(4_592_512.0, "steps"), amount(1.0, "sessions"), amount(1, "ms"), amount(0.416666)]
    assert shown == ["4,592,512 steps", "1 session", "1 ms", "0.4167"]
