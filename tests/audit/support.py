from pathlib import Path

from benchmarks.audit_planted import FOLDER as PLANTED
from rollmark.envs.spec import load_spec

SHOP = Path(__file__).with_name("shop_env")


def shop(app="shop", **variables):
    return load_spec({"path": str(SHOP), "app": f"app:{app}", "env_vars": variables})


def planted_spec(folder, name, hole=1, more=""):
    (spec := folder / "env.yaml").write_text(
        f"path: {PLANTED}\napp: app:app\nenv_vars: {{PLANTED: {name}, HOLE: '{hole}'}}\n{more}"
    )
    return spec


def awkward(app="chores", accept=(), **variables):
    folder = str(SHOP.with_name("awkward_env"))
    accepted = dict.fromkeys(accept, "Known")
    return load_spec({"path": folder, "app": f"app:{app}", "env_vars": variables, "accept": accepted})
