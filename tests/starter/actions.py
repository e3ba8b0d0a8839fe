"""Runs a workflow's job as GitHub's runner would: its conditions, expressions and `run:` steps."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import yaml

_WORD = re.compile(r"'[^']*'|&&|\|\||!=?|[a-zA-Z][\w.-]*\(?")
_OPERATORS = {"&&": " and ", "||": " or ", "!": " not "}
_STATUS = re.compile(r"(always|cancelled|failure|success)\(")


@dataclass
class Job:
    """`actions` stands in for `uses:` steps, by name. Each gets its inputs, and returns its outputs."""

    workspace: Path
    temp: Path
    context: dict  # by dotted name, such as `vars.ROLLMARK_TARGET`
    actions: dict = field(default_factory=dict)
    variables: dict = field(default_factory=dict)
    cancelled: bool = False
    failed: list = field(default_factory=list)  # each step's name, or else its id or action
    ran: list = field(default_factory=list)
    log: str = ""

    def __post_init__(self):
        self.temp.mkdir(parents=True, exist_ok=True)
        self.context = {"github.run_attempt": "1", "runner.temp": str(self.temp), **self.context}
        self.variables = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "RUNNER_TEMP": str(self.temp),
            "GITHUB_ENV": str(self.temp / "variables"),
            "GITHUB_STEP_SUMMARY": str(self.temp / "summary"),
            "GITHUB_ACTION_PATH": str(self.workspace / ".github/actions/rollmark"),
            **self.variables,
        }

    @property
    def summary(self):
        return (self.temp / "summary").read_text()

    def run(self, file, name):
        """Returns the job's outputs."""
        workflow = yaml.safe_load((self.workspace / ".github/workflows" / file).read_text())
        job = workflow["jobs"][name]
        self.variables |= self._filled(workflow.get("env", {}) | job.get("env", {}))
        for step in job["steps"]:
            self.step(workflow.get("defaults", {}).get("run", {}) | step)
        return self._filled(job.get("outputs", {}))

    def set_up(self, *names):
        """The steps of the set-up action whose names start so."""
        action = yaml.safe_load(Path(self.variables["GITHUB_ACTION_PATH"], "action.yml").read_text())
        for step in action["runs"]["steps"]:
            if step.get("name", "").startswith(names):
                self.step(step)
        return self

    def step(self, step):
        assert "continue-on-error" not in step
        condition = step.get("if", "true").strip().removeprefix("${{").removesuffix("}}")
        outcome = "skipped"
        if (_STATUS.search(condition) or not (self.failed or self.cancelled)) and self._value(condition):
            name = step.get("name") or step.get("id") or step.get("uses")
            outcome = "success" if (self._shell if "run" in step else self._action)(step) else "failure"
            self.ran.append(name)
            self.failed += [name] * (outcome == "failure")
        self.context[f"steps.{step.get('id')}.outcome"] = outcome

    def _shell(self, step):
        assert "${{" not in step["run"], "an expression in a script lets its value run as code"
        options = ["-eo", "pipefail"] if step.get("shell") == "bash" else ["-e"]
        done = subprocess.run(
            ["bash", *options, "-c", step["run"]],
            cwd=self.workspace,
            env=os.environ | self.variables | self._filled(step.get("env", {})),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.log += done.stdout
        if (exported := self.temp / "variables").exists():
            self.variables |= dict(line.split("=", 1) for line in exported.read_text().splitlines())
        return done.returncode == 0

    def _action(self, step):
        try:
            outputs = self.actions[step["uses"].partition("@")[0]](self._filled(step.get("with", {})))
        except ActionFailed as error:
            self.log += f"{error}\n"
            return False
        self.context |= {f"steps.{step.get('id')}.outputs.{key}": one for key, one in (outputs or {}).items()}
        return True

    def _filled(self, texts):
        def fill(text):
            return re.sub(r"\$\{\{(.*?)\}\}", lambda found: str(self._value(found[1])), str(text))

        return {name: fill(text) for name, text in texts.items()}

    def _value(self, expression):
        def in_python(found):
            word = found[0]
            is_name = word[0].isalpha() and not word.endswith("(")
            return (
                repr(word == "true" or self.context.get(word, "")) if is_name else _OPERATORS.get(word, word)
            )

        functions = {
            "always": lambda: True,
            "cancelled": lambda: self.cancelled,
            "endsWith": str.endswith,
            "format": str.format,
        }
        return eval(f"({_WORD.sub(in_python, expression)})", functions)


class ActionFailed(Exception):
    pass
