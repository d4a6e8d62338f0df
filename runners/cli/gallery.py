"""Commands that change or show the gallery."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from whovox.models.errors import UsageError, WhovoxError
from whovox.runners.cli.options import Channel, GalleryPath, Jobs, Json, PipelineName, Scheduler, Settings, session
from whovox.runners.cli.output import say, say_json, say_table

if TYPE_CHECKING:
    from whovox.models.gallery import Gallery
    from whovox.runners.enrolment import Enrolment

log = logging.getLogger(__name__)
speakers = typer.Typer(help="List, rename, remove, export or import speakers.", no_args_is_help=True)


def enroll(
    name: Annotated[str | None, Argument(help="The speaker, new or not.")] = None,
    audio: Annotated[list[str] | None, Argument(help="Files or folders of their speech, `mic` or `-`.")] = None,
    folder: Annotated[Path | None, Option("--from", metavar="DIR", help="A folder with a folder per speaker.")] = None,
    channel: Channel = None,
    gallery: GalleryPath = None,
    pipeline: PipelineName = "default",
    settings: Settings = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    json: Json = False,
) -> None:
    """Add speech to a speaker."""
    from whovox.models.gallery import clean_name
    from whovox.runners import archives, corpus
    from whovox.runners.batch import Workers

    failed = False
    with session(gallery, pipeline, settings) as vox:
        if name is not None and audio and not folder:
            batch = {clean_name(name): corpus.to_enrol(audio, vox.assembly)}
        elif folder and name is None:
            batch = {speaker: [*map(str, paths)] for speaker, paths in corpus.by_speaker(folder).items()}
        else:
            raise UsageError("give a NAME and AUDIO, or --from DIR")
        for result in archives.enrol_all(vox.assembly, batch, channel, Workers(jobs, scheduler)):
            report_enrolment(result, json)
            failed |= bool(result.errors)
    raise typer.Exit(failed)


def report_enrolment(result: "Enrolment", json: bool) -> None:
    import msgspec

    for error in result.errors.values():
        log.error("whovox: %s", error)
    if json:
        say_json({"status": "enrolled" if result.samples else "error", **msgspec.to_builtins(result)})
    elif result.samples:
        total = f", {result.total_speech_s:.1f} s in all" if result.total_speech_s != result.speech_s else ""
        say(f"Enrolled {result.speaker}: {result.speech_s:.1f} s of speech{total}")
    for warning in result.warnings:
        log.warning("warning: %s", warning)


def _open(path: Path | None, create: bool = False) -> "Gallery":
    from whovox.models.gallery import Gallery
    from whovox.models.home import gallery_path

    return Gallery(gallery_path(path), create=create or path is None)


@speakers.command("list")
def list_speakers(gallery: GalleryPath = None, json: Json = False) -> None:
    """Show who is enrolled."""
    everyone = _open(gallery).speakers()
    if json:
        for each in everyone:
            say_json({"speaker": each.name, "samples": each.samples, "speech_s": each.speech_s})
    else:
        say_table(("speaker", "samples", "speech"), ((s.name, s.samples, f"{s.speech_s:.1f} s") for s in everyone))


@speakers.command()
def rename(old: str, new: str, gallery: GalleryPath = None) -> None:
    """Give a speaker another name."""
    _open(gallery).rename(old, new)
    say(f"Renamed {old} to {new}")


@speakers.command()
def remove(names: list[str], gallery: GalleryPath = None) -> None:
    """Erase speakers, with their audio and models."""
    _open(gallery).remove(*names)
    say(f"Removed {', '.join(names)}")


@speakers.command()
def export(
    file: Annotated[Path, Argument(help="A new file.")],
    names: Annotated[list[str] | None, Argument(help="Everyone, unless named.")] = None,
    gallery: GalleryPath = None,
) -> None:
    """Copy speakers and their audio into a gallery file of their own."""
    source = _open(gallery)
    chosen = [source.speaker(name) for name in names] if names else source.speakers()
    if file.exists():
        raise WhovoxError(f"{file} exists already")
    say(f"Exported {len(source.copy_to(_open(file, create=True), chosen))} speakers to {file}")


@speakers.command("import")
def import_speakers(
    file: Annotated[Path, Argument(help="An export, or any gallery.")], gallery: GalleryPath = None
) -> None:
    """Add the speakers of another gallery; a name that both have gets the samples of both."""
    source = _open(file)
    say(f"Imported {len(source.copy_to(_open(gallery, create=True), source.speakers()))} speakers from {file}")
