import os
import subprocess
import sys

import pytest

from rollmark.rollout.resume.fingerprint import Fingerprint

HEAD = (
    "import contextlib, functools, dataclasses, enum, operator, random, pathlib, collections, numpy as np\n"
)
# Each is another policy for each N.
POLICIES = {
    "lambda": "policy = lambda seen: N",
    "closure": "def make(n): return lambda seen: n\npolicy = make(N)",
    "default": "def policy(seen, n=N): return n",
    "keyword": "def policy(seen, *, n=N): return n",
    "global": "n = N\ndef policy(seen): return [n for _ in seen]",
    "helper": "def helper(n): return helper(n - 1) if n else N\ndef policy(seen): return helper(1)",
    "partial": "policy = functools.partial(operator.add, N)",
    "library's closure": "policy = contextlib.contextmanager(lambda seen: N)",
    "object": "class P:\n def __call__(p, seen): return p.n\npolicy = p = P(); p.n = N; p.me = p",
    "method": "class P:\n def act(self, seen): return self.n\none = P(); one.n = N; policy = one.act",
    "class": "class Base:\n @property\n def n(self): return N\nclass policy(Base): pass",
    "static": "class policy:\n @staticmethod\n def act(seen): return N",
    "dataclass": "@dataclasses.dataclass(slots=True)\nclass P:\n n: int = 0\npolicy = P(N)",
    "enum": "class Move(enum.Enum):\n a = 1\n b = 2\nmove = Move(N)\npolicy = lambda seen: move",
    "array": "w = np.zeros(5000); w[2500] = N\npolicy = lambda seen: w",
    "set": "names = {'l', 'r', 'u', 'd', 'N'}\npolicy = lambda seen: seen in {'a', 'b', 'c'} or names",
    "table": "q = collections.defaultdict(float, a=N)\npolicy = lambda seen: q",
    "path": "file = pathlib.Path('N.onnx')\npolicy = lambda seen: file",
    "random": "from random import choice\ng = np.random.default_rng()\npolicy = lambda _: (choice, g, N)",
}
DIGESTS = f"""
def digests(number, before=""):
    found = {{}}
    for name, code in {POLICIES!r}.items():
        exec({HEAD!r} + before + code.replace("N", str(number)), variables := {{"__name__": "__main__"}})
        found[name] = Fingerprint(variables["policy"]).digest
    return found
"""
exec(DIGESTS, helpers := {"Fingerprint": Fingerprint})
digests = helpers["digests"]


def test_policies_that_differ_in_any_code_or_value_are_told_apart():
    first, second = digests(1), digests(2)
    assert [name for name in POLICIES if first[name] == second[name]] == []


@pytest.mark.integration  # it imports Ray again
def test_the_same_policy_is_recognised_in_another_process_and_an_edited_script():
    code = (
        f"from {Fingerprint.__module__} import Fingerprint\n{DIGESTS}\nprint(digests(1, 'unused = 3\\n\\n'))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], env={**os.environ, "PYTHONHASHSEED": "7"})
    assert eval(printed) == digests(1)


@pytest.mark.slow
def test_a_torch_module_counts_by_its_weights():
    import torch

    def digest(seed, dtype=torch.float32):
        torch.manual_seed(seed)
        network = torch.nn.Sequential(torch.nn.Linear(4, 2), torch.nn.BatchNorm1d(2)).to(dtype)
        return Fingerprint(lambda seen: network(seen)).digest

    assert digest(0) == digest(0)
    assert len({digest(0), digest(1), digest(0, torch.bfloat16), digest(1, torch.bfloat16)}) == 4
