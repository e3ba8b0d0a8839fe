import pytest

from rollmark.clusters.targets import Target
from rollmark.errors import UsageError
from rollmark.runner.limits import Limits, check_cluster
from rollmark.runner.troubles import check_images
from rollmark.suite.learning_files import stages_in
from rollmark.suite.plan import PlannedTest
from rollmark.suite.shape import Software


@pytest.fixture
def planned(tmp_path):
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/env.yaml").write_text("image: maze:1")
    (tmp_path / "tests/ppo.yaml").write_text("ppo: {env: env.yaml}")
    (tmp_path / "tests/inline.yaml").write_text("ppo: {env: {image: 'maze:1'}}")
    (tmp_path / "folder.yaml").write_text("path: maze")

    def plan(command, **software):
        experiments = stages_in(command, tmp_path)
        return PlannedTest("t", command, 60, tmp_path, software=Software(**software), experiments=experiments)

    return plan


@pytest.mark.parametrize("kind", ["aws", "kubernetes"])
@pytest.mark.parametrize(
    "command",
    [
        "rollmark rollout docker:maze:1 --episodes=8 >out",
        "true && python -m rollmark check 'tests/env.yaml'",
        "rollmark audit tests/env.yaml --episodes 100",
        "rollmark serve docker:maze:1 & python train.py",
        "rollmark learn tests/ppo.yaml",
        "rollmark --debug learn tests/ppo.yaml",
        "rollmark learn tests/inline.yaml",
    ],
)
def test_an_image_is_refused_before_a_launch_where_nodes_are_containers(planned, kind, command):
    with pytest.raises(UsageError, match=f"t plays the image maze:1, and nodes on {kind} are containers"):
        check_cluster([planned(command)], Target(kind), Limits())


def test_an_image_passes_where_it_can_start(planned):
    command, aws = "rollmark check tests/env.yaml", Target("aws").backend
    check_images(planned(command), Target("ssh").backend)
    check_images(planned(command, base_image="ami-1"), aws)
    check_images(planned(command, privileged=True, debian_packages=("podman",)), aws)
    check_images(planned("rollmark check folder.yaml; rollmark check missing.yaml"), aws)
    with pytest.raises(UsageError):
        check_images(planned(command, privileged=True), aws)
