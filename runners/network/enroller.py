"""Enrols what a terminal sent, on a thread of its own so that no verdict waits for it."""

import io
import logging
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing

import numpy as np

from whovox.bus.messages import AnyMessage
from whovox.models.errors import WhovoxError
from whovox.models.gallery import Sample
from whovox.runners import enrolment
from whovox.runners.enrolment import Enrolment
from whovox.runners.plan import Plan

log = logging.getLogger(__name__)


class Enroller:
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)

    def submit(self, plan: Plan, speaker: str, terminal: str, stream: list[AnyMessage]) -> Future[Enrolment]:
        return self._thread.submit(_enrol, plan, speaker, terminal, stream)


def _enrol(plan: Plan, speaker: str, terminal: str, stream: list[AnyMessage]) -> Enrolment:
    """The same stream gives the same sample, so sending it again after a fault adds nothing twice."""
    assembly, features = plan.assemble(), io.BytesIO()
    [speech] = assembly.hear(stream, slots=()).values()
    if speech.seconds < enrolment.LEAST_SAMPLE_S:
        raise WhovoxError("there was no speech to enrol")
    np.savez_compressed(features, frames=speech.frames, mask=speech.mask)
    sample = Sample(terminal, features.getvalue(), front_end=assembly.frames.front_end, speech_s=speech.seconds)
    with closing(assembly.context.speakers):
        result = enrolment.store(assembly, speaker, enrolment.modelled(assembly, [(sample, speech)], {}))
    if result.samples:
        log.info("%s has enrolled %s: %.1f s of speech", terminal, result.speaker, result.speech_s)
    return result
