"""Commands that take each recording as one utterance."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from whovox.models.errors import WhovoxError
from whovox.runners.cli import options
from whovox.runners.cli.options import Candidates, Channel, GalleryPath, Jobs, Json, PipelineName, Scheduler, Settings
from whovox.runners.cli.output import outcome, say, say_json

if TYPE_CHECKING:
    from whovox.bus.messages import Verdict
    from whovox.runners.session import Whovox

log = logging.getLogger(__name__)


def identify(
    audio: Annotated[list[str], Argument(help="Files, folders or `-`; each file is taken as one utterance.")],
    top: Annotated[int | None, Option(min=1, help="Show this many candidates.")] = None,
    candidates: Candidates = None,
    channel: Channel = None,
    gallery: GalleryPath = None,
    pipeline: PipelineName = "default",
    settings: Settings = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    json: Json = False,
) -> None:
    """Say who speaks in each file."""
    from whovox.runners import archives, corpus
    from whovox.runners.batch import Workers

    failed = False
    with _session(gallery, pipeline, settings, top) as vox:
        paths, listed = corpus.expand(audio, vox.assembly.pipeline), options.listed_speakers(vox, candidates)
        for verdicts in archives.identify_all(vox.assembly, paths, listed, channel, Workers(jobs, scheduler)):
            for verdict in verdicts:
                verdict.candidates = verdict.candidates[:top]
                failed |= _report(verdict, json, outcome(verdict, top or 0), len(verdicts) > 1)
    raise typer.Exit(failed)


def verify(
    name: str,
    audio: str,
    channel: Channel = None,
    gallery: GalleryPath = None,
    pipeline: PipelineName = "default",
    settings: Settings = None,
    json: Json = False,
) -> None:
    """Say whether a file is of this speaker. The answer is in the output, not in the exit status."""
    from whovox.runners import archives, corpus
    from whovox.runners.batch import Workers

    failed = False
    with _session(gallery, pipeline, settings) as vox:
        listed, path = vox.enrolled([name]), corpus.piped(audio, vox.assembly.pipeline)
        [verdicts] = archives.identify_all(vox.assembly, [path], listed, channel, Workers())
        for verdict in verdicts:
            answer = f"not {name}" if verdict.status == "unknown" else outcome(verdict)
            failed |= _report(verdict, json, answer, len(verdicts) > 1)
    raise typer.Exit(failed)


def features(
    audio: str,
    out: Annotated[Path, Option("--out", "-o", metavar="OUT.npy", help="Where to write them.")],
    channel: Channel = None,
    pipeline: PipelineName = "default",
    settings: Settings = None,
) -> None:
    """Write the mfcc slot's output, a row for each frame."""
    import numpy as np

    frames = options.session(None, pipeline, settings).features(audio, channel=channel)
    with out.open("wb") as file:
        np.save(file, frames)
    say(f"Wrote {frames.shape[0]} frames of {frames.shape[1]} values to {out}")


def _session(gallery: Path | None, pipeline: str, settings: list[str] | None, top: int | None = None) -> "Whovox":
    vox = options.session(gallery, pipeline, settings)
    if top and 0 < getattr(vox.assembly.pipeline.filled("identify").config, "shortlist", 0) < top:
        vox = options.session(gallery, pipeline, [*(settings or ()), f"identify.shortlist={top}"])
    vox.assembly.probe()
    if not vox.assembly.gallery_path.exists() or not vox.assembly.context.speakers.enrolled():
        raise WhovoxError(f"nobody is enrolled in {vox.assembly.gallery_path}: run `whovox enroll NAME AUDIO` first")
    return vox


def _report(verdict: "Verdict", json: bool, answer: str, with_channel: bool) -> bool:
    """Returns whether the file failed."""
    if json:
        say_json(verdict.as_dict())
    elif not verdict.error:
        say(f"{verdict.source}{f' channel {verdict.channel}' if with_channel else ''}: {answer}")
    if verdict.error:
        log.error("whovox: %s", verdict.error)
    return bool(verdict.error)
