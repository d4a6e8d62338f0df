import csv
import json
import shutil

import numpy as np
import pytest

from support import whovox, whovox_json

NAMES = ["=1+1", "<img src=x onerror=alert(1)>", 'José "Pepe"', "@a", "-b", "+c"]


@pytest.fixture(scope="module")
def compared(voices, tmp_path_factory):
    """Two pipelines, on speakers whose names a page or a spreadsheet might obey."""
    folder = tmp_path_factory.mktemp("compared")
    for name, voice in zip(NAMES, sorted(voices.iterdir()), strict=True):
        shutil.copytree(voice, folder / "corpus" / name)
    options = "--pipeline default --pipeline paper-emd --test-s 2 --draws 4 -o out"
    done = whovox("evaluate", "corpus", *options.split(), cwd=folder, env={"WHOVOX_HOME": str(folder / "home")})
    assert not (folder / "home/gallery.db").exists()
    return folder / "out", done.stdout


def test_the_table_and_the_json_follow_from_the_raw_scores(compared):
    out, table = compared
    with (out / "scores.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert not [row for row in rows if row["speaker"][0] in "=+-@" or row["best"][:1] in tuple("=+-@")]
    for record in json.loads((out / "results.json").read_text()):
        theirs = [row for row in rows if row["pipeline"] == record["pipeline"]]
        assert len(theirs) == record["trials"] == 6 * 3 * 4
        figures = {name: each["value"] for name, each in record["metrics"].items()}
        assert figures["icr"] == pytest.approx(np.mean([row["named"] == row["target"] for row in theirs]), abs=1e-6)
        wrong = [row["best"] != row["target"] for row in theirs if row["member"] == "1"]
        assert figures["top1_error"] == pytest.approx(np.mean(wrong), abs=1e-6)
        assert figures["top1_error"] < 0.45  # chance is 0.67
        assert sum(figures[name] for name in ("icr", "far", "frr", "rer")) == pytest.approx(1, abs=1e-5)
        assert all(each["low"] <= each["high"] for each in record["metrics"].values())
        assert f"{100 * figures['eer']:.2f} [" in table


def test_the_report_in_a_browser(compared, page):
    report = (compared[0] / "report.html").as_uri()
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.goto(report)
    assert (requests, errors) == ([report], [])
    assert [curve.bounding_box()["width"] > 100 for curve in page.locator("#det polyline").all()] == [True, True]
    assert page.locator(".histogram .members rect").count() > 4 < page.locator(".histogram .strangers rect").count()
    assert NAMES[1] in "".join(page.locator(".confusions").all_inner_texts())
    assert page.locator("img, script").count() == 0
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_a_trial_list_gives_the_same_figures_each_time(voices, tmp_path):
    names = [voice.name for voice in sorted(voices.iterdir())]
    lines = [f"{int(a == b)} {a}/enroll.wav {b}/test.wav\n" for a in names for b in names]
    (tmp_path / "trials.txt").write_text("".join(lines))
    [one], [other] = (whovox_json("evaluate", tmp_path / "trials.txt", "--root", voices) for _ in range(2))
    assert one["metrics"] == other["metrics"]
    assert (one["trials"], one["member_trials"], one["speakers"]) == (36, 6, 6)
    assert one["metrics"]["eer"]["value"] < 0.4
    assert one["metrics"]["top1_error"]["value"] is None


def test_a_leaking_corpus_is_refused(voices, tmp_path):
    corpus = shutil.copytree(voices, tmp_path / "corpus")
    one, other, *_ = corpus.iterdir()
    shutil.copy(one / "enroll.wav", other / "extra.wav")
    done = whovox("evaluate", corpus, status=1)
    assert "same audio" in done.stderr
    assert "extra.wav" in done.stderr
    assert not done.stdout
