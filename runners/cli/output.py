"""Results on standard output: a line each, for people or as JSON."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from whovox.bus.messages import Verdict

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f]")


def say(line: str) -> None:
    """Print above any progress bar. Control characters, as a file's name may have, are shown and not obeyed."""
    line = _CONTROL.sub(lambda char: ascii(char[0])[1:-1], line)
    if sys.stdout.isatty() and sys.stderr.isatty():
        sys.stderr.write("\r\x1b[K")  # a bar draws itself again on its next step
        sys.stderr.flush()
    print(line, flush=True)


def say_json(record: dict[str, Any]) -> None:
    say(json.dumps(record))


def say_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        say("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def clock(seconds: float) -> str:
    minutes, tenths = divmod(round(seconds * 10), 600)
    hours = f"{minutes // 60}:" if minutes >= 60 else ""
    return f"{hours}{minutes % 60:02}:{tenths / 10:04.1f}"


def outcome(verdict: "Verdict", scores: int = 0) -> str:
    """The name or why there is none, with the best `scores` candidates."""
    words = {"unknown": "unknown", "insufficient_speech": "too little speech", "error": f"error: {verdict.error}"}
    text = verdict.speaker or words[verdict.status]
    if verdict.speaker and verdict.confidence is not None:
        text += f" ({min(verdict.confidence, 0.99):.0%})"
    if shown := ", ".join(f"{each.speaker} {each.score:.2f}" for each in verdict.candidates[:scores]):
        text += f"  [{shown}]"
    return text


def turn(verdict: "Verdict", with_channel: bool = False) -> str:
    channel = f"channel {verdict.channel}  " if verdict.channel or with_channel else ""
    span = f"{clock(verdict.start)} - {clock(verdict.end)}  " if verdict.end else ""
    return f"{span}{channel}{outcome(verdict)}{'' if verdict.final else ' ...'}"
