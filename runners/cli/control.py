"""Commands that look into a running pipeline, or change it."""

import logging
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from whovox.models.errors import UsageError, WhovoxError, suggest
from whovox.runners.cli.options import Json, RunningName, Settings, Wait
from whovox.runners.cli.output import say, say_json, say_table, turn

if TYPE_CHECKING:
    from whovox.bus.messages import AnyMessage

log = logging.getLogger(__name__)


def tap(
    slot: Annotated[str, Argument(help="The slot whose output to watch.")],
    record: Annotated[
        Path | None, Option("--record", "-o", metavar="FILE", help="Keep it for `run` to replay.")
    ] = None,
    wait: Wait = False,
    name: RunningName = None,
    json: Json = False,
) -> None:
    """Watch a slot's output without slowing it."""
    from whovox.bus import recording, taps
    from whovox.bus.messages import AnyMessage
    from whovox.runners import running
    from whovox.runners.interrupts import Interrupts
    from whovox.stages.registry import SLOTS

    if slot not in SLOTS:
        raise UsageError(f"there is no slot {slot!r}{suggest(slot, SLOTS)}")
    connection, seen, missed = running.find(name, wait), 0, 0
    if slot not in connection.slots:
        raise WhovoxError(f"{slot} does not run in this pipeline, which has {', '.join(connection.slots)}")
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        stack.enter_context(Interrupts(at_once=True))
        file = stack.enter_context(recording.create(record)) if record else None
        for at, (_, lost, message) in enumerate(taps.listen(connection.taps, {slot: AnyMessage})):
            if not at:
                log.info("Tapping %s", slot)
            if lost:
                missed += lost
                say_json({"type": "missed", "missed": lost}) if json else say(f"missed {lost} messages")
            if message:
                seen += 1
                if file:
                    recording.append(file, message)
                if json or not file:
                    say_json(_as_json(message)) if json else say(
                        f"{message.stream} #{message.seq}  {_summary(message)}"
                    )
    log.info("%s %d messages and missed %d", "Recorded" if record else "Saw", seen, missed)


def status(name: RunningName = None, json: Json = False) -> None:
    """Show each slot's stage, process, throughput and backlog."""
    import msgspec

    from whovox.bus import taps
    from whovox.runners.running import STATUS_TOPIC, ProcessStatus, find

    first = next(taps.listen(find(name).taps, {STATUS_TOPIC: list[ProcessStatus]}), None)
    if first is None:
        raise WhovoxError("the pipeline has ended")
    if json:
        for process in first.body:
            say_json(msgspec.to_builtins(process))
    else:
        header = [{"throughput": "messages/s"}.get(field, field) for field in ProcessStatus.__struct_fields__]
        say_table(header, map(msgspec.structs.astuple, first.body))


def swap(
    slot: str,
    stage: Annotated[str, Argument(help="A stage's name, or path/to/file.py:Class.")],
    name: RunningName = None,
    settings: Settings = None,
) -> None:
    """Replace a stage while the pipeline runs, at each stream's next segment boundary."""
    from whovox.bus import local
    from whovox.bus.codec import decode, encode
    from whovox.bus.jobs import Failed, Ready, Swap
    from whovox.runners.running import find
    from whovox.stages.registry import is_file_stage

    if stray := [setting for setting in settings or () if not setting.startswith(f"{slot}.")]:
        raise UsageError(f"a swap of {slot} can set only its options, not {stray[0]}")
    use = str(Path(stage).expanduser().absolute()) if is_file_stage(stage) else stage
    reply = local.request(find(name).control, encode(Swap(slot, use, settings or [])))
    if reply is None:
        raise WhovoxError("the pipeline ended before the swap was complete")
    if isinstance(answer := decode(reply, Ready | Failed), Failed):
        raise WhovoxError(f"not swapped: {answer.error}")
    say(f"{slot} is now {stage}")


def _as_json(message: "AnyMessage") -> dict[str, Any]:
    import msgspec

    fields = {"type": message.__struct_config__.tag, **msgspec.structs.asdict(message)}  # defaults too
    record: dict[str, Any] = msgspec.to_builtins(fields, enc_hook=lambda array: array.tolist())
    return record


def _summary(message: "AnyMessage") -> str:
    from whovox.bus.messages import Block, Close, Gap, Open, Packet, Ranking

    ending = ", end of segment" if getattr(message, "last", False) else ""
    match message:
        case Open(format=format):
            details = ", ".join(filter(None, (format.kind, f"{format.rate} Hz", format.front_end, format.quantizer)))
            return f"open {message.source} channel {message.channel}: {details}"
        case Block(data=data):
            speech = "" if message.speech is None else f", {message.speech.sum()} of them speech"
            return f"{len(data)} {'samples' if data.ndim == 1 else 'frames'} at {message.offset}{speech}{ending}"
        case Packet():
            return f"{message.frames} frames at {message.offset} in {len(message.payload)} bytes{ending}"
        case Ranking():
            scores = ", ".join(f"{each.speaker} {each.score:.2f}" for each in message.candidates[:4])
            return f"{'final' if message.final else 'interim'} {message.start}-{message.end} s: {scores}{ending}"
        case Gap():
            return f"gap {message.start:.2f}-{message.end:.2f} s: {message.cause}"
        case Close():
            return f"close: {message.error}" if message.error else "close"
    return turn(message)
