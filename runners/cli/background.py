"""Commands that build background models and calibrations."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from whovox.models.errors import UsageError
from whovox.runners.cli.options import Json, PipelineName, Settings
from whovox.runners.cli.output import say, say_json, say_table

SPEAKERS_HELP = "A folder with a folder per speaker."


def train(
    folder: Annotated[Path, Argument(metavar="DIR", help=SPEAKERS_HELP)],
    out: Annotated[Path, Option("--out", "-o", metavar="FOLDER", help="Where to write it.")] = Path("background"),
    cohort: Annotated[int, Option(min=10, help="Speakers kept as the cohort.")] = 300,
    cohort_s: Annotated[float, Option(min=2, help="Seconds kept of each.")] = 12,
    steps: Annotated[int, Option(min=0, help="Of the encoder's training, at about 7 a second; 0 for none.")] = 22_000,
    noise: Annotated[Path | None, Option(exists=True, file_okay=False, help="Sounds without speech.")] = None,
    rooms: Annotated[Path | None, Option(exists=True, file_okay=False, help="Rooms' impulse responses.")] = None,
    seed: Annotated[int, Option(min=0)] = 0,
    pipeline: PipelineName = "default",
    settings: Settings = None,
) -> None:
    """Build a pipeline's background model: quantizers, encoder, cohort and calibration."""
    from whovox.runners import corpus, train
    from whovox.runners.pipeline import Pipeline

    noises, responses = (corpus.recordings(each) if each else [] for each in (noise, rooms))
    recipe = train.Recipe(cohort, cohort_s, steps, noises, responses, seed)
    written = train.train(Pipeline.load(pipeline, settings or ()), corpus.by_speaker(folder), out, recipe)
    say(f"Wrote {written}; use it with --set background={out}")


def calibrate(
    folder: Annotated[Path | None, Argument(metavar="DIR", help=SPEAKERS_HELP)] = None,
    out: Annotated[
        Path | None, Option("--out", "-o", metavar="FOLDER", help="A background folder to write to, not your home.")
    ] = None,
    reset: Annotated[bool, Option("--reset", help="Go back to the bundled calibrations.")] = False,
    gallery: Annotated[Path | None, Option(hidden=True)] = None,  # a calibration serves every gallery
    pipeline: PipelineName = "default",
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Fit the threshold and confidence to your own recordings, and use them from now on."""
    import msgspec

    from whovox.runners import calibrate, corpus
    from whovox.runners.pipeline import Pipeline

    loaded = Pipeline.load(pipeline, settings or ())
    if reset == (folder is not None):
        raise UsageError("give either a folder with a folder per speaker, or --reset")
    if folder is None:
        say("Removed your calibrations" if calibrate.forget(loaded) else "You have no calibrations of your own")
        return
    outcome = calibrate.calibrate(loaded, corpus.by_speaker(folder), out)
    if as_json:
        say_json(msgspec.to_builtins(outcome))
        return
    say(f"Tried {outcome.speakers} speakers" + f", with a cohort of {outcome.cohort} others" * bool(outcome.cohort))
    rows = [
        (when, *((f"{rates.strangers_named:.1%}", f"{rates.members_missed:.1%}") if rates else ("-", "-")))
        for when, rates in (("before", outcome.before), ("after", outcome.after))
    ]
    say_table(("", "strangers named", "members missed"), rows)
    say(f"Saved {outcome.saved}")
