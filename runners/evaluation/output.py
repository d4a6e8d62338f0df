"""Results as a table, as JSON and as raw scores."""

import csv
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from whovox import __version__
from whovox.runners.evaluation.results import PRIOR, Estimate, Result
from whovox.runners.spreadsheet import cell

LABELS = {
    "icr": "ICR %",
    "far": "FAR %",
    "frr": "FRR %",
    "rer": "RER %",
    "members_missed": "members missed %",
    "strangers_named": "strangers named %",
    "top1_error": "top-1 error %",
    "eer": "in/out EER %",
    "min_dcf": "minDCF",
    "cllr": "Cllr",
    "min_cllr": "minCllr",
}


class Comparison:
    """Pipelines on one protocol, by label. Differences are from the first."""

    def __init__(self, results: Mapping[str, Result], seed: int = 0, prior: float = PRIOR) -> None:
        self.results, self.seed, self.prior = results, seed, prior
        self.baseline, *others = results
        self.metrics = {label: result.metrics(seed, prior) for label, result in results.items()}
        self.differences = {label: results[label].minus(results[self.baseline], seed, prior) for label in others}
        protocol = results[self.baseline].protocol
        self.counts = {
            "trials": len(protocol.trials),
            "member_trials": sum(trial.target is not None for trial in protocol.trials),
            "tests": len({trial.clip for trial in protocol.trials}),
            "speakers": len({trial.speaker for trial in protocol.trials}),
            "enrolments": len(protocol.enrolments),
            "galleries": len({trial.gallery for trial in protocol.trials}),
        }

    def summary(self) -> str:
        return (
            "Trials: {trials:,} ({member_trials:,} of members). Tests: {tests:,}. Speakers tested: {speakers:,}. "
            "Enrolments: {enrolments:,}. Galleries: {galleries:,}."
        ).format_map(self.counts)

    def table(self, differences: bool = False) -> list[list[str]]:
        """A header, then a row for each figure."""
        columns = self.differences if differences else self.metrics
        rows = [
            [label, *(_shown(column[name], label, "+" if differences else "") for column in columns.values())]
            for name, label in LABELS.items()
        ]
        unscored = (str(_unscored(result)) for result in self.results.values())
        return [["", *columns], *rows, *([] if differences else [["trials not scored", *unscored]])]

    def records(self) -> list[dict[str, Any]]:
        return [
            {
                "pipeline": label,
                **self.counts,
                "metrics": _plain(self.metrics[label]),
                "minus_first": _plain(self.differences[label]) if label in self.differences else None,
                "not_scored": _unscored(result),
                "not_enrolled": list(result.not_enrolled),
                "confusions": [each._asdict() for each in result.confusions()],
                "enrol_s": round(result.enrol_s, 2),
                "test_s": round(result.test_s, 2),
                "seed": self.seed,
                "prior": self.prior,
                "version": __version__,
                "settings": {**result.pipeline.tables, "background": result.pipeline.background},
            }
            for label, result in self.results.items()
        ]

    def write_json(self, path: Path) -> None:
        path.write_text(json.dumps(self.records(), indent=2, default=str) + "\n", encoding="utf-8")

    def write_scores(self, path: Path) -> None:
        """A row for each trial and pipeline. The byte order mark makes Excel read it as UTF-8."""
        with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
            writer = csv.writer(file)
            trial_columns = "pipeline draw path start end speaker member target candidates"
            writer.writerow(f"{trial_columns} status named best score confidence target_score runners_up".split())
            for label, result in self.results.items():
                for trial, answer in zip(result.protocol.trials, result.answers, strict=True):
                    asked = trial.speaker, int(trial.target is not None), trial.target, trial.candidates
                    row = label, trial.draw, *trial.clip[:3], *asked, *answer
                    writer.writerow(map(_cell, row))


def _cell(value: object) -> object:
    if isinstance(value, tuple):
        return json.dumps(value, ensure_ascii=False) if value else None
    return None if value == -math.inf else cell(value)


def _unscored(result: Result) -> int:
    return sum(answer.best is None for answer in result.answers)


def _shown(estimate: Estimate, label: str, sign: str) -> str:
    scale, digits = (100, 2) if label.endswith("%") else (1, 3)
    value, low, high = (f"{scale * number:{sign}.{digits}f}" for number in estimate)
    return "-" if math.isnan(estimate.value) else value if math.isnan(estimate.low) else f"{value} [{low}, {high}]"


def _plain(estimates: Mapping[str, Estimate]) -> dict[str, dict[str, float | None]]:
    return {
        name: {part: round(number, 6) if math.isfinite(number) else None for part, number in each._asdict().items()}
        for name, each in estimates.items()
    }
