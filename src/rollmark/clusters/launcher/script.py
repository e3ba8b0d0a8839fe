"""`node.py` as one script, for a node that has no Rollmark to import from."""

import inspect

from rollmark.clusters.launcher import authorized_keys, node
from rollmark.system import deadline, processes


def node_script() -> str:
    lines = ["import sys, types"]
    for module in (deadline, processes, authorized_keys):
        lines.append(f"module = sys.modules[{module.__name__!a}] = types.ModuleType({module.__name__!a})")
        lines.append(f"exec({inspect.getsource(module)!a}, vars(module))")
    return "\n".join([*lines, f"exec({inspect.getsource(node)!a})"])
