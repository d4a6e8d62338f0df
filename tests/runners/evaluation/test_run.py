import re

import numpy as np
import pytest

from support import RATE, REPOSITORY, samples_of, write
from whovox import Whovox
from whovox.runners.evaluation import Clip, Protocol, Workers, draw_trials, evaluate, read_corpus, run

CALLS = """
class Counted(Means):
    def score(self, speech, models):
        with open(__file__ + ".calls", "a") as file:
            file.write("x")
        return super().score(speech, models)

class Relative(Means):
    def score(self, speech, models):
        scores = np.array(super().score(speech, models))
        return scores - scores.mean()
"""
PLAIN = {"adapt.use": "none", "decide.use": "threshold", "decide.threshold": -1, "identify.cohort": 0}


@pytest.fixture
def stages(tmp_path):
    """The stage that the docs show, and two more."""
    [source] = re.findall(
        r"```python\n(# means.py.*?)```", (REPOSITORY / "docs/evaluation.md").read_text("utf-8"), re.S
    )
    (tmp_path / "means.py").write_text(source + CALLS)
    return tmp_path / "means.py"


def assert_as_the_product_answers(result, tmp_path):
    """Against real galleries, and tests cut into files of their own."""
    galleries = {}
    for trial, answer in zip(result.protocol.trials, result.answers, strict=True):
        if trial.gallery not in galleries:
            galleries[trial.gallery] = Whovox(tmp_path / f"{len(galleries)}.db", result.pipeline)
            for name in trial.gallery:
                galleries[trial.gallery].enroll(name, *(clip.path for clip in result.protocol.enrolments[name]))
        samples = samples_of(trial.clip.path)[round(trial.clip.start * RATE) : round(trial.clip.end * RATE)]
        verdict = galleries[trial.gallery].identify(samples, RATE, trial.candidates)
        best = verdict.candidates[0]
        expected = verdict.status, verdict.speaker, best.speaker, best.score, verdict.confidence
        assert answer[:5] == pytest.approx(expected, abs=1e-3)
        assert answer.runners_up == tuple(each.speaker for each in verdict.candidates[1:5])


@pytest.mark.parametrize(
    ("pipeline", "settings"), [("default", {"identify.shortlist": 2}), ("paper-emd", {"decide.n": 2})]
)
def test_draws_and_lists_from_one_set_of_scores_are_the_products_verdicts(voices, tmp_path, pipeline, settings):
    enrolments, tests = read_corpus(voices, test_s=5)
    trials = draw_trials(enrolments, tests, 3, 2) + draw_trials(enrolments, tests, 5, 1, list_size=2, condition="list")
    result = evaluate(Protocol(enrolments, trials), pipeline, settings, Workers(1))
    assert result.scored_once
    assert_as_the_product_answers(result, tmp_path)
    assert result.only("list").answers == result.answers[-6:]


def test_shortlists_are_those_of_each_draw_although_normalising_reorders_them(voices, monkeypatch):
    enrolments, tests = read_corpus(voices, test_s=2)
    protocol = Protocol(enrolments, draw_trials(enrolments, tests, in_set=5, draws=4))
    answers = []
    for once in (True, False):
        monkeypatch.setattr(run, "_can_score_once", lambda *_, once=once: once)
        answers.append(evaluate(protocol, "default", {"identify.shortlist": 2}, Workers(1)).answers)
    assert all(one.agrees(other) for one, other in zip(*answers, strict=True))


def test_fifty_draws_score_each_test_once(voices, stages):
    enrolments, tests = read_corpus(voices, test_s=1.5)
    protocol = Protocol(enrolments, draw_trials(enrolments, tests, draws=50))
    result = evaluate(protocol, "default", {"identify.use": f"{stages}:Counted", **PLAIN}, Workers(1))
    assert len(result.answers) == 1200
    assert len(stages.with_suffix(".py.calls").read_text()) <= 24 + 20  # the 20 are spot checks


def test_a_stage_whose_scores_depend_on_the_gallery_is_run_for_each_draw(voices, stages, tmp_path):
    enrolments, tests = read_corpus(voices, test_s=5)
    protocol = Protocol(enrolments, draw_trials(enrolments, tests, draws=2))
    result = evaluate(protocol, "default", {"identify.use": f"{stages}:Relative", **PLAIN}, Workers(1))
    assert not result.scored_once
    assert_as_the_product_answers(result, tmp_path)


def test_silence_counts_against_a_pipeline_rather_than_being_left_out(voices, tmp_path):
    enrolments, tests = read_corpus(voices)
    one, other, *_ = enrolments
    silence = [Clip(str(write(tmp_path / "silence.wav", np.zeros(3 * RATE))))]
    tests = {one: tests[one], other: silence}
    protocol = Protocol(enrolments | {one: silence}, draw_trials(enrolments, tests, in_set=6))
    result = evaluate(protocol, workers=Workers(1))
    assert result.not_enrolled == [one]
    assert result.answers[1].status == "insufficient_speech"
    assert result.values()["members_missed"] == result.values()["top1_error"] == 1
    assert np.isnan(result.values()["eer"])


def test_the_recipe_in_the_docs_runs(voices, stages, monkeypatch):
    page = (REPOSITORY / "docs/evaluation.md").read_text(encoding="utf-8")
    monkeypatch.chdir(stages.parent)
    stages.with_name("corpus").symlink_to(voices)
    stages.with_name("mine.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.S)[1])
    exec(re.findall(r"```python\n(.*?)```", page, re.S)[-1], names := {})
    mine, ours = names["mine"], names["ours"]
    assert mine.minus(ours)["eer"].value == pytest.approx(mine.values()["eer"] - ours.values()["eer"])
    assert mine.minus(mine)["eer"] == (0, 0, 0)
