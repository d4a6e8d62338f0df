"""Options that several commands share."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

if TYPE_CHECKING:
    from whovox.runners.session import Whovox

log = logging.getLogger(__name__)

GalleryPath = Annotated[Path | None, Option("--gallery", metavar="PATH", help="The gallery file, if not your own.")]
PipelineName = Annotated[str, Option("--pipeline", metavar="NAME|FILE", help="A built-in pipeline or a TOML file.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="SLOT.OPTION=VALUE", help="Change the pipeline.")]
RunningName = Annotated[str | None, Option("--name", metavar="NAME", help="Which running pipeline.")]
Wait = Annotated[bool, Option("--wait", help="Wait for the pipeline to start.")]
Json = Annotated[bool, Option("--json", help="Print JSON Lines.")]
Channel = Annotated[int | None, Option("--channel", min=0, help="Use only this channel, counted from 0.")]
Candidates = Annotated[str | None, Option("--candidates", metavar="A,B", help="Name only one of these speakers.")]
Jobs = Annotated[int | None, Option("--jobs", min=1, help="Use at most this many cores; by default, all.")]
Scheduler = Annotated[str | None, Option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")]


def session(gallery: Path | None, pipeline: str, settings: list[str] | None) -> "Whovox":
    from whovox.runners.session import Whovox

    return Whovox(gallery, pipeline, settings or ())


def warn_if_empty(vox: "Whovox") -> None:
    if not vox.speakers():
        log.warning("Nobody is enrolled in %s yet, so everyone is unknown", vox.gallery.path)


def listed_speakers(vox: "Whovox", names: str | None) -> tuple[str, ...]:
    """Names are separated as in CSV, so one with a comma in it can be quoted."""
    import csv

    return vox.enrolled([name for row in csv.reader([names or ""], skipinitialspace=True) for name in row if name])
