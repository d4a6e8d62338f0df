"""A whole scoring stage. Try it with `--set identify.use=examples/mean_voice.py:MeanVoice`."""

import numpy as np

from whovox.stages.identify import Identifier


class MeanVoice(Identifier):
    """How likely the test's mean cepstrum is under one Gaussian for each speaker."""

    def enroll(self, speech):
        cepstra = speech.vectors("static")
        return {"mean": cepstra.mean(axis=0), "spread": cepstra.std(axis=0)}

    def score(self, speech, models):
        mean = speech.vectors("static").mean(axis=0)
        return [-np.linalg.norm((mean - model["mean"]) / model["spread"]) for model in models]
