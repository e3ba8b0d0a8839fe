import pytest

from rollmark.agents.harbor.install import PYTHON_VARIABLE, harbor_python
from rollmark.clusters.connect import ray_driver
from tests.support import REPOSITORY

KEY = "sk-the-users-own-key"


@pytest.fixture(scope="package")
def cluster():
    """A Ray cluster that has Harbor, and the user's key in its environment. Commands attach to it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(PYTHON_VARIABLE, str(harbor_python(REPOSITORY / ".tools")))
        patch.setenv("OPENAI_API_KEY", KEY)
        with ray_driver():
            yield
