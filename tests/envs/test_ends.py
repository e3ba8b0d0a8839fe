import subprocess
import sys

from rollmark.agents.rows import Ending
from rollmark.envs.ends import RETRIED, End
from tests.support import REPOSITORY


def test_ends_need_only_the_standard_library():
    subprocess.run(
        [sys.executable, "-S", "-c", "import rollmark.envs.ends"], cwd=REPOSITORY / "src", check=True
    )


def test_stored_files_spell_each_end_as_they_always_have():
    parquet = ["done", "max_steps", "invalid_action", "env_error", "timeout", "lost"]
    rows = ["completed", "max_turns", "invalid_action", "env_error", "env_error", "lost"]
    assert [Ending(End(end)).status for end in parquet] == rows
    only_in_rows = {Ending(end).status: end in RETRIED for end in End if end not in parquet}
    assert only_in_rows == {
        **dict.fromkeys(["context_overflow", "agent_timeout", "gave_up", "invalid", "unsupported"], False),
        **dict.fromkeys(["engine_error", "sandbox_error", "verifier_error", "agent_error"], True),
    }
    assert [end for end in parquet if end in RETRIED] == ["env_error", "timeout", "lost"]
