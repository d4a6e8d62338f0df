"""Commands that build background models."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from whovox.runners.cli.options import PipelineName, Settings
from whovox.runners.cli.output import say


def train(
    folder: Annotated[Path, Argument(metavar="DIR", help="A folder with a folder per speaker.")],
    out: Annotated[Path, Option("--out", "-o", metavar="FOLDER", help="Where to write it.")] = Path("background"),
    cohort: Annotated[int, Option(min=10, help="Speakers kept as the cohort.")] = 150,
    cohort_s: Annotated[float, Option(min=2, help="Seconds kept of each.")] = 12,
    seed: int = 0,
    pipeline: PipelineName = "default",
    settings: Settings = None,
) -> None:
    """Build a pipeline's background model: quantizers, cohort and UBM."""
    from whovox.runners import corpus, train
    from whovox.runners.pipeline import Pipeline

    written = train.train(
        Pipeline.load(pipeline, settings or ()), corpus.by_speaker(folder), out, cohort, cohort_s, seed
    )
    say(f"Wrote {written}; use it with --set background={out}")
