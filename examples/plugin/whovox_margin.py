"""Once this package is installed, `--set decide.use=margin` picks its stage."""

from typing import Annotated

from whovox.stages.base import option
from whovox.stages.decide import Decider, naming


class Margin(Decider):
    """Names the best candidate only when they are well ahead of the next."""

    class Config(Decider.Config, frozen=True):
        lead: Annotated[float, option("how far ahead the best score must be", ge=0)] = 2.0

    def decide(self, ranking, verdict):
        best, *others = verdict.candidates
        return naming(verdict, best, all(best.score - other.score >= self.config.lead for other in others))
