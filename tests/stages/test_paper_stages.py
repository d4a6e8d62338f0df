import pytest

from support import CONVERSATION, RATE, TURNS, turn
from whovox import Whovox

IDENTIFIERS = [("identify", use) for use in ("emd", "vq", "gmm")]
ADAPTERS = [("adapt", use) for use in ("ubm", "cohort", "tdbu", "tdbu-tth", "none")]


def scores(verdict):
    return {each.speaker: each.score for each in verdict.candidates}


@pytest.mark.parametrize("pipeline", ["default", "paper-emd", "paper-tth"])
@pytest.mark.parametrize(("slot", "use"), IDENTIFIERS + ADAPTERS)
def test_every_system_runs_in_every_pipeline_and_ranks_the_speaker_first(gallery, pipeline, slot, use):
    few = {} if use == "none" else {f"{slot}.cohort": 5}
    if slot == "adapt" and use != "none":
        few["adapt.mixtures"] = 8  # a quicker UBM
    with Whovox(gallery, pipeline, {f"{slot}.use": use, **few}) as vox:
        for index in (0, 1):
            assert vox.identify(turn(index), rate=RATE).candidates[0].speaker == TURNS[index][0]


def test_the_reference_solver_gives_the_same_scores(gallery):
    found = []
    for solver in ("fast", "pot"):
        with Whovox(gallery, "paper-emd", {"identify.solver": solver}) as vox:
            found.append(scores(vox.identify(turn(0), rate=RATE)))
    assert len(found[0]) == 2
    assert found[0] == pytest.approx(found[1], rel=1e-5)


def test_vq_distortion_is_below_the_emd_of_the_same_codebook(gallery):
    with Whovox(gallery, "paper-emd") as emd, Whovox(gallery, "paper-emd", {"identify.use": "vq"}) as vq:
        capped, free = (scores(vox.identify(CONVERSATION)) for vox in (emd, vq))
    assert capped["john"] < free["john"] < 0


def test_paper_emd_applies_the_n_best_rule_to_a_candidate_list(gallery):
    with Whovox(gallery, "paper-emd", {"decide.n": 1}) as vox:
        assert vox.identify(turn(1), rate=RATE, candidates=["john"]).speaker == "john"
        assert vox.identify(turn(1), rate=RATE, candidates=["ljspeech"]).status == "unknown"


def test_tdbu_tth_scores_alike_on_frames_and_on_groups(gallery):
    found = []
    for literal in (True, False):
        with Whovox(gallery, "paper-tth", {"adapt.literal": literal}) as vox:
            found.append(scores(vox.identify(turn(1), rate=RATE)))
    assert found[0] != found[1]
    assert found[0] == pytest.approx(found[1], abs=0.2 * (found[0]["john"] - found[0]["ljspeech"]))
