"""The evaluation bench, as `whovox evaluate` and researchers' scripts use it. See docs/evaluation.md."""

from whovox.runners.batch import Workers
from whovox.runners.evaluation.corpora import read_corpus, read_trial_list
from whovox.runners.evaluation.protocol import Clip, Protocol, Trial, draw_trials
from whovox.runners.evaluation.results import Estimate, Result
from whovox.runners.evaluation.run import evaluate

__all__ = [
    "Clip",
    "Estimate",
    "Protocol",
    "Result",
    "Trial",
    "Workers",
    "draw_trials",
    "evaluate",
    "read_corpus",
    "read_trial_list",
]
