import pytest

from rollmark.envs.hosts.server import ServerHost
from tests.envs.support import quirky


@pytest.fixture(scope="package")
def url():
    """A server of six sessions, for tests that leave it healthy."""
    with ServerHost(quirky()) as host:
        yield host.first_server().url
