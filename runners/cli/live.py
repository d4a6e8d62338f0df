"""The `run` and `devices` commands."""

import logging
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from whovox.models.errors import UsageError, WhovoxError
from whovox.runners.cli import options
from whovox.runners.cli.options import Candidates, GalleryPath, Json, PipelineName, RunningName, Settings
from whovox.runners.cli.output import say, say_json, say_table, turn

if TYPE_CHECKING:
    from whovox.bus.messages import Verdict

log = logging.getLogger(__name__)

SOURCES = "An audio file, `mic`, `-`, rtp://[HOST]:PORT, wyoming://[HOST]:PORT or a recorded tap."
Realtime = Annotated[bool, Option("--realtime", help="Play a file at the speed of speech, with interim verdicts.")]


class Printer:
    """Prints verdicts as they come. People are shown an interim one only when it names someone new."""

    def __init__(self, json: bool, with_source: bool = False) -> None:
        self._json, self._with_source = json, with_source
        self._guesses: dict[str, str | None] = {}
        self._with_channel = self.failed = False

    def __call__(self, verdict: "Verdict") -> None:
        guess = self._guesses.pop(verdict.stream, None)
        if not verdict.final:
            self._guesses[verdict.stream] = verdict.speaker or guess
        self._with_channel |= verdict.channel > 0
        if self._json:
            say_json(verdict.as_dict())
        elif not verdict.error and (verdict.final or verdict.speaker not in (None, guess)):
            line = turn(verdict, self._with_channel)
            say(f"{verdict.source}  {line}" if self._with_source else line)
        if verdict.error:
            blamed = f"{verdict.source}: {verdict.error.removeprefix(f'{verdict.source}: ')}"
            log.error("whovox: %s", blamed if self._with_source else verdict.error)
            self.failed |= not verdict.gap


def run(
    source: Annotated[str | None, Argument(help=SOURCES)] = None,
    realtime: Realtime = False,
    in_process: Annotated[bool, Option("--in-process", help="One process, without taps or swaps.")] = False,
    candidates: Candidates = None,
    rttm: Annotated[Path | None, Option(metavar="FILE", help="Also write the turns as RTTM.")] = None,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Also write the final verdicts as CSV.")] = None,
    only: Annotated[str | None, Option(metavar="SLOT,...", help="Run just this host's part.")] = None,
    key: Annotated[Path | None, Option(metavar="KEYFILE", help="Lets that part reach the hub.")] = None,
    name: RunningName = None,
    gallery: GalleryPath = None,
    pipeline: PipelineName = "default",
    settings: Settings = None,
    json: Json = False,
) -> None:
    """Say who spoke when, with a process for each stage."""
    from whovox.runners import launch
    from whovox.runners.cli import network
    from whovox.runners.plan import Plan
    from whovox.runners.timelines import Csv, Rttm

    slots = network.slots_here(only, source, key)
    if key:
        network.lend_workers(slots, key, pipeline, settings)
        return
    assert source is not None
    with options.session(gallery, pipeline, settings) as vox:
        plan = Plan.for_source(vox.assembly, source, realtime, options.listed_speakers(vox, candidates))
        options.warn_if_empty(vox)
    assert plan.capture
    printer = Printer(json, with_source=plan.capture.serves)
    _check_outputs([path for path in (rttm, csv) if path], [Path(source), Path(plan.gallery)])
    with ExitStack() as stack:
        files = [stack.enter_context(closing(kind(path))) for kind, path in ((Rttm, rttm), (Csv, csv)) if path]

        def report(verdict: "Verdict") -> None:
            for file in files:
                file.write(verdict)
            printer(verdict)

        if in_process:
            launch.in_this_process(plan, plan.capture, report)
        else:
            launch.in_processes(plan.keeping(slots), plan.capture, name, report)
    raise typer.Exit(printer.failed and not plan.capture.serves)


def _check_outputs(outputs: list[Path], inputs: list[Path]) -> None:
    from whovox.runners.corpus import AUDIO_ENDINGS

    for path in outputs:
        if path.suffix.lower() in AUDIO_ENDINGS or path.resolve() in [each.resolve() for each in inputs]:
            raise UsageError(f"will not write verdicts over {path}: give them a file of their own")
        inputs = [*inputs, path]


def devices(json: Json = False) -> None:
    """List the microphones, each with the source that picks it. A star marks the one that `mic` is."""
    from whovox.stages.sources import microphone

    if not (found := microphone.devices()):
        raise WhovoxError("there is no microphone or other audio input here")
    if json:
        for device in found:
            say_json(device._asdict())
    else:
        rows = ((each.source + " *" * each.default, *each[1:-1]) for each in found)
        say_table(("source", "name", "system", "channels", "rate"), rows)
