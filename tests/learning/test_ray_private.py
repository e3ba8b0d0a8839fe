import inspect

import pytest


@pytest.mark.integration
def test_learners_still_meet_through_the_function_that_we_replace():
    from ray.train.torch import config

    assert "init_method" in inspect.signature(config._setup_torch_process_group).parameters
    assert "_setup_torch_process_group" in inspect.getsource(config._TorchBackend.on_start)
