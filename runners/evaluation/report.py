"""The HTML report: one file, with its charts as inline SVG and no script."""

from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from scipy.special import ndtri

from whovox import __version__
from whovox.models import metrics
from whovox.models.arrays import Floats
from whovox.runners.evaluation.output import Comparison
from whovox.runners.evaluation.results import Result

DET_TICKS = (0.1, 0.5, 2, 5, 10, 20, 40, 60, 80)  # percent
DET_RANGE = (0.0005, 0.9)
BINS = 40


def write_report(comparison: Comparison, title: str, path: Path) -> None:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    template = environment.from_string((files(__package__) / "report.html").read_text(encoding="utf-8"))
    pipelines = [
        {"label": label, "result": result, "det": _det(result), "histogram": _histogram(result)}
        for label, result in comparison.results.items()
    ]
    ticks = list(zip(DET_TICKS, _deviates(np.array(DET_TICKS) / 100).round(4), strict=True))
    page = template.render(title=title, comparison=comparison, pipelines=pipelines, ticks=ticks, version=__version__)
    path.write_text(page, encoding="utf-8", errors="backslashreplace")


def _deviates(rates: Floats) -> Floats:
    """Where rates lie, from 0 to 1, on an axis of normal deviates."""
    low, high = ndtri(DET_RANGE)
    return np.asarray((ndtri(rates.clip(*DET_RANGE)) - low) / (high - low))


def _det(result: Result) -> list[tuple[float, float]]:
    """False alarms and misses, without the points that no screen could tell apart."""
    misses, alarms = metrics.det(metrics.tally(result.columns.scores, result.columns.members))
    if np.isnan(misses + alarms).any():
        return []
    return list(dict.fromkeys(zip(*(_deviates(rates).round(3).tolist() for rates in (alarms, misses)), strict=True)))


def _histogram(result: Result) -> dict[str, Any] | None:
    """Each side's shares, scaled so that the tallest bar is 1."""
    scores, members = result.columns.scores, result.columns.members
    scored = np.isfinite(scores)
    if not scored.any():
        return None
    edges = np.histogram_bin_edges(scores[scored], BINS)
    sides = {"members": scores[scored & members], "strangers": scores[scored & ~members]}
    shares = {name: np.histogram(side, edges)[0] / max(1, len(side)) for name, side in sides.items()}
    tallest = max(each.max() for each in shares.values())
    bars = {name: (each / tallest).round(3).tolist() for name, each in shares.items()}
    return {"bars": bars, "ticks": [f"{edge:.3g}" for edge in edges[:: BINS // 4]]}
