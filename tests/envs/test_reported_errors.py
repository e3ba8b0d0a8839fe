import pytest

from rollmark.envs.reported_errors import reported_error


@pytest.mark.parametrize(
    ("observation", "error"),
    [
        ({"metadata": {"status": "error", "error": "no key"}}, "no key"),
        ({"metadata": {"status": "error", "message": "Setup failed."}}, "Setup failed."),
        ({"success": False, "error_message": "no key"}, "no key"),
        ({"info": {"errors": ["no key"]}}, "['no key']"),
        ({"status": "FAILED"}, "{'status': 'FAILED'}"),
        ({"error": None, "errors": [], "metadata": {"error": "", "status": "ready"}}, None),
        ({"error": 0.25, "info": "error"}, None),
    ],
)
def test_where_envs_put_their_errors(observation, error):
    assert reported_error({"observation": observation}) == error
