import pytest

from rollmark.errors import UsageError
from rollmark.suite.loader import load_suite
from rollmark.suite.planner import make_plan

TEMPLATE = "head_node_type: {instance_type: m5.2xlarge}"


def test_both_spellings_give_the_same_plan(write, plan_of):
    write("work/app.yaml", "env_vars: {A: 1}\npython: {pip_packages: [six]}")
    write("compute_templates/t.yaml", TEMPLATE)
    [older], _ = plan_of("""
        - name: t
          local_dir: work
          cluster: {compute_template: t.yaml, app_config: app.yaml}
          app_env_vars: {B: true}
          artifacts: {out.jpg: /tmp/out.jpg}
          run: {script: s, use_connect: true}
    """)
    [newer], notes = plan_of("""
        - name: t
          working_dir: work
          cluster: {cluster_compute: t.yaml, cluster_env: app.yaml, byod: {runtime_env: [B=true]}}
          run: {script: s, type: client, artifact_path: /tmp/out.jpg}
    """)
    assert older == newer
    assert (newer.shape.minimum.cpus, newer.software.env_vars, notes) == (8, {"A": "1", "B": "true"}, [])


def test_the_working_folders_template_wins_and_two_slashes_mean_the_repository(write, tmp_path):
    (tmp_path / ".git").mkdir()
    write("doc/t.yaml", TEMPLATE)
    write("release/compute_templates/t.yaml", "head_node_type: {instance_type: m5.large}")
    entry = "- {name: t, working_dir: //doc, cluster: {cluster_compute: t.yaml}, run: {script: s}}"
    suite = load_suite(write("release/suite.yaml", entry))
    [test], _ = make_plan(suite, [suite.tests[0].full])
    assert (test.working_dir, test.shape.minimum.cpus) == (tmp_path / "doc", 8)


def test_every_problem_comes_at_once_with_its_line(write, plan_of):
    write("small.yaml", "region: x\nhead_node_type:\n  instance_type: m5.xlrage")
    with pytest.raises(UsageError) as error:
        plan_of("""
            - name: a
              run: {script: s, timeuot: 5}
              cluster: {compute_template: smal.yaml}
            - name: a
              team: x
              team: y
              cluster: {compute_template: small.yaml}
              run:
                script: s
                prepare: ray stop
            - name: b
              run: {script: s}
              smoke_test:
                run: {timeout: soon}
            - name: c
        """)
    expected = [
        "suite.yaml:6: duplicate key 'team', first given on line 5",
        "suite.yaml:4: duplicate test name 'a', first given on line 1",
        "suite.yaml:2: unknown key 'timeuot' in run; did you mean 'timeout'?",
        "suite.yaml:14: run.timeout: 'soon' is not a duration",
        "suite.yaml:15: missing key 'script' in run",
        "suite.yaml:3: compute_template: no file 'smal.yaml' in ./ or compute_templates/; did you mean 'sm",
        "suite.yaml:10: 'ray stop' is refused",
        "small.yaml:3: unknown instance type 'm5.xlrage'; did you mean 'm5.xlarge'?",
    ]
    assert [
        problem[: len(start)] for problem, start in zip(error.value.args, expected, strict=True)
    ] == expected


@pytest.mark.parametrize("line", ["a && ray  stop -f", "X=1 sudo /bin/ray stop", "bash -lc 'ray stop'"])
def test_ray_stop_is_refused_however_it_is_reached(plan_of, line):
    with pytest.raises(UsageError, match="'ray stop' is refused"):
        plan_of(f'- {{name: t, run: {{script: "{line}"}}}}')


def test_ray_stop_as_mere_words_is_allowed(plan_of):
    [test], _ = plan_of("- {name: t, run: {script: echo ray stop; xray stop}}")
    assert test.command == "echo ray stop; xray stop"


def test_keys_with_no_effect_are_noted_once(write, plan_of):
    write("t.yaml", f"cloud_id: x\n{TEMPLATE}")
    tests, notes = plan_of(
        """
        - {name: DEFAULTS, alert: x, cluster: {cluster_compute: t.yaml}}
        - {name: a, run: {script: s}, smoke_test: {cluster: {compute_template: gone.yaml}}}
        - {name: b, run: {script: s --smoke-test}}
        """,
        smoke=True,
    )
    inert = "alert, cloud_id, cluster.compute_template beside cluster.cluster_compute"
    assert notes == [f"these keys of Ray's have no effect here: {inert}"]
    assert [test.command for test in tests] == ["s --smoke-test"] * 2


@pytest.mark.parametrize(
    "keys",
    [
        'run: {script: "echo a\\0b"}',
        'run: {script: x, args: ["\\0"]}',
        'run: {script: x}, app_env_vars: {A: "\\0"}',
    ],
)
def test_what_no_program_can_be_given_is_refused_with_its_line(plan_of, keys):
    with pytest.raises(UsageError, match=r"suite.yaml:1: .* can hold the character '\\x00'"):
        plan_of(f"- {{name: t, {keys}}}")


def test_a_suites_secrets_reach_its_script(plan_of):
    [test], _ = plan_of("""
        - {name: DEFAULTS, secrets: {LICENCE: true, DB_PASSWORD: false}}
        - {name: t, run: {script: x}, secrets: {PIN: true}}
    """)
    assert test.software.env_vars == {"ROLLMARK_SECRETS": "LICENCE,-DB_PASSWORD,PIN"}
    [test], _ = plan_of("- {name: t, run: {script: x}, secrets: [PIN]}")
    assert test.software.env_vars == {"ROLLMARK_SECRETS": "PIN"}
    with pytest.raises(UsageError, match="the name of a variable"):
        plan_of("- {name: t, run: {script: x}, secrets: [$PIN]}")
