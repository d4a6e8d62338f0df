import re
import shutil

import onnx
import pytest
import soxr

from support import CONVERSATION, JOHN, RATE, TURNS, turn, whovox, whovox_json
from whovox import Whovox
from whovox.models.errors import UsageError
from whovox.models.pretrained import CAMPPLUS

QUICK = ("--pipeline", "neural", "--set", "identify.cohort=4", "--set", "decide.use=nbest")


@pytest.fixture
def model(shared):
    return shared / "models" / "campplus.onnx"


@pytest.mark.parametrize("quantizer", ["transform", "none"])
def test_names_members_and_not_the_stranger_from_the_same_gallery(gallery, model, quantizer):
    neural = Whovox(gallery, "neural", {"identify.model": model, "quantize.use": quantizer})
    verdicts = list(neural.run(CONVERSATION))
    assert [verdict.speaker for verdict in verdicts] == [name for name, _, _ in TURNS]
    assert all(verdict.confidence > 0.9 for verdict in verdicts if verdict.speaker)


def test_a_call_is_compared_with_a_narrowed_enrolment(gallery, model):
    neural = Whovox(gallery, "neural", {"identify.model": model, "identify.cohort": 10, "decide.use": "nbest"})
    verdict = neural.identify(soxr.resample(turn(1), RATE, 8000), 8000)
    assert (verdict.speaker, verdict.narrowband) == ("john", True)
    assert verdict.candidates[0].score > verdict.candidates[1].score + 0.3


def test_offline_it_says_which_file_to_put_where_and_then_uses_it(gallery, model):
    offline = {"HF_HUB_OFFLINE": "1"}
    message = whovox("identify", JOHN, *QUICK, env=offline, status=1).stderr
    assert f"{CAMPPLUS.revision}/{CAMPPLUS.name}" in message
    shutil.copy(model, re.search(r"save it as (\S+),", message)[1])
    assert whovox_json("identify", JOHN, *QUICK, env=offline)[0]["speaker"] == "john"


def test_a_model_without_a_calibration_asks_for_one(gallery, model, tmp_path):
    nameless = onnx.load(model)
    del nameless.metadata_props[:]
    onnx.save(nameless, tmp_path / "other.onnx")
    options = "--pipeline", "neural", "--set", "identify.cohort=4", "--set", f"identify.model={tmp_path}/other.onnx"
    done = whovox("identify", JOHN, *options, status=None)
    assert done.returncode
    assert "whovox calibrate" in done.stderr


@pytest.mark.parametrize(("settings", "cause"), [({"mfcc.use": "etsi"}, "wide"), ({"identify.model": "no.onnx"}, "no")])
def test_what_does_not_fit_is_refused_before_any_audio(settings, cause):
    with pytest.raises(UsageError, match=f"neural.*{cause}"):
        Whovox(pipeline="neural", settings=settings).assembly.probe()
