import csv
from urllib.parse import unquote

import pytest
from pyannote.core import Annotation, Segment, Timeline
from pyannote.database.util import load_rttm
from pyannote.metrics.identification import IdentificationErrorRate

from support import CONVERSATION, TURNS, whovox, whovox_json
from whovox.bus.messages import Verdict
from whovox.runners.timelines import Csv, Rttm

NAMES = [
    "Ana María",
    "Ana_María",
    "Ana%20María",
    '"Al',
    "<NA>",
    "nan",
    "None",
    "unknown",
    "007",
    "=A1",
    "-x",
    "a\u2003b",
]


def written(kind, path):
    file = kind(path)
    for at, name in enumerate(NAMES):
        turn = {"stream": "0", "source": "calls/my call.wav", "start": at, "end": at + 0.5}
        file.write(Verdict(**turn, status="identified", speaker="not yet", final=False))
        file.write(Verdict(**turn, status="identified", speaker=name, confidence=0.5))
    file.write(Verdict(stream="0", source="calls/my call.wav", status="error", error="@lost", start=20, end=21))
    file.close()
    return path


def test_pyannote_scores_the_rttm_of_a_run(gallery, tmp_path):
    verdicts = whovox_json("run", CONVERSATION, "--rttm", tmp_path / "a.rttm", "--csv", tmp_path / "a.csv")
    truth = Annotation()
    for name, start, end in TURNS:
        truth[Segment(start, end)] = name or "unknown"
    found = load_rttm(tmp_path / "a.rttm")["conversation"]
    assert IdentificationErrorRate(collar=0.5)(truth, found, uem=Timeline([Segment(0, 33)])) < 0.02
    with (tmp_path / "a.csv").open(encoding="utf-8-sig") as file:
        rows = [(float(row["start"]), row["status"], row["speaker"] or None) for row in csv.DictReader(file)]
    assert rows == [(each["start"], each["status"], each["speaker"]) for each in verdicts]


def test_every_name_is_a_label_of_its_own_in_rttm(tmp_path):
    [(recording, found)] = load_rttm(written(Rttm, tmp_path / "a.rttm")).items()
    labels = [label for _, _, label in found.itertracks(yield_label=True)]
    assert [unquote(recording), *map(unquote, labels)] == ["my call", *NAMES]
    assert "unknown" not in labels


def test_no_cell_is_a_formula(tmp_path):
    with written(Csv, tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        *rows, lost = csv.DictReader(file)
    assert [row["speaker"] for row in rows] == [f"'{name}" if name[0] in "=-" else name for name in NAMES]
    assert lost["error"] == "'@lost"


@pytest.mark.parametrize("victim", ["other.wav", "gallery.db"])
def test_a_recording_or_gallery_is_not_written_over(gallery, victim):
    (path := gallery.with_name(victim)).touch()
    before = path.read_bytes()
    assert "will not write" in whovox("run", CONVERSATION, "--csv", path, status=2).stderr
    assert path.read_bytes() == before
