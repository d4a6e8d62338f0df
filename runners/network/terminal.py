"""A terminal: capture to quantize here, and the rest on a server."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any

from whovox.bus.link import SEGMENT_FRAMES
from whovox.bus.messages import AnyMessage, Block, Close, Open, Packet, Verdict
from whovox.models.errors import UsageError, WhovoxError
from whovox.models.speech import FRAME_S
from whovox.runners.assembly import TERMINAL, Assembly
from whovox.runners.hub import GRACE_S, Hub
from whovox.runners.interrupts import Interrupts
from whovox.runners.network.keys import KeyFile
from whovox.runners.network.ledger import Ledger
from whovox.runners.network.uplink import Uplink
from whovox.runners.outcomes import Outcomes
from whovox.runners.pipeline import Pipeline
from whovox.runners.plan import Plan
from whovox.runners.progress import bar
from whovox.stages.registry import SLOTS, is_file_stage

ENOUGH_SPEECH_S = 30


def plan_for(key: KeyFile, source: str, realtime: bool, settings: Sequence[str]) -> Plan:
    """The server's slots are left empty, so their stages are never imported."""
    if stray := [each for each in settings if each.partition(".")[0] in SLOTS[SLOTS.index("quantize") + 1 :]]:
        raise UsageError(f"{stray[0]} is for the server to set")
    tables = {slot: dict(key.front_end.get(slot, {})) if slot in TERMINAL else {} for slot in SLOTS}
    named_here = {each.partition("=")[0].strip() for each in settings}
    for slot, table in tables.items():
        if is_file_stage(use := str(table.get("use"))) and f"{slot}.use" not in named_here:
            raise UsageError(f"a key cannot name code to run, as this one does ({use}): add --set {slot}.use=...")
    pipeline = Pipeline(key.name, tables).changed(settings)
    return Plan.for_source(Assembly(pipeline), source, realtime, until="quantize")


class Terminal:
    def __init__(self, plan: Plan, name: str | None, server: str, key: KeyFile) -> None:
        self._plan, self._name, self._server, self._key = plan, name, server, key

    def identify(self, report: Callable[[Verdict], None], hold_s: float) -> None:
        outcomes = Outcomes()

        def deliver(messages: list[AnyMessage]) -> None:
            for verdict in outcomes.of(messages):
                report(verdict)

        self._run(Ledger(hold_s), deliver)

    def enrol(self, speaker: str) -> dict[str, Any]:
        """Send the source's first stream until that is enough, and return the server's `Enrolment`."""
        errors: list[str] = []

        def deliver(messages: list[AnyMessage]) -> None:
            errors.extend(each.error for each in messages if isinstance(each, Close) and each.error)

        with closing(_Enough()) as enough:
            uplink = self._run(Ledger(math.inf, speaker), deliver, enough)
        if uplink.enrolled is None:
            raise WhovoxError(errors[0] if errors else "there was no audio to enrol")
        return uplink.enrolled.result

    def _run(
        self, ledger: Ledger, deliver: Callable[[list[AnyMessage]], None], only: "_Enough | None" = None
    ) -> Uplink:
        give_up_at = math.inf

        def send(messages: list[AnyMessage]) -> None:
            uplink.put(only.pick(messages) if only else messages)

        def answer(messages: list[AnyMessage]) -> None:
            deliver(messages)
            hub.tell_source(messages)

        def finished() -> bool:
            nonlocal give_up_at
            if interrupts.requested:
                give_up_at = min(give_up_at, time.monotonic() + GRACE_S)
            return not len(ledger) or (not uplink.dialer.connected and time.monotonic() > give_up_at)

        with Interrupts() as interrupts, Hub(self._plan, self._name, send) as hub:
            uplink = Uplink(hub.loop, self._server, self._key.credentials, self._plan.output(), ledger, answer)
            hub.has_room = ledger.has_room
            hub.loop.each_tick.append(lambda: hub.stop_capture() if only and only.done else None)
            with closing(uplink.dialer):
                try:
                    hub.run(interrupts, finished)
                except ConnectionRefusedError as refusal:
                    raise WhovoxError(str(refusal)) from refusal
            deliver(ledger.abandon())
        return uplink


class _Enough:
    """Passes on one stream, and closes it when it has had enough speech to enrol."""

    def __init__(self) -> None:
        self._stream: str | None = None
        self._frames = self._spoken = 0
        self._bar = bar("Speak", ENOUGH_SPEECH_S, unit=" s")
        self.done = False

    def pick(self, messages: list[AnyMessage]) -> Iterator[AnyMessage]:
        for message in messages:
            if self.done:
                return
            self._stream = self._stream or message.stream
            if message.stream != self._stream:
                if isinstance(message, Open):
                    raise WhovoxError("the source has several parties: pick one with --set capture.channel=N")
                continue
            self.done = isinstance(message, Close)
            yield message
            if isinstance(message, Packet | Block):
                marks = message.marks if isinstance(message, Packet) else message.speech
                self._frames += 0 if marks is None else len(marks)
                self._spoken += 0 if marks is None else int(marks.sum())
                self._bar.update(int(self._spoken * FRAME_S) - self._bar.n)
                if self._spoken * FRAME_S >= ENOUGH_SPEECH_S or self._frames > SEGMENT_FRAMES // 2:
                    self.done = True
                    yield Close(stream=message.stream)

    def close(self) -> None:
        self._bar.close()
