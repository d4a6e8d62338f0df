"""The `run` command."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from whovox.runners.cli import options
from whovox.runners.cli.options import Candidates, GalleryPath, Json, PipelineName, RunningName, Settings
from whovox.runners.cli.output import say, say_json, turn

if TYPE_CHECKING:
    from whovox.bus.messages import Verdict

log = logging.getLogger(__name__)

Realtime = Annotated[bool, Option("--realtime", help="Play a file at the speed of speech, with interim verdicts.")]


class Printer:
    """Prints verdicts as they come. People are shown an interim one only when it names someone new."""

    def __init__(self, json: bool, with_source: bool = False) -> None:
        self._json, self._with_source = json, with_source
        self._guesses: dict[str, str | None] = {}
        self.failed = False

    def __call__(self, verdict: "Verdict") -> None:
        guess = self._guesses.pop(verdict.stream, None)
        if not verdict.final:
            self._guesses[verdict.stream] = verdict.speaker or guess
        if self._json:
            say_json(verdict.as_dict())
        elif not verdict.error and (verdict.final or verdict.speaker not in (None, guess)):
            say(f"{verdict.source}  {turn(verdict)}" if self._with_source else turn(verdict))
        if verdict.error:
            log.error("whovox: %s", f"{verdict.source}: {verdict.error}" if self._with_source else verdict.error)
            self.failed |= not verdict.gap


def run(
    source: Annotated[str | None, Argument(help="An audio file, or a recorded tap.")] = None,
    realtime: Realtime = False,
    in_process: Annotated[bool, Option("--in-process", help="One process, without taps or swaps.")] = False,
    candidates: Candidates = None,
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

    slots = network.slots_here(only, source, key)
    if key:
        network.lend_workers(slots, key, pipeline, settings)
        return
    assert source is not None
    with options.session(gallery, pipeline, settings) as vox:
        plan = Plan.for_source(vox.assembly, source, realtime, options.listed_speakers(vox, candidates))
        if not vox.speakers():
            log.warning("Nobody is enrolled in %s yet, so everyone is unknown", vox.gallery.path)
    assert plan.capture
    printer = Printer(json, with_source=plan.capture.serves)
    if in_process:
        launch.in_this_process(plan, plan.capture, printer)
    else:
        launch.in_processes(plan.keeping(slots), plan.capture, name, printer)
    raise typer.Exit(printer.failed and not plan.capture.serves)
