"""The `evaluate` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from whovox.models.errors import UsageError
from whovox.runners.cli.options import Channel, Jobs, Json, Scheduler, Settings
from whovox.runners.cli.output import say, say_json, say_table


def evaluate(
    corpus: Annotated[Path, Argument(help="A folder per speaker, a manifest, a Kaldi data directory or a trial list.")],
    pipelines: Annotated[
        list[str] | None, Option("--pipeline", metavar="NAME|FILE", help="Repeat it to compare pipelines.")
    ] = None,
    settings: Settings = None,
    out: Annotated[
        Path | None, Option("--out", "-o", metavar="DIR", help="Write report.html, results.json and scores.csv here.")
    ] = None,
    enroll_s: Annotated[float | None, Option(min=2, max=1e6, help="Enrol at most this many seconds.")] = None,
    test_s: Annotated[float | None, Option(min=0.1, max=1e6, help="Cut tests into pieces this long.")] = None,
    in_set: Annotated[int | None, Option(min=1, help="Speakers in each gallery; the rest are strangers.")] = None,
    draws: Annotated[int | None, Option(min=1, max=1000, help="How many galleries are drawn.")] = None,
    list_size: Annotated[
        int | None, Option(min=1, help="Give each trial this many candidates, half of them without the speaker.")
    ] = None,
    prior: Annotated[float, Option(min=1e-6, max=0.999999, help="The share of members, for minDCF.")] = 0.01,
    seed: Annotated[int, Option(min=0, help="For draws, lists and intervals.")] = 0,
    root: Annotated[Path | None, Option(metavar="DIR", help="Where a list's relative paths start.")] = None,
    channel: Channel = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    json: Json = False,
) -> None:
    """Measure pipelines on a corpus. Your gallery is not touched."""
    from whovox.runners import evaluation
    from whovox.runners.assembly import Assembly
    from whovox.runners.evaluation.corpora import is_trial_list
    from whovox.runners.evaluation.output import Comparison
    from whovox.runners.evaluation.report import write_report
    from whovox.runners.pipeline import Pipeline

    loaded = {name: Pipeline.load(name, settings or ()) for name in pipelines or ["default"]}
    for pipeline in loaded.values():  # the last one should not fail after an hour spent on the first
        Assembly(pipeline).probe()
    workers = evaluation.Workers(jobs, scheduler)
    if not is_trial_list(corpus):
        enrolments, tests = evaluation.read_corpus(corpus, enroll_s, test_s, root, channel, workers)
        trials = evaluation.draw_trials(enrolments, tests, in_set, draws, list_size, seed)
        protocol = evaluation.Protocol(enrolments, trials)
    elif enroll_s or test_s or in_set or draws or list_size:
        raise UsageError("a trial list is a whole protocol: it takes no lengths, --in-set, --draws or --list-size")
    else:
        protocol = evaluation.read_trial_list(corpus, root, channel)
    if out:
        out.mkdir(parents=True, exist_ok=True)

    results = {name: evaluation.evaluate(protocol, pipeline, workers=workers) for name, pipeline in loaded.items()}
    comparison = Comparison(results, seed, prior)
    if out:
        comparison.write_json(out / "results.json")
        comparison.write_scores(out / "scores.csv")
        write_report(comparison, corpus.resolve().name, out / "report.html")
    if json:
        for record in comparison.records():
            say_json(record)
        return
    header, *rows = comparison.table()
    say(comparison.summary())
    say_table(header, rows)
    say("In brackets: 95% intervals over speakers.")
    say(
        f"Wrote {out / 'report.html'}, results.json and scores.csv"
        if out
        else "Add -o DIR for a report and raw scores."
    )
