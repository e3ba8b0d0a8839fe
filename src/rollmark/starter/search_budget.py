"""How `init` searches an env."""

from dataclasses import dataclass

from rollmark.audit.report import Report
from rollmark.audit.run import Options, audit
from rollmark.audit.sandbox import Confinement
from rollmark.envs.spec import EnvSpec


@dataclass(frozen=True)
class SearchBudget:
    seconds: float = 30
    episodes: int | None = None  # in place of the seconds
    confinement: Confinement = Confinement.ALL

    def run(self, spec: EnvSpec) -> Report:
        return audit(spec, Options(self.seconds, self.episodes, confinement=self.confinement))
