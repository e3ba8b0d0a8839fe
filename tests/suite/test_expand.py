import math

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from rollmark.errors import UsageError
from rollmark.files.yaml_file import parse_yaml
from rollmark.suite.expand import expand


def test_defaults_reach_later_entries_and_variations_merge_over_their_base(suite_of):
    suite = suite_of("""
        - {name: early, run: {script: a}}
        - name: DEFAULTS
          team: rl
          run: &limits {timeout: 2h}
        - name: train
          run: {<<: *limits, script: b}
          variations:
            - __suffix__: aws
            - {__suffix__: py 3.12, team: null, run: {timeout: "60"}}
    """).check()
    seen = [(test.full.name, test.full.entry.team, test.full.entry.run.timeout) for test in suite.tests]
    assert seen == [("early", None, 1800), ("train.aws", "rl", 7200), ("train.py 3.12", None, 60)]


def test_a_matrix_varies_its_last_variable_fastest_and_keeps_the_spelling_of_numbers(suite_of):
    suite = suite_of("""
        - name: "{{size}}_py{{ python }}"
          python: "{{python}}"
          matrix:
            setup: {size: [s, m], python: [3.9, 3.10]}
            adjustments: [{with: {size: xl, python: 3.12}}]
          run: {script: "train --size={{size}}"}
          smoke_test: {run: {script: "quick {{size}}"}}
    """).check()
    assert [test.full.name for test in suite.tests] == [
        "s_py3.9",
        "s_py3.10",
        "m_py3.9",
        "m_py3.10",
        "xl_py3.12",
    ]
    assert suite.tests[1].full.entry.python == "3.10"
    assert suite.tests[-1].smoke.command == "quick xl --smoke-test"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("variations: [{__suffix__: a}], matrix: {setup: {a: [1]}}", "never both"),
        ("variations: []", "at least one variation"),
        ("variations: [{team: x}]", "needs a '__suffix__'"),
        ("matrix: {setup: {a: []}}", "no combination"),
        ("matrix: {setup: {size: [1]}}, team: '{{sise}}'", "no value for {{sise}}; did you mean 'size'"),
        ("matrix: {setup: {a: &n [0,1,2,3,4,5,6,7,8,9], b: *n, c: *n, d: *n, e: *n}}", "limit is 10,000"),
        ("matrix: {setup: {a: [1, 2]}}", "duplicate test name 't'"),
    ],
)
def test_a_bad_expansion_is_explained(suite_of, keys, message):
    with pytest.raises(UsageError) as error:
        suite_of(f"- {{name: t, run: {{script: s}}, {keys}}}").check()
    assert message in str(error.value)
    assert str(error.value).startswith("suite.yaml:1: ")


@pytest.mark.parametrize(
    "keys",
    [
        f"run: {{args: [{'a,' * 300}]}}, matrix: {{setup: {{a: &n {list(range(100))}, b: *n}}}}",
        f"team: '{'{{a}}' * 1000}', matrix: {{setup: {{a: [{'x' * 100_000}]}}}}",
    ],
    ids=["copies", "substitutions"],
)
def test_a_small_file_that_stands_for_too_much_is_refused(suite_of, keys):
    with pytest.raises(UsageError, match=r"suite.yaml:1: the tests expand to more than the limit"):
        suite_of(f"- {{name: t, {keys}}}")


def test_the_edges_of_rays_schema_are_read(suite_of, plan_of):
    text = """
        - {name: DEFAULTS, run: {script: a, wait_for_nodes: {num_nodes: 5}}, artifacts: {log: a.log}}
        - name: t
          team: ""
          working_dir: ""
          repeated_run: 0
          artifacts: {log: }
          cluster: {autosuspend_mins: -1, byod: {pip: [null, a], runtime_env: [null, A=1=2, {B: 2}, C=]}}
          run: {timeout: -1, prepare: "", prepare_timeout: 0, wait_for_nodes: {num_nodes: 0}}
          matrix: {setup: {a: }, adjustments: [{with: {a: 1}}]}
    """
    [test], _ = plan_of(text)
    assert (test.repeats, test.wait_nodes, test.timeout, test.prepare, test.artifacts) == (
        1,
        1,
        86400,
        None,
        {},
    )
    assert (test.software.pip_packages, test.software.env_vars) == (("a",), {"A": "1=2", "B": "2", "C": ""})
    assert "suite.yaml:8: timeout: -1 means no limit to Ray" in next(suite_of(text).tests[0].full.warnings())


words = st.text("abcxyz .=", min_size=1, max_size=4)


@given(st.dictionaries(st.sampled_from("pqrs"), st.lists(words, min_size=1, max_size=3), min_size=1))
def test_a_matrix_gives_each_combination_once(setup):
    name = "|".join(f"{{{{{variable}}}}}" for variable in setup)
    entries = parse_yaml(yaml.safe_dump([{"name": name, "matrix": {"setup": setup}}]), "f")
    problems = []
    names = [test["name"] for test in expand(entries, "f", problems)]
    assert not problems
    assert len(names) == math.prod(map(len, setup.values()))
    assert len(set(names)) == math.prod(len(set(values)) for values in setup.values())
    for position, values in enumerate(setup.values()):
        assert {one.split("|")[position] for one in names} == set(values)
