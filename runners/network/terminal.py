"""A terminal: capture to quantize here, and the rest on a server."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import closing

import msgspec

from whovox.bus.loop import Loop
from whovox.bus.messages import AnyMessage, Close, Open, Verdict
from whovox.models.errors import UsageError, WhovoxError
from whovox.runners.assembly import SERVER, TERMINAL, Assembly
from whovox.runners.dictation import until_enough
from whovox.runners.enrolment import Enrolment
from whovox.runners.hub import GRACE_S, Hub
from whovox.runners.interrupts import Interrupts
from whovox.runners.network.keys import KeyFile
from whovox.runners.network.ledger import Ledger
from whovox.runners.network.uplink import Uplink
from whovox.runners.outcomes import Outcomes
from whovox.runners.pipeline import Pipeline
from whovox.runners.plan import Plan
from whovox.stages.registry import SLOTS, is_file_stage


def plan_for(key: KeyFile, source: str, realtime: bool, settings: Sequence[str]) -> Plan:
    """The server's slots are left empty, so their stages are never imported."""
    if stray := [each for each in settings if each.partition(".")[0] in SERVER]:
        raise UsageError(f"{stray[0]} is for the server to set")
    tables = {slot: dict(key.front_end.get(slot, {})) if slot in TERMINAL else {} for slot in SLOTS}
    named_here = {each.partition("=")[0].strip() for each in settings}
    for slot, table in tables.items():
        if is_file_stage(use := str(table.get("use"))) and f"{slot}.use" not in named_here:
            raise UsageError(f"a key cannot name code to run, as this one does ({use}): add --set {slot}.use=...")
    pipeline = Pipeline(key.name, tables).changed(settings)
    return Plan.for_source(Assembly(pipeline), source, realtime, until="quantize")


def identify(
    plan: Plan, name: str | None, server: str, key: KeyFile, hold_s: float, report: Callable[[Verdict], None]
) -> None:
    """Until the source has ended and the server has answered everything."""
    ledger, outcomes, give_up_at = Ledger(hold_s), Outcomes(), math.inf

    def deliver(messages: list[AnyMessage]) -> None:
        for verdict in outcomes.of(messages):
            report(verdict)
        hub.tell_source(messages)

    def finished() -> bool:
        nonlocal give_up_at
        if interrupts.requested:
            give_up_at = min(give_up_at, time.monotonic() + GRACE_S)
        return not len(ledger) or (not uplink.dialer.connected and time.monotonic() > give_up_at)

    with Interrupts() as interrupts, Hub(plan, name, lambda messages: uplink.put(messages)) as hub:
        uplink = Uplink(hub.loop, server, key.credentials, plan.output(), ledger, deliver)
        hub.has_room = ledger.has_room
        try:
            hub.run(interrupts, finished)
        finally:
            uplink.dialer.close()
            deliver(ledger.unanswered())
    if ledger.unanswered():
        raise WhovoxError(f"{server} could not be reached")


def enrol(plan: Plan, server: str, key: KeyFile, speaker: str) -> Enrolment:
    """Send the source's speech until there is enough. Nobody is asked to speak before the server has answered."""
    if not plan.capture or plan.capture.slot != "capture":
        raise UsageError("enrolling takes audio, not a recorded tap of a later slot")
    assembly, loop, ledger, streams = plan.assemble(), Loop(), Ledger(math.inf, speaker), 0
    chain, source = assembly.chain(TERMINAL), assembly.source(plan.capture.location)

    def deliver(messages: list[AnyMessage]) -> None:
        for message in messages:
            if isinstance(message, Close) and message.error:
                raise WhovoxError(message.error)

    uplink = Uplink(loop, server, key.credentials, plan.output(), ledger, deliver)
    with closing(uplink.dialer):
        while not uplink.dialer.connected:
            loop.turn()
        with Interrupts() as interrupts:
            for message in until_enough(assembly, interrupts.until_requested(plan.capture.read(source))):
                if (streams := streams + isinstance(message, Open)) > 1:
                    raise WhovoxError("the source has several parties: pick one with --set capture.channel=N")
                uplink.put(chain.feed(message))
                loop.turn(wait=False)
        while len(ledger):
            loop.turn()
    if uplink.enrolled is None:
        raise WhovoxError("there was no audio to enrol")
    return msgspec.convert(uplink.enrolled.result, Enrolment)
