import pytest

from rollmark.envs.reported_errors import failed_step, reported_error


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


@pytest.mark.parametrize(
    ("observation", "error"),
    [
        ({"error": "no key"}, "no key"),
        ({"stderr": "julia: not found", "exit_code": 127}, "julia: not found"),
        ({"result": {"success": False, "exception": "NameError"}}, "NameError"),
        ({"content": "[ERROR] no network"}, "[ERROR] no network"),
        ({"compilation_error": "no GPU"}, "no GPU"),
        ({"success": False, "message": "The command failed", "error": ""}, "The command failed"),
        ({"success": False, "message": "Keep going"}, None),
        ({"stderr": "a warning", "exit_code": 0}, None),
        ({"success": False, "last_action_error": "", "log": "12:00 error: disk full"}, None),
    ],
)
def test_how_envs_say_that_a_step_failed(observation, error):
    assert failed_step({"observation": observation}) == error
