"""Runs a plan from its source to verdicts, in seven processes or in one."""

import logging
from collections.abc import Callable
from contextlib import closing

from whovox.bus.messages import AnyMessage, Close, Verdict
from whovox.runners.interrupts import Interrupts
from whovox.runners.outcomes import Outcomes
from whovox.runners.plan import Capture, Plan
from whovox.runners.progress import AudioProgress, track_audio
from whovox.runners.running import DEFAULT_NAME

Report = Callable[[Verdict], None]

log = logging.getLogger(__name__)


def in_processes(plan: Plan, capture: Capture, name: str | None, report: Report) -> None:
    from whovox.runners.hub import Hub

    outcomes, progress = Outcomes(), AudioProgress(lambda: plan.assemble().source(capture.location).duration())

    def deliver(messages: list[AnyMessage]) -> None:
        for verdict in outcomes.of(messages):
            report(verdict)

    with Interrupts() as interrupts, closing(progress), Hub(plan, name, deliver, progress.see) as hub:
        if hub.name not in (name, DEFAULT_NAME):
            log.info("Another pipeline is running, so this one is named %s", hub.name)
        hub.run(interrupts)


def in_this_process(plan: Plan, capture: Capture, report: Report) -> None:
    assembly, outcomes = plan.assemble(), Outcomes()
    source, slots = assembly.source(capture.location), list(plan.inputs)
    with Interrupts() as interrupts:
        for slot, format in plan.inputs.items():
            assembly.host(slot).prepare(format)
        captured = track_audio(interrupts.until_requested(capture.read(source)), source.duration)
        for message in assembly.chain(slots).run(captured):
            for verdict in outcomes.of([message]):
                report(verdict)
            if isinstance(message, Verdict | Close):
                source.hear(message)
            if isinstance(message, Close) and message.error and not capture.serves:
                interrupts.requested = True
